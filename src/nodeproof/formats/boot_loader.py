"""Kernel command lines, and the entry that GRUB boots by default."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from nodeproof.agent import boot_entries
from nodeproof.formats import FormatError

arguments = boot_entries.arguments
_REPEATABLE = re.compile(r"console|hugepagesz?|memmap|pci|acpi_osi|ip|rd\..*|(modprobe\.|module_)blacklist")


class Entry(NamedTuple):
    kernel: str
    """Its release, as `uname -r` gives it."""
    arguments: tuple[str, ...]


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


def grub_default(config: str, environment: str) -> Entry:
    """From grub.cfg as grub-mkconfig writes it, and grubenv."""
    try:
        return Entry(*boot_entries.grub_default(config, environment, {}))
    except ValueError as error:
        raise FormatError(str(error)) from None


def grubby_default(text: str) -> Entry:
    """From `grubby --info=DEFAULT`."""
    try:
        return Entry(*boot_entries.grubby_default(text))
    except ValueError as error:
        raise FormatError(str(error)) from None
