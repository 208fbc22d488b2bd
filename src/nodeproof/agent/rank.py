"""What every backend's rank has in common: its job, its line to the controller, and how it is timed and checked."""

import ctypes
import json
import os
import queue
import sys
import threading
import time
from typing import Any, Callable, Dict

from .patterns import Pattern

MARK = "nodeproof-rank "
"""Starts the lines that a rank has for the controller, where another program carries its output."""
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
        self._abandoned()

    def _abandoned(self) -> None:
        os._exit(1)

    def receive(self) -> Any:
        return json.loads(self._orders.get().decode())

    def send(self, **message: Any) -> None:
        print(json.dumps(message), file=self._out, flush=True)


class Rank:
    on_cpu = False

    def __init__(self, job: Dict[str, Any], doing: Callable[[str], None]) -> None:
        self.job, self.doing = job, doing
        self.rank, self.ranks = int(job["rank"]), int(job["ranks"])

    def prepare(self) -> Dict[str, Any]:
        """All that needs no other rank. Rank 0's answer has `meeting`, which the others are given to join."""
        raise NotImplementedError

    def join(self, meeting: Any) -> None:
        raise NotImplementedError

    def load(self, pattern: Pattern) -> None:
        """Make the buffers for the collectives that follow."""
        raise NotImplementedError

    def clear(self) -> None:
        """Spoil the last result, so that a collective that does nothing cannot pass."""
        raise NotImplementedError

    def run(self, times: int) -> None:
        raise NotImplementedError

    def result(self) -> bytes:
        raise NotImplementedError

    def leave(self) -> None:
        pass

    def _seconds(self, times: int) -> float:
        started = time.perf_counter()
        self.run(times)
        return (time.perf_counter() - started) / times

    def checked(self, case: Dict[str, Any], times: int) -> float:
        """The seconds that one collective takes. A wrong result is an error."""
        pattern = Pattern(case, self.rank, self.ranks)
        self.load(pattern)
        self.run(1)  # brings the ranks into step
        self.clear()
        # Other processes can hold up a CPU at any moment, so there the fastest counts.
        seconds = min(self._seconds(1) for _ in range(times)) if self.on_cpu else self._seconds(times)
        wrong = pattern.mistake(self.result())
        if wrong:
            which = " ({size} bytes of {dtype})".format(**case) if len(self.job["cases"]) > 1 else ""
            raise RuntimeError(wrong + which)
        return seconds
