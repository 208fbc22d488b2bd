"""Between source trees and the values that Jinja computes with. A scalar that only passes through keeps its text."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import jinja2

from nodeproof.errors import Where
from nodeproof.site.source import Map, Seq, Text, Tree, map_at, seq_at

FROM_INI = "ini"
"""The tag of a value from an INI inventory."""
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Written:
    """A number or flag that prints the way it was written: `12.10`, `no`."""

    source: Text

    def __str__(self) -> str:
        return str(self.source)

    __repr__ = __str__


class Whole(Written, int):
    pass


class Real(Written, float):
    pass


class Flag(Written, int):
    pass


class Word(Written, str):
    """An INI file's `no`: text, as it is to Ansible, but false in a condition, as its writer meant."""

    def __bool__(self) -> bool:
        return _FLAGS[self.lower()]

    __repr__ = str.__repr__


def as_flag(text: str) -> bool | None:
    return (_FLAGS | {"1": True, "0": False}).get(text.strip().lower())


def typed(text: Text) -> Any:
    value: Written
    if not text.plain or len(text) > 40:
        return text
    if text.lower() in _FLAGS and text.tag == FROM_INI and text not in ("True", "False"):
        value = Word(text)
    elif text.lower() in _FLAGS:
        value = Flag(_FLAGS[text.lower()])
    elif re.fullmatch(r"-?(0|[1-9][0-9]*)", text):
        value = Whole(text)
    elif re.fullmatch(r"-?[0-9]+\.[0-9]+", text):
        value = Real(text)
    else:
        return text
    value.source = text
    return value


def to_json(value: Any) -> Any:
    """A tree, or a value computed from one, in JSON's types."""
    if isinstance(value, Text):
        value = typed(value)
    if isinstance(value, Mapping):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, Word):
        return str(value)
    if isinstance(value, Flag):
        return bool(value)
    if isinstance(value, Whole):
        return int(value)
    if isinstance(value, Real):
        return float(value) if str(float(value)) == value.source else str(value)
    if isinstance(value, Text):
        return None if value.blank else str(value)
    return value


def to_tree(value: Any, where: Where) -> Tree:
    if isinstance(value, jinja2.Undefined):
        return Text(str(value), where)  # raises, naming the variable, except for an `if` with no `else`
    if value is None or isinstance(value, Text | Map | Seq):
        return value
    if isinstance(value, Written):
        return value.source
    if isinstance(value, str | int | float):
        return Text(str(value), where, plain=not isinstance(value, str))
    if isinstance(value, Mapping):
        return map_at(where, {Text(str(key), where): to_tree(item, where) for key, item in value.items()})
    if isinstance(value, Iterable):
        return seq_at(where, [to_tree(item, where) for item in value])
    raise TypeError(f"the expression gives a {type(value).__name__}, not a value")
