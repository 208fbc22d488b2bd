"""Host ranges, in Slurm's spelling (`cn[001-064,070]`) and Ansible's (`cn[001:064]`, `rack[a:d]`)."""

import math
import re
import string
from collections.abc import Iterable

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException
from ClusterShell.RangeSet import RangeSet, RangeSetException

from nodeproof.formats import FormatError

MAX_HOSTS = 200_000
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")


def _ansible_range(text: str) -> list[str]:
    match = re.fullmatch(r"([0-9]*):([0-9]+)(?::([1-9][0-9]*))?|([a-zA-Z]):([a-zA-Z])(?::([1-9][0-9]*))?", text)
    if not match:
        raise FormatError(f"[{text}] is not a range; write [01:16], [a:f] or [01-16]")
    if match[4]:
        letters = string.ascii_letters
        return list(letters[letters.index(match[4]) : letters.index(match[5]) + 1 : int(match[6] or 1)])
    first, last = match[1] or "0", match[2]
    width = len(first) if first.startswith("0") and len(first) > 1 else 0
    if width and len(last) != width:
        raise FormatError(f"the ends of [{text}] must have the same number of digits")
    return [str(number).zfill(width) for number in range(int(first), int(last) + 1, int(match[3] or 1))]


def _range(text: str) -> list[str]:
    if sum(int(high) - int(low or 0) for low, high in re.findall(r"([0-9]*)[-:]([0-9]+)", text)) > MAX_HOSTS:
        raise FormatError(f"[{text}] names more than {MAX_HOSTS:,} hosts")
    try:
        items = _ansible_range(text) if ":" in text else list(RangeSet(text).striter())
    except RangeSetException:
        raise FormatError(f"[{text}] is not a range; write [01-16], [01-04,09] or [01:16]") from None
    if not items:
        raise FormatError(f"the range [{text}] is empty")
    return items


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
