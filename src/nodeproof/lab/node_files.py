"""Files to be put on a lab node. What is under /lab/sys, /lab/proc and /lab/dev shows at the real path."""

import stat
from collections.abc import Mapping
from pathlib import Path

Files = dict[str, tuple[str, int]]
"""Content and mode by path."""


def plain(texts: Mapping[str, str]) -> Files:
    return {path: (text, 0o644) for path, text in texts.items()}


def program(name: str) -> tuple[str, int]:
    return (Path(__file__).parent / "files" / name).read_text(), 0o755


def symlink(target: str) -> tuple[str, int]:
    return target, stat.S_IFLNK


def null_device() -> tuple[str, int]:
    """A copy of /dev/null, for programs that insist on a device file."""
    return "", stat.S_IFCHR | 0o666
