"""Requests for facts. Each is a plain tuple: it is sent to the agent, and is the key of its own answer."""

from collections.abc import Mapping
from typing import Any

Probe = tuple[Any, ...]


def read(path: str) -> Probe:
    """A file's text, mode and owner."""
    return ("one", "read", path)


def digest(path: str) -> Probe:
    """As `read`, with a hash in place of the text."""
    return ("one", "digest", path)


def attributes(path: str) -> Probe:
    """A regular file's mode and owner, however large it is."""
    return ("one", "attributes", path)


def stat(path: str) -> Probe:
    """Mode and owner alone; works on directories and devices too."""
    return ("one", "stat", path)


def value(path: str) -> Probe:
    """The text alone, for /proc and /sys."""
    return ("one", "value", path)


def read_all(pattern: str) -> Probe:
    return ("glob", "read", pattern)


def stat_all(pattern: str) -> Probe:
    return ("glob", "stat", pattern)


def values(pattern: str) -> Probe:
    return ("glob", "value", pattern)


def processes(name: str) -> Probe:
    return ("processes", name)


def parameters(left_out: str) -> Probe:
    """The kernel's, as `key = value` lines. What the expression finds in a key and a space is not read."""
    return ("parameters", "/proc/sys", left_out)


def run(
    *argv: str,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    user: str | None = None,
    timeout: float | None = None,
) -> Probe:
    """A command that changes nothing. No shell reads `argv`."""
    return ("run", tuple(map(str, argv)), stdin, tuple(sorted((env or {}).items())), user, timeout)


def script(
    module: str,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    user: str | None = None,
    python: tuple[str, ...] | None = None,
) -> Probe:
    """An agent module's `main()`, in a process of its own because it may crash, hang or need another user.

    `python` is the command of another interpreter than the agent's. It starts as it would for a job, user site and all.
    """
    return ("script", module, arguments, tuple(sorted((env or {}).items())), user, python)
