"""How much work one rendering may do, with all the variables that it draws on."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from typing import Any

from nodeproof.errors import InputError

MAX_SIZE = 16 << 20
"""Of any one value that a template makes, its output included."""
ITEM_SIZE = 64
"""What each item of a list or a map adds to that size."""
MAX_STEPS = 1_000_000
MAX_SECONDS = 20
"""Of processor time. It catches single steps that are slow, such as a search through a long list."""
_CONTAINERS: tuple[type[Any], ...] = (list, tuple, dict, set, type({}.keys()), type({}.values()), type({}.items()))


class TooMuch(InputError):
    """Unlike other errors in a variable, this is raised at once, whether or not the value is then used."""


class _Allowance:
    def __init__(self) -> None:
        self.steps = 0.0
        self.next_look = 100.0
        self.deadline = 0.0
        self.seen: set[str] = set()


_current: ContextVar[_Allowance | None] = ContextVar("allowance", default=None)


@contextmanager
def metered() -> Iterator[None]:
    """Inside another, it shares that one's allowance."""
    token = _current.set(_current.get() or _Allowance())
    try:
        yield
    finally:
        _current.reset(token)


def spend(steps: float = 1) -> None:
    if (allowance := _current.get()) is None:
        return
    allowance.steps += steps
    if allowance.steps < allowance.next_look:
        return
    if allowance.steps > MAX_STEPS:
        raise TooMuch(f"filling in the variables takes more than {MAX_STEPS:,} steps (loop rounds, calls and values)")
    allowance.next_look = allowance.steps + 50
    allowance.deadline = allowance.deadline or time.thread_time() + MAX_SECONDS
    if time.thread_time() > allowance.deadline:
        raise TooMuch(f"filling in the variables takes more than {MAX_SECONDS} seconds")


def is_repeat(name: str) -> bool:
    """Whether this rendering has asked about the name before."""
    allowance = _current.get() or _Allowance()
    repeat = name in allowance.seen
    allowance.seen.add(name)
    return repeat


def require_room(size: int) -> int:
    if size > MAX_SIZE:
        raise TooMuch(f"the template makes a value larger than {MAX_SIZE >> 20} MiB")
    return size


class MeasuredList(list[Any]):
    """Knows its size, so that a list which grows by one item in each round of a loop is not measured each time."""

    _size = 0

    @classmethod
    def of(cls, items: Iterable[Any], size: int) -> "MeasuredList":
        require_room(size)
        measured = cls(items)
        measured._size = size
        spend(len(measured) / 256)
        return measured


def size_of(value: Any) -> int:
    """As if it were written out: a part that it holds twice counts twice."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, MeasuredList):
        return value._size
    if isinstance(value, range):
        return len(value) * ITEM_SIZE
    if not isinstance(value, _CONTAINERS):
        return 0
    size = require_room(len(value) * ITEM_SIZE)
    spend(len(value) / 4)
    for part in chain(value, value.values()) if isinstance(value, dict) else value:
        size = require_room(size + size_of(part))
    return size


def _one_by_one(items: Iterator[Any]) -> Iterator[Any]:
    size = 0
    for item in items:
        spend()
        size = require_room(size + ITEM_SIZE + size_of(item))
        yield item


def counted(value: Any) -> Any:
    """A value that a template has just made."""
    if isinstance(value, Iterator):
        return _one_by_one(value)
    size = require_room(size_of(value))
    spend(1 + size / 1024 if isinstance(value, str | bytes) else 1)
    return value
