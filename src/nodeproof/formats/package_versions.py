"""Versions in dpkg's and rpm's order, and ranges of them at the precision written."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from nodeproof.formats import FormatError
from nodeproof.formats.versions import VersionRange

Order = Callable[[str, str], int]
"""Compares one part of two versions: negative, zero or positive."""

_SIGNS = {">=": (0, 1), "<=": (-1, 0), "!=": (-1, 1), ">": (1,), "<": (-1,), "==": (0,), "=": (0,), "": (0,)}
_BOUND = re.compile(r"\s*(>=|<=|==|!=|>|<|=|)\s*((?:[0-9]+:)?[0-9][A-Za-z0-9.+~^_-]*?)(?:\.[x*])?\s*")


def _sign(one: Any, other: Any) -> int:
    return int(one > other) - int(one < other)


def dpkg_order(one: str, other: str) -> int:
    def weights(text: str) -> list[int]:
        return [*(-1 if char == "~" else ord(char) + (0 if char.isalpha() else 256) for char in text), 0]

    runs = (re.findall(r"([^0-9]*)([0-9]*)", version) for version in (one, other))
    for (text, number), (other_text, other_number) in zip_longest(*runs, fillvalue=("", "")):
        if order := _sign((weights(text), int(number or 0)), (weights(other_text), int(other_number or 0))):
            return order
    return 0


def rpm_order(one: str, other: str) -> int:
    def rank(token: str) -> tuple[int, Any]:
        if token.isdigit():
            return 4, int(token)
        return {"~": 0, "": 1, "^": 2}.get(token, 3), token

    tokens = ([*re.findall(r"[0-9]+|[A-Za-z]+|[~^]", version), ""] for version in (one, other))
    return _sign(*([rank(token) for token in side] for side in tokens))


def _parts(version: str) -> tuple[str, str, str]:
    """Epoch, upstream version and release."""
    epoch, _, rest = version.partition(":") if ":" in version else ("", "", version)
    if not re.fullmatch(r"[0-9]*", epoch):
        raise FormatError(f"'{version[:80]}' is not a package's version")
    upstream, _, release = rest.rpartition("-") if "-" in rest else (rest, "", "")
    return epoch, upstream, release


def compare(one: str, other: str, order: Order) -> int:
    (epoch, *rest), (other_epoch, *other_rest) = _parts(one), _parts(other)
    return _sign(int(epoch or 0), int(other_epoch or 0)) or next(filter(None, map(order, rest, other_rest)), 0)


def _loosely(found: str, written: str, order: Order) -> int:
    """2.21.5 is a 2.21. Neither 2.210 nor the earlier 2.21~rc1 is."""
    cuts = (run.end() for run in re.finditer(r"[0-9]+|[A-Za-z]+", found) if not found.startswith("~", run.end()))
    return 0 if any(order(found[:cut], written) == 0 for cut in cuts) else order(found, written)


def _at_precision(version: str, bound: str, order: Order) -> int:
    (epoch, upstream, release), (bound_epoch, bound_upstream, bound_release) = _parts(version), _parts(bound)
    if bound_epoch and (by_epoch := _sign(int(epoch or 0), int(bound_epoch))):
        return by_epoch
    if not bound_release:
        return _loosely(upstream, bound_upstream, order)
    return order(upstream, bound_upstream) or _loosely(release, bound_release, order)


@dataclass(frozen=True)
class PackageRange:
    bounds: tuple[tuple[str, str], ...]

    @classmethod
    def parse(cls, text: str) -> "PackageRange":
        bounds = []
        for part in text.split(","):
            if not (match := _BOUND.fullmatch(part)):
                raise FormatError(f"'{text}' is not a version or a range; write it like 2.21.5-1 or \">=2.21,<3\"")
            bounds.append((match[1], match[2]))
        if all(re.fullmatch(r"[0-9]+(\.[0-9]+)*", bound) for _, bound in bounds):
            VersionRange.parse(text)  # refuses a range that nothing can be in
        return cls(tuple(bounds))

    def admits(self, version: str, order: Order) -> bool:
        """An epoch or a release counts only where the bound has one."""
        return all(_at_precision(version, bound, order) in _SIGNS[sign] for sign, bound in self.bounds)

    def __str__(self) -> str:
        return ",".join(sign + bound for sign, bound in self.bounds)
