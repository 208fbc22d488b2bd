"""/etc/hosts, and an edit that takes a host's names off loopback."""

import ipaddress
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from nodeproof.formats.lines import append_line, comment_out, split_lines

IP = ipaddress.IPv4Address | ipaddress.IPv6Address


class Entry(NamedTuple):
    address: IP
    names: tuple[str, ...]
    line: int


def _entry(line: str, number: int = 0) -> Entry | None:
    words = re.findall(r"\S+", line.partition("#")[0], re.ASCII)
    try:
        return Entry(ipaddress.ip_address(words[0]), tuple(words[1:]), number)
    except (IndexError, ValueError):
        return None  # the resolver skips it too


def entries(text: str, is_own: Callable[[str], bool]) -> Iterator[Entry]:
    """The lines that have a name which `is_own`."""
    for number, line in enumerate(split_lines(text), 1):
        if (entry := _entry(line, number)) and any(map(is_own, entry.names)):
            yield entry


def off_loopback(text: str, is_own: Callable[[str], bool], hostname: str, address: IP) -> str:
    """Move the host's names from loopback lines to `address`. Other names and comments stay where they are."""
    lines = split_lines(text)
    its_entries = list(entries(text, is_own))
    looped = [entry for entry in its_entries if entry.address.is_loopback]
    for entry in looped:
        line = lines[entry.line - 1]
        code, mark, comment = line.partition("#")
        if all(map(is_own, entry.names)):
            lines[entry.line - 1] = comment_out(line, lambda _: True)
        else:
            kept = re.sub(r"(?a)(?<=\S)\s+(\S+)", lambda word: "" if is_own(word[1]) else word[0], code)
            lines[entry.line - 1] = kept + mark + comment
    names = dict.fromkeys([*(name for entry in looped for name in entry.names if is_own(name)), hostname])
    listed = {name.lower() for entry in its_entries if entry not in looped for name in entry.names}
    if all(name.lower() in listed for name in names):
        return "".join(lines)
    place = looped[0].line if looped else len(lines)
    return append_line("".join(lines[:place]), f"{address} {' '.join(names)}") + "".join(lines[place:])
