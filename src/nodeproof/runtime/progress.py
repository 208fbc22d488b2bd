"""How far long work has come. Nothing is shown unless somebody watches, as the command line does."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import Protocol


class Watcher(Protocol):
    def advance(self, doing: str, total: int, left: Collection[str]) -> None: ...

    def finish(self) -> None: ...


# Not a plain global: only the thread that began to watch reports, so that work within work stays quiet.
watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextlib.contextmanager
def counting(doing: str, hosts: Collection[str]) -> Iterator[Callable[[str], None]]:
    """Gives a function to call with each host that is done."""
    watching, left = watcher.get(), set(hosts)

    def done(host: str) -> None:
        left.discard(host)
        if watching:
            watching.advance(doing, len(hosts), left)

    try:
        if watching:
            watching.advance(doing, len(hosts), left)
        yield done
    finally:
        if watching:
            watching.finish()
