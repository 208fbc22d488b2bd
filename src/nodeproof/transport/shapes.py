"""Descriptions of JSON data, each a test. Not pydantic: the transport must work where only pytest is installed."""

import re
from collections.abc import Callable, Mapping
from typing import Any

Shape = Callable[[Any], bool]
_DEEPEST = 32
# U+DC80 to U+DCFF stand for bytes that are not UTF-8. No other surrogate can be encoded at all.
_NOT_TEXT = re.compile("[\ud800-\udc7f\udd00-\udfff]")


def text(value: Any) -> bool:
    return type(value) is str and (value.isascii() or not _NOT_TEXT.search(value))


def word(longest: int) -> Shape:
    """Text that can be a path, or a program's argument."""
    return lambda value: text(value) and len(value) <= longest and "\0" not in value


def integer(least: int = -(1 << 63), most: int = 1 << 63) -> Shape:
    return lambda value: type(value) is int and least <= value <= most


def number(least: float, most: float) -> Shape:
    """NaN is between nothing."""
    return lambda value: type(value) in (int, float) and least <= value <= most


def flag(value: Any) -> bool:
    return type(value) is bool


def nothing(value: Any) -> bool:
    return value is None


def one_of(*words: str) -> Shape:
    return lambda value: value in words


def either(*shapes: Shape) -> Shape:
    return lambda value: any(shape(value) for shape in shapes)


def list_of(item: Shape, length: int | None = None) -> Shape:
    return lambda value: type(value) is list and length in (None, len(value)) and all(map(item, value))


def row(*items: Shape) -> Shape:
    return lambda value: (
        type(value) is list
        and len(value) == len(items)
        and all(shape(each) for shape, each in zip(items, value, strict=True))
    )


def map_of(key: Shape, item: Shape) -> Shape:
    return lambda value: type(value) is dict and all(map(key, value)) and all(map(item, value.values()))


def plain(value: Any, depth: int = 0) -> bool:
    """Whatever can be stored and shown."""
    if type(value) in (list, dict):
        parts = [*value, *value.values()] if type(value) is dict else value
        return depth < _DEEPEST and all(plain(part, depth + 1) for part in parts)
    return value is None or text(value) or (type(value) in (bool, int, float) and abs(value) <= 1 << 64)


def record(required: Mapping[str, Shape], optional: Mapping[str, Shape] = {}, extensible: bool = False) -> Shape:
    shapes, names = {**required, **optional}, set(required)

    def fits(value: Any) -> bool:
        if type(value) is not dict or not names <= value.keys():
            return False
        for name, member in value.items():
            if not (shapes[name](member) if name in shapes else extensible and text(name) and plain(member)):
                return False
        return True

    return fits
