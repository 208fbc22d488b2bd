"""Which drivers and GPUs each CUDA release works with, from NVIDIA's release notes."""

import re
from collections.abc import Iterable
from typing import Literal

from nodeproof.formats.versions import components

Version = tuple[int, ...]

_PAIRED_DRIVER: dict[Version, str] = {
    (10, 0): "410.48",
    (10, 1): "418.39",
    (10, 2): "440.33",
    (11, 0): "450.51.05",
    (11, 1): "455.23",
    (11, 2): "460.27.03",
    (11, 3): "465.19.01",
    (11, 4): "470.42.01",
    (11, 5): "495.29.05",
    (11, 6): "510.39.01",
    (11, 7): "515.43.04",
    (11, 8): "520.61.05",
    (12, 0): "525.60.13",
    (12, 1): "530.30.02",
    (12, 2): "535.54.03",
    (12, 3): "545.23.06",
    (12, 4): "550.54.14",
    (12, 5): "555.42.02",
    (12, 6): "560.28.03",
    (12, 8): "570.26",
    (12, 9): "575.51.03",
    (13, 0): "580.65.06",
    (13, 1): "590.44.01",
    (13, 2): "595.45.04",
}
_OLDEST_DRIVER = {11: "450.80.02", 12: "525.60.13", 13: "580"}
# From each release on: the oldest and the newest compute capability that it compiles for.
_CAPABILITIES: dict[Version, tuple[Version, Version]] = {
    (10, 0): ((3, 0), (7, 5)),
    (11, 0): ((3, 5), (8, 0)),
    (11, 1): ((3, 5), (8, 6)),
    (11, 4): ((3, 5), (8, 7)),
    (11, 8): ((3, 5), (9, 0)),
    (12, 0): ((5, 0), (9, 0)),
    (12, 8): ((5, 0), (12, 0)),
    (12, 9): ((5, 0), (12, 1)),
    (13, 0): ((7, 5), (12, 1)),
}


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def release(cuda: str) -> Version:
    return (*components(cuda), 0)[:2]


def paired_driver(cuda: str) -> str | None:
    """The driver that gives a release all its features."""
    return _PAIRED_DRIVER.get(release(cuda))


def oldest_driver(cuda: str) -> str | None:
    known = filter(None, (_OLDEST_DRIVER.get(release(cuda)[0]), paired_driver(cuda)))
    return min(known, key=components, default=None)


def driver_support(cuda: str, driver: str, ceiling: str | None) -> Literal["full", "limited", "none"] | None:
    """`ceiling`, the newest CUDA that the driver itself names, settles releases that the table lacks."""
    paired, oldest = paired_driver(cuda), oldest_driver(cuda)
    if paired and components(driver) >= components(paired):
        return "full"
    if oldest and components(driver) < components(oldest):
        return "none"
    if paired:
        return "limited"
    if not ceiling:
        return None
    return (
        "full"
        if release(ceiling) >= release(cuda)
        else "limited"
        if release(ceiling)[0] == release(cuda)[0]
        else "none"
    )


def capabilities(cuda: str) -> tuple[Version, Version | None] | None:
    """The oldest and newest compute capability. A release later than the table has no known newest."""
    if not (since := max((first for first in _CAPABILITIES if first <= release(cuda)), default=None)):
        return None
    oldest, newest = _CAPABILITIES[since]
    return oldest, newest if paired_driver(cuda) else None


def code_for(capability: Version, architectures: Iterable[str]) -> Literal["binary", "ptx"] | None:
    """What a build for `sm_80 sm_90a compute_90` has for one GPU. The driver compiles PTX on first use."""
    fitting = set()
    for architecture in architectures:
        if match := re.fullmatch(r"(sm|compute)_([0-9]+)([0-9])([af]?)", architecture):
            form, built, suffix = match[1], (int(match[2]), int(match[3])), match[4]
            crosses_majors = form == "compute" and not suffix
            later = built < capability and suffix != "a" and (crosses_majors or built[0] == capability[0])
            if built == capability or later:
                fitting.add(form)
    return "binary" if "sm" in fitting else "ptx" if fitting else None
