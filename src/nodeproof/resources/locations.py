"""Where a path leads once the symlinks among its directories are followed, as /lib/x leads to /usr/lib/x."""

from pathlib import PurePosixPath

from nodeproof import probe
from nodeproof.facts import Facts, NoEvidence
from nodeproof.probe import Probe


def probes(path: str) -> list[Probe]:
    return [probe.stat(str(directory)) for directory in PurePosixPath(path).parents[:-1]]


def location(path: str, facts: Facts) -> str:
    """The entry that removing the path would remove, or creating it would create. Without evidence, the path."""
    for directory in PurePosixPath(path).parents[:-1]:
        try:
            found = facts.file(str(directory), probe.stat)
        except NoEvidence:
            break
        if found:
            return str(found.target / PurePosixPath(path).relative_to(directory))
    return path
