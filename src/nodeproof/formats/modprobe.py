"""modprobe.d and modules-load.d."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodeproof.formats.lines import split_lines

ROOTS = ("/etc", "/usr/local/lib", "/usr/lib", "/lib")
"""Of two files with one name, the earlier root's hides the other. /run is left out: it is empty at boot."""


class Directive(NamedTuple):
    verb: str
    module: str
    words: tuple[str, ...]
    file: str = ""
    line: int = 0

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def forbids(self) -> bool:
        """`blacklist`, or the idiom `install NAME /bin/false`."""
        does_nothing = bool(self.words) and posixpath.basename(self.words[0]) in ("false", "true")
        return self.verb == "blacklist" or (self.verb == "install" and does_nothing)

    @property
    def parameters(self) -> dict[str, str]:
        pairs = (word.partition("=") for word in self.words if self.verb == "options")
        return {canonical(name): value.strip('"') if equals else "1" for name, equals, value in pairs}


def canonical(name: str) -> str:
    return name.replace("-", "_")


def reading_order(paths: Iterable[str]) -> list[str]:
    """`paths` come root by root."""
    by_name: dict[str, str] = {}
    for path in paths:
        by_name.setdefault(posixpath.basename(path), path)
    return [by_name[name] for name in sorted(by_name)]


def parse(text: str, file: str = "") -> Iterator[Directive]:
    pending, first = "", 1
    for number, line in enumerate([*split_lines(text), ""], 1):
        if line.endswith("\\\n"):
            pending += line[:-2]
            continue
        words = re.findall(r'(?:"[^"]*"|[^ \t\n])+', pending + line)
        if len(words) >= 2 and not words[0].startswith("#"):
            yield Directive(words[0], canonical(words[1]), tuple(words[2:]), file, first)
        pending, first = "", number + 1


def parse_load_list(text: str, file: str = "") -> Iterator[Directive]:
    """systemd takes the whole line for the name, so `loop max_loop=8` loads nothing."""
    for number, line in enumerate(split_lines(text), 1):
        if (name := line.strip(" \t\r\n")) and name[0] not in "#;":
            yield Directive("load", canonical(name), (), file, number)
