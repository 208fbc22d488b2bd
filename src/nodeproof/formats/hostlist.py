"""Host ranges, in Slurm's spelling (`cn[001-064,070]`) and Ansible's (`cn[001:064]`, `rack[a:d]`)."""

import math
import re
import string
from collections.abc import Iterable

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from nodeproof.formats import FormatError

MAX_HOSTS = 200_000
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")


def _numbers(first: str, last: str, step: str | None) -> list[str]:
    numbers = range(int(first), int(last) + 1, int(step or 1))
    if len(numbers) > MAX_HOSTS:
        raise FormatError(f"the range from {first} to {last} names more than {MAX_HOSTS:,} hosts")
    if not numbers:
        raise FormatError(f"the range from {first} to {last} runs backwards")
    return [str(number).zfill(len(first)) for number in numbers]


def _ansible_range(text: str) -> list[str]:
    match = re.fullmatch(r"(?:([0-9]{,18}):([0-9]{1,18})|([a-zA-Z]):([a-zA-Z]))(?::([1-9][0-9]{,8}))?", text)
    if not match:
        raise FormatError(f"[{text}] is not a range; write [01:16], [a:f] or [01-16]")
    if match[3]:
        letters = string.ascii_letters
        if chosen := letters[letters.index(match[3]) : letters.index(match[4]) + 1 : int(match[5] or 1)]:
            return list(chosen)
        raise FormatError(f"the range [{text}] runs backwards")
    first, last = match[1] or "0", match[2]
    if first.startswith("0") and 1 < len(first) != len(last):
        raise FormatError(f"the ends of [{text}] must have the same number of digits")
    return _numbers(first, last, match[5])


def _slurm_range(text: str) -> list[str]:
    """Not ClusterShell's RangeSet, which sorts and refuses [01-100]; Slurm pairs names with addresses by position."""
    items: list[str] = []
    for part in text.split(","):
        if not (match := re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18})(?:/([1-9][0-9]{,8}))?)?", part.strip())):
            raise FormatError(f"[{text}] is not a range; write [01-16], [01-04,09] or [01:16]")
        items += _numbers(match[1], match[2] or match[1], match[3])
        if len(items) > MAX_HOSTS:
            raise FormatError(f"[{text}] names more than {MAX_HOSTS:,} hosts")
    return items


def _range(text: str) -> list[str]:
    return _ansible_range(text) if ":" in text else _slurm_range(text)


def split(text: str, separators: str = ",") -> list[str]:
    """Split at separators that are outside brackets."""
    return re.findall(rf"(?:\[[^\]]*\]|[^{separators}])+", text)


def expand(text: str) -> list[str]:
    """Every name in a comma-separated list of names with ranges, in order."""
    names: list[str] = []
    for item in split(text):
        pieces = _BRACKETS.split(item)
        if any("[" in piece or "]" in piece for piece in pieces[::2]):
            raise FormatError(f"'{item}' has an unmatched bracket")
        choices = [_range(piece) if index % 2 else [piece] for index, piece in enumerate(pieces)]
        if len(names) + math.prod(map(len, choices)) > MAX_HOSTS:
            raise FormatError(f"'{text}' names more than {MAX_HOSTS:,} hosts")
        stems = [""]
        for choice in choices:
            stems = [stem + piece for stem in stems for piece in choice]
        names += stems
    return names


def fold(names: Iterable[str]) -> str:
    """`cn01, cn02, cn03` as `cn[01-03]`."""
    unique = sorted(set(names))
    if len(unique) > 1 and all(re.fullmatch(r"[A-Za-z][\w.-]*", name) for name in unique):
        try:
            return str(NodeSet.fromlist(unique, resolver=RESOLVER_NOGROUP))
        except NodeSetException:
            pass
    return ",".join(unique)
