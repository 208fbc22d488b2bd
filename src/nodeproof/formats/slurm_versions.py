"""Which of Slurm's releases work together."""

import re

from nodeproof.formats import FormatError

Release = tuple[int, int]
"""Year and month, as (24, 11)."""
_IRREGULAR = ((17, 2), (17, 11), (18, 8), (19, 5), (20, 2), (20, 11), (21, 8), (22, 5), (23, 2), (23, 11))


def version_in(text: str) -> str:
    """From `slurmd -V` and its like, which a distribution may start with `slurm-wlm`."""
    if not (match := re.search(r"\b[0-9]{2}\.[0-9]{2}\.[0-9]+", text)):
        raise FormatError(f"no Slurm version in '{text.strip()[:80]}'")
    return match[0]


def release_of(version: str) -> Release:
    year, month, _ = version_in(version).split(".")
    return int(year), int(month)


def _previous(release: Release) -> Release:
    year, month = release
    if release > _IRREGULAR[-1]:  # one each May and November
        return (year, 5) if month > 5 else (year - 1, 11)
    return max((known for known in _IRREGULAR if known < release), default=release)


def oldest_served(server: Release) -> Release:
    """A daemon talks to its own release and the two before it; from 24.11, the three before."""
    oldest = server
    for _ in range(3 if server >= (24, 11) else 2):
        oldest = _previous(oldest)
    return oldest


def shown(release: Release) -> str:
    return f"{release[0]}.{release[1]:02}"
