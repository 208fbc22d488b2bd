"""Kernel command lines, and the entry that GRUB boots by default."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from nodeproof.formats import FormatError

_REPEATABLE = re.compile(r"console|hugepagesz?|memmap|pci|acpi_osi|ip|rd\..*|(modprobe\.|module_)blacklist")


class Entry(NamedTuple):
    kernel: str
    """Its release, as `uname -r` gives it."""
    arguments: tuple[str, ...]


def arguments(line: str) -> tuple[str, ...]:
    """What follows `--` is for init."""
    words = [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|\S)+', line)]
    return tuple(words[: words.index("--")] if "--" in words else words)


def key_of(argument: str) -> str:
    return argument.partition("=")[0].replace("-", "_")


def is_repeatable(argument: str) -> bool:
    """Whether several add up. Of any other, the last wins."""
    return bool(_REPEATABLE.fullmatch(key_of(argument)))


def like(argument: str, line: Sequence[str]) -> list[str]:
    return [word for word in line if key_of(word) == key_of(argument)]


def has(line: Sequence[str], argument: str) -> bool:
    values = [word.partition("=")[1:] for word in like(argument, line)]
    return argument.partition("=")[1:] in (values if is_repeatable(argument) else values[-1:])


def matching(unwanted: str, line: Sequence[str]) -> list[str]:
    """A bare name stands for any value."""
    return [word for word in like(unwanted, line) if "=" not in unwanted or has([word], unwanted)]


def _release(image: str) -> str:
    if not (named := re.fullmatch(r"vmlinu[xz]-([0-9].*)", posixpath.basename(image))):
        raise FormatError(f"the name of {image} does not say which kernel it is")
    return named[1]


@dataclass
class _Item:
    names: list[str]
    items: list["_Item"] = field(default_factory=list)
    linux: str = ""


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        raise FormatError(f"grub.cfg has an unclosed quote in '{line[:60]}'") from None


def _menu(config: str) -> _Item:
    nest = [_Item([])]
    for line in map(str.strip, config.split("\n")):
        if re.match(r"(menuentry|submenu)\s.*\{$", line):
            words = _words(line)
            ids = (word for before, word in pairwise(words) if before in ("--id", "$menuentry_id_option"))
            nest[-1].items.append(item := _Item([words[1], *ids]))
            nest.append(item)
        elif line.endswith("{") and not line.startswith("#"):
            nest.append(_Item([]))
        elif line == "}" and len(nest) > 1:
            nest.pop()
        elif command := re.match(r"linux(?:efi|16)?\s+(.*)", line):
            nest[-1].linux = command[1]
    return nest[0]


def grub_default(config: str, environment: str) -> Entry:
    """From grub.cfg as grub-mkconfig writes it, and grubenv."""
    saved = dict(re.findall(r"^(\w+)=(.*)", environment, re.MULTILINE))
    defaults = re.findall(r'^\s*set default="?([^"\n]*)', config, re.MULTILINE) or ["0"]
    choice = saved.get("next_entry") or defaults[-1].replace("${saved_entry}", saved.get("saved_entry", "")) or "0"
    item = _menu(config)
    for step in choice.split(">"):
        if not item.items:
            break
        chosen = (each for index, each in enumerate(item.items) if step in (str(index), *each.names))
        item = next(chosen, item.items[0])  # as GRUB falls back
    if not item.linux:
        raise FormatError(f"GRUB's default entry '{choice}' boots no Linux kernel")
    image, *rest = arguments(item.linux)
    return Entry(_release(image), tuple(rest))


def grubby_default(text: str) -> Entry:
    """From `grubby --info=DEFAULT`."""
    fields = dict(re.findall(r'^(\w+)="?(.*?)"?$', text, re.MULTILINE))
    if not {"kernel", "args"} <= fields.keys():
        raise FormatError("grubby names no default kernel")
    root = f"root={fields['root']} " if fields.get("root") else ""
    return Entry(_release(fields["kernel"]), arguments(root + fields["args"]))
