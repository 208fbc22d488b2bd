"""The memory that nodes' answers may take, each and together, however many nodes talk without end."""

import os
import threading
import weakref

from nodeproof.transport.endpoint import TransportError

MAX_ANSWER = 128 << 20
MAX_ITEMS = 4 << 20
MAX_ARRIVING = 256 << 20
"""Of all the answers that are on their way."""
MAX_KEPT_EACH = 256 << 20
MAX_KEPT = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4
"""Of all the nodes that have said more than `ORDINARY`."""
ORDINARY = 4 << 20
_BYTES_PER_ITEM = 48
_FIX = "look for a huge file or endless output on the node"

_lock = threading.Lock()
_kept: "weakref.WeakKeyDictionary[object, int]" = weakref.WeakKeyDictionary()


class Inbox:
    """One session's output, cut into the lines that start with its marker."""

    _holding: "set[Inbox]" = set()

    def __init__(self, marker: bytes) -> None:
        self._marker = marker
        self._data, self._pieces = bytearray(), bytearray()
        self._searched = 0
        self._start = -1
        self._crowded_out = False

    def add(self, chunk: bytes) -> None:
        with _lock:
            self._data += chunk
            Inbox._holding.add(self)
            # The largest gives way, and not the latest: nodes that talk without end must not cost a healthy one.
            if sum(inbox._size for inbox in Inbox._holding) > MAX_ARRIVING:
                largest = max(Inbox._holding, key=lambda inbox: inbox._size)
                largest._crowded_out = True
                largest._empty()
            if self._crowded_out:
                problem = f"the node's answer is too large: the largest of over {MAX_ARRIVING >> 20} MiB on their way"
                raise TransportError(problem, f"{_FIX}, or try fewer forks (-f)")
            if self._size > MAX_ANSWER:
                raise TransportError(f"the node's answer is too large: over {MAX_ANSWER >> 20} MiB", _FIX)

    @property
    def _size(self) -> int:
        return len(self._data) + len(self._pieces)

    def line(self) -> bytes | None:
        """The next whole answer, joined from its pieces."""
        with _lock:
            while (line := self._marked_line()) is not None:
                if line.startswith(b"+"):
                    self._pieces += line[1:]
                    continue
                answer, self._pieces = b"".join((self._pieces, line)), bytearray()
                if not self._data:
                    self._empty()
                return answer
            return None

    def _marked_line(self) -> bytes | None:
        """What comes before its marker is whatever a login script left printing."""
        if self._start < 0:
            if (found := self._data.find(self._marker, max(0, self._searched - len(self._marker)))) < 0:
                self._searched = len(self._data)
                return None
            self._searched = self._start = found + len(self._marker)
        if (end := self._data.find(b"\n", self._searched)) < 0:
            self._searched = len(self._data)
            return None
        line = bytes(memoryview(self._data)[self._start : end])
        del self._data[: end + 1]
        self._searched, self._start = 0, -1
        return line

    def _empty(self) -> None:
        self._data, self._pieces, self._searched, self._start = bytearray(), bytearray(), 0, -1
        Inbox._holding.discard(self)

    def close(self) -> None:
        with _lock:
            self._empty()


def weight(line: bytes) -> int:
    """About what the line will take once parsed, which for `[[],[],...]` is twenty times its length."""
    items = sum(map(line.count, (b",", b"[", b"{")))
    if items > MAX_ITEMS:
        raise TransportError(f"the node's answer is too large: over {MAX_ITEMS:,} items", _FIX)
    return len(line) + items * _BYTES_PER_ITEM


def keep(owner: object, size: int) -> None:
    """Count more of one node's answers as held for as long as `owner` lives."""
    with _lock:
        if (total := _kept.get(owner, 0) + size) > MAX_KEPT_EACH:
            raise TransportError(f"the node's answers are too large: over {MAX_KEPT_EACH >> 20} MiB in all", _FIX)
        others = (kept for holder, kept in _kept.items() if holder is not owner and kept > ORDINARY)
        if total > ORDINARY and total + sum(others) > MAX_KEPT:
            problem = f"the node's answers are too large: with others like it, over {MAX_KEPT >> 20} MiB"
            raise TransportError(problem, f"{_FIX}, or take fewer nodes at a time (-l)")
        _kept[owner] = total
