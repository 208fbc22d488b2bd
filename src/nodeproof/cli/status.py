"""What goes to standard error while a command works: remarks, a line of progress, and the log of -v."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Collection

from nodeproof.runtime import progress

_REDRAW_SECONDS = 0.1
_PLAIN_SECONDS = 10
_MOST_NAMED = 32


def _write(text: str) -> None:
    """A reader that has gone away must not stop an apply between a change and its rolling back."""
    try:
        sys.stderr.write(text)
        sys.stderr.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


class Status:
    """On a terminal, progress is one line that rewrites itself. In a pipe it is a plain line now and then."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.RLock()
        self._drawn = ""
        self._last: float | None = None

    def _draw(self, line: str) -> None:
        # Spaces, not an escape sequence, so that it needs nothing of the terminal.
        _write(f"\r{' ' * len(self._drawn)}\r{line}" if self._drawn else line)
        self._drawn = line

    def say(self, remark: str) -> None:
        from nodeproof.reports.as_text import printable

        with self._lock:
            drawn = self._drawn
            self._draw("")
            _write(f"{printable(remark)}\n")  # it may quote a node
            self._draw(drawn)

    def advance(self, doing: str, total: int, left: Collection[str]) -> None:
        from nodeproof.formats.hostlist import fold

        now, on_terminal = self._clock(), sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        naming = 0 < len(left) <= _MOST_NAMED
        if on_terminal:
            # The last few are always drawn: the line may stand for as long as a dead node takes.
            due = naming or self._last is None or now - self._last >= _REDRAW_SECONDS
        else:
            self._last = now if self._last is None else self._last
            due = bool(left) and now - self._last >= _PLAIN_SECONDS
        if not due:
            return
        self._last = now
        line = f"{doing}: {total - len(left)} of {total}" + (f", waiting for {fold(left)}" if naming else "")
        if on_terminal:
            with self._lock:
                self._draw(line[: (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1])
        else:
            self.say(line)

    def finish(self) -> None:
        with self._lock:
            self._draw("")
            self._last = None


_STATUS = Status()
say = _STATUS.say


class _Log(logging.Handler):
    def __init__(self, hide: Callable[[str], str]) -> None:
        super().__init__()
        self._hide = hide

    def emit(self, record: logging.LogRecord) -> None:
        say(self._hide(record.getMessage()).replace("\n", "\\n"))


def watch(verbosity: int, hide: Callable[[str], str]) -> None:
    """`hide` takes the secrets out of a line."""
    progress.watcher.set(_STATUS)
    logger = logging.getLogger("nodeproof")
    logger.handlers = [_Log(hide)]
    logger.setLevel((logging.WARNING, logging.INFO, logging.DEBUG)[min(verbosity, 2)])
