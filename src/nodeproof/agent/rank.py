"""What every backend's rank has in common: its job, its line to the controller, and the numbers that it sums."""

import array
import ctypes
import json
import os
import queue
import sys
import threading
from typing import Any, Callable, Dict, Optional

# Primes, so that data landing at a wrong offset, or coming from a wrong rank, changes the sum.
_POSITIONS, _RANKS = 251, 61
_UNBUFFERED = 2  # _IONBF


class Line:
    """JSON lines to and from the controller. When that goes away, so does this process, whatever it is stuck in."""

    def __init__(self) -> None:
        self._out = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # NCCL logs to stdout, where C would hold the lines back until this process is killed
        libc = ctypes.CDLL(None)
        libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, _UNBUFFERED, ctypes.c_size_t(0))
        self._orders: "queue.Queue[bytes]" = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        for line in sys.stdin.buffer:
            self._orders.put(line)
        os._exit(1)

    def receive(self) -> Any:
        return json.loads(self._orders.get().decode())

    def send(self, **message: Any) -> None:
        print(json.dumps(message), file=self._out, flush=True)


def _tiled(typecode: str, count: int, value: Callable[[int], int]) -> bytes:
    period = array.array(typecode, map(value, range(_POSITIONS)))
    return (period.tobytes() * (count // _POSITIONS + 1))[: count * period.itemsize]


class Rank:
    typecode = "f"
    """Of the four-byte numbers that are summed. All are whole and small, so that float sums are exact."""

    def __init__(self, job: Dict[str, Any], doing: Callable[[str], None]) -> None:
        self.job, self.doing = job, doing
        self.rank, self.ranks, self.count = int(job["rank"]), int(job["ranks"]), int(job["bytes"]) // 4

    def contribution(self) -> bytes:
        return _tiled(self.typecode, self.count, lambda position: position + 1 + self.rank % _RANKS)

    def wrong_sum(self, received: bytes) -> Optional[str]:
        offset = sum(rank % _RANKS for rank in range(self.ranks))
        expected = _tiled(self.typecode, self.count, lambda position: self.ranks * (position + 1) + offset)
        if received == expected:
            return None
        if len(received) != len(expected):
            return "wrong sum: {} bytes, not {}".format(len(received), len(expected))
        low, high = 0, self.count
        while high - low > 1:
            middle = (low + high) // 2
            same = received[4 * low : 4 * middle] == expected[4 * low : 4 * middle]
            low, high = (middle, high) if same else (low, middle)
        found, wanted = (array.array(self.typecode, data[4 * low : 4 * high])[0] for data in (received, expected))
        return "wrong sum: element {} is {:.10g}, not {:.10g}".format(low, found, wanted)

    def prepare(self) -> Dict[str, Any]:
        """All that needs no other rank. Rank 0's answer has `meeting`, which the others are given to join."""
        raise NotImplementedError

    def join(self, meeting: Any) -> None:
        raise NotImplementedError

    def clear(self) -> None:
        """Spoil the last result, so that a collective that does nothing cannot pass."""
        raise NotImplementedError

    def all_reduce(self, times: int) -> None:
        raise NotImplementedError

    def result(self) -> bytes:
        raise NotImplementedError

    def leave(self) -> None:
        pass
