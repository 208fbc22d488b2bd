"""Host ranges, in Slurm's spelling (`cn[001-064,070]`) and Ansible's (`cn[001:064]`, `rack[a:d]`)."""

import math
import re
import string
from collections.abc import Iterable
from typing import NamedTuple

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from nodeproof.formats import FormatError

MAX_HOSTS = 200_000
MAX_NAME_LENGTH = 253
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")


class _Span(NamedTuple):
    """Part of a range. It is counted before it is written out, so that a huge one costs nothing to refuse."""

    steps: range
    digits: int
    """Padded to this many; 0 for letters."""

    @property
    def width(self) -> int:
        return len(self.spell(self.steps[-1]))

    def spell(self, step: int) -> str:
        return str(step).zfill(self.digits) if self.digits else string.ascii_letters[step]


def _short(text: str) -> str:
    return text if len(text) <= 80 else f"{text[:77]}..."


def _numbers(first: str, last: str, step: str | None) -> _Span:
    if not (numbers := range(int(first), int(last) + 1, int(step or 1))):
        raise FormatError(f"the range from {first} to {last} runs backwards")
    return _Span(numbers, len(first))


def _ansible_range(text: str) -> _Span:
    match = re.fullmatch(r"(?:([0-9]{,18}):([0-9]{1,18})|([a-zA-Z]):([a-zA-Z]))(?::([1-9][0-9]{,8}))?", text)
    if not match:
        raise FormatError(f"[{_short(text)}] is not a range; write [01:16], [a:f] or [01-16]")
    if match[3]:
        position = string.ascii_letters.index
        if letters := range(position(match[3]), position(match[4]) + 1, int(match[5] or 1)):
            return _Span(letters, 0)
        raise FormatError(f"the range [{text}] runs backwards")
    first, last = match[1] or "0", match[2]
    if first.startswith("0") and 1 < len(first) != len(last):
        raise FormatError(f"the ends of [{text}] must have the same number of digits")
    return _numbers(first, last, match[5])


def _slurm_range(text: str) -> list[_Span]:
    """Not ClusterShell's RangeSet, which sorts and refuses [01-100]; Slurm pairs names with addresses by position."""
    spans = []
    for part in text.split(",", MAX_HOSTS):
        if not (match := re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18})(?:/([1-9][0-9]{,8}))?)?", part.strip())):
            raise FormatError(f"[{_short(text)}] is not a range; write [01-16], [01-04,09] or [01:16]")
        spans.append(_numbers(match[1], match[2] or match[1], match[3]))
    return spans


def split(text: str, separators: str = ",") -> list[str]:
    """Split at separators that are outside brackets."""
    return re.findall(rf"(?:\[[^\[\]]*\]|[^{separators}])++", text)


def _parse(item: str) -> tuple[list[str], list[list[_Span]]]:
    """A name's fixed parts, and the ranges between them."""
    pieces = _BRACKETS.split(item, MAX_NAME_LENGTH + 1)
    fixed = pieces[::2]
    ranges = [[_ansible_range(text)] if ":" in text else _slurm_range(text) for text in pieces[1::2]]
    if sum(map(len, fixed)) + sum(max(span.width for span in spans) for spans in ranges) > MAX_NAME_LENGTH:
        raise FormatError(f"'{_short(item)}' makes a name of more than {MAX_NAME_LENGTH} characters")
    if any("[" in piece or "]" in piece for piece in fixed):
        nested = re.search(r"\[[^\]]*\[", item)
        raise FormatError(f"'{item}' has {'a range inside a range' if nested else 'an unmatched bracket'}")
    return fixed, ranges


def expand(text: str, most: int = MAX_HOSTS) -> list[str]:
    """Every name in a comma-separated list of names with ranges, in order."""
    names: list[str] = []
    for item in split(text):
        fixed, ranges = _parse(item)
        if len(names) + math.prod(sum(len(span.steps) for span in spans) for spans in ranges) > most:
            raise FormatError(f"'{_short(text)}' names more than {most:,} hosts")
        stems = fixed[:1]
        for spans, after in zip(ranges, fixed[1:], strict=True):
            endings = [span.spell(step) + after for span in spans for step in span.steps]
            stems = [stem + ending for stem in stems for ending in endings]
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
