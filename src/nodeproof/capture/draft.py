"""A role in the making, and its text. Whatever a node answered goes through `_scalar` or `_comment`, and stays data."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from nodeproof.formats.passwords import hidden_in_text

Value: TypeAlias = str | int | float | bool | Sequence["Value"] | Mapping[str, "Value"]
_GUARD = [
    "# While the next line is here, apply changes nothing on this role's nodes. Delete it once the role is right.",
    """check_only: ["*"] # a later role's own check_only replaces it""",
]
_WIDTH = 120
_LONGEST_COMMENT = 400
_PLAIN = re.compile(r"[A-Za-z][\w./-]*|[0-9]+(\.[0-9]+){3}/[0-9]+|[1-9][0-9]*( [0-9]+|-[0-9]+)*|0", re.ASCII)
_MEANS_SOMETHING_ELSE = ("null", "true", "false", "yes", "no", "on", "off", "y", "n")


@dataclass
class Entry:
    """One line of the role."""

    path: tuple[str, ...]
    value: Value
    remark: str = ""
    checks: tuple[str, ...] = ()
    """Its checks' ids, if not its path. One that ends in a dot stands for those below it."""
    turns_on: tuple[str, ...] = ()
    """Other kinds that are judged because it is there."""
    objection: str = ""
    """Why it is commented out."""

    @property
    def kind(self) -> str:
        return self.path[0]

    def is_judged_by(self, check: str) -> bool:
        ids = self.checks or (".".join(self.path),)
        return any(check.startswith(known_id) if known_id.endswith(".") else check == known_id for known_id in ids)


@dataclass(frozen=True)
class Note:
    kind: str
    text: str


Parts: TypeAlias = Iterator[Entry | Note]


def _scalar(text: str) -> str:
    if _PLAIN.fullmatch(text) and text.lower() not in _MEANS_SOMETHING_ELSE:
        return text
    # JSON's strings are YAML's too, and on one line of ASCII.
    return ("!unsafe " if re.search(r"\{[{%#]", text) else "") + json.dumps(text)


def _flow(value: Value) -> str:
    if isinstance(value, str):
        return _scalar(value)
    if isinstance(value, int | float):
        return json.dumps(value).removesuffix(".0")
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_scalar(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    return "[" + ", ".join(map(_flow, value)) + "]"


def _one_line(text: str) -> str:
    plain = " ".join(hidden_in_text(text).split()).encode("ascii", "backslashreplace").decode()
    # Editors obey a comment that names their language server.
    plain = re.sub(r"[^ -~]", "?", plain).replace("yaml-language-server", "yaml language server")
    return plain if len(plain) <= _LONGEST_COMMENT else f"{plain[:_LONGEST_COMMENT]}..."


def _comment(text: str, depth: int = 0) -> list[str]:
    start = "  " * depth + "# "
    return textwrap.wrap(_one_line(text), _WIDTH, initial_indent=start, subsequent_indent=start, break_on_hyphens=False)


def _lines(entries: Sequence[Entry], depth: int, printed: set[str]) -> Iterator[str]:
    for key in dict.fromkeys(entry.path[depth] for entry in entries):
        its_entries = [entry for entry in entries if entry.path[depth] == key]
        # A heading with nothing but comments under it would be an error.
        start = "  " * depth + "# " * all(entry.objection for entry in its_entries) + f"{_scalar(key)}:"
        if len(its_entries[0].path) > depth + 1:
            yield start
            yield from _lines(its_entries, depth + 1, printed)
            continue
        entry = its_entries[0]
        if entry.objection and entry.objection not in printed:
            printed.add(entry.objection)
            yield from _comment(entry.objection, depth)
        yield f"{start} {_flow(entry.value)}" + (f" # {_one_line(entry.remark)}" if entry.remark else "")


@dataclass
class Draft:
    heading: str
    parts: list[Entry | Note]

    @property
    def standing(self) -> list[Entry]:
        return [part for part in self.parts if isinstance(part, Entry) and not part.objection]

    def text(self) -> str:
        blocks = [_comment(self.heading), _GUARD]
        for kind in sorted(dict.fromkeys(part.kind for part in self.parts), key=lambda kind: not kind):
            parts = [part for part in self.parts if part.kind == kind]
            notes = [line for part in parts if isinstance(part, Note) for line in _comment(part.text)]
            blocks.append([*notes, *_lines([part for part in parts if isinstance(part, Entry)], 0, set())])
        return "\n".join("".join(f"{line}\n" for line in block) for block in blocks if block)
