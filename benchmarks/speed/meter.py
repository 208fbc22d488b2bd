"""Time, CPU and memory of a command's whole process tree.

The measuring is done by this file run as a program: a process that adopts orphans, so that daemons such as
ControlPersist masters are counted and ended, and that has no other children, so that lab nodes are not.
"""

import contextlib
import ctypes
import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

_LIBC = ctypes.CDLL(None)
_SET_CHILD_SUBREAPER = 36
_KCMP, _KCMP_MEMORY = {"x86_64": 312, "aarch64": 272}.get(os.uname().machine), 1
_SHORTEST_PAUSE_S = 0.05
_PAUSE_PER_SAMPLE_COST = 30
"""So sampling takes about 3% of one core at most, however large the tree."""


@dataclass(frozen=True)
class Finished:
    status: int
    wall_s: float
    cpu_s: float
    peak_mb: float
    stdout: str
    stderr: str


def measure(argv: Sequence[str | Path], directory: Path, environment: Mapping[str, str]) -> Finished:
    """The command runs in `directory`, and its output is left there."""
    meter = [sys.executable, "-I", __file__, *argv]
    done = subprocess.run(meter, cwd=directory, env=environment, stdout=subprocess.PIPE, check=True)
    stdout, stderr = ((directory / name).read_text(errors="replace") for name in ("stdout", "stderr"))
    return Finished(**json.loads(done.stdout), stdout=stdout, stderr=stderr)


def _processes() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def _parent(pid: int) -> int:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return int(stat.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return 0


def _pss_kib(pid: int) -> int:
    try:
        with open(f"/proc/{pid}/smaps_rollup", "rb") as rollup:
            return int(rollup.read().partition(b"\nPss:")[2].split()[0])
    except (OSError, IndexError):
        return 0


def _borrows_memory(pid: int, parent: int) -> bool:
    """Between vfork and exec, a child shows all of its parent's memory as its own."""
    return _KCMP is not None and _LIBC.syscall(_KCMP, pid, parent, _KCMP_MEMORY, 0, 0) == 0


class _MemoryWatch(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.peak_kib = 0
        self.over = threading.Event()
        self._seen = _processes()
        self._parents: dict[int, int] = {}

    def _sample(self) -> int:
        alive = _processes()
        new = {pid: _parent(pid) for pid in alive - self._seen}
        self._seen = alive
        while ours := [pid for pid, parent in new.items() if parent in self._parents or parent == os.getpid()]:
            self._parents |= {pid: new.pop(pid) for pid in ours}
        self._parents = {pid: parent for pid, parent in self._parents.items() if pid in alive}
        return sum(_pss_kib(pid) for pid, parent in self._parents.items() if not _borrows_memory(pid, parent))

    def run(self) -> None:
        cost = 0.0
        while not self.over.wait(max(_SHORTEST_PAUSE_S, cost * _PAUSE_PER_SAMPLE_COST)):
            began = time.thread_time()
            self.peak_kib = max(self.peak_kib, self._sample())
            cost = time.thread_time() - began


def _end_leftovers() -> None:
    """A child's id cannot pass to another process before it is waited for, so only our own are signalled."""
    while children := [pid for pid in _processes() if _parent(pid) == os.getpid()]:
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        for pid in children:
            os.waitpid(pid, 0)


def _main(argv: list[str]) -> None:
    if _LIBC.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        sys.exit("cannot adopt orphans, so their CPU time would be lost")
    fresh = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    streams = [(os.devnull, os.O_RDONLY), ("stdout", fresh), ("stderr", fresh)]
    opened = [(os.POSIX_SPAWN_OPEN, number, path, flags, 0o600) for number, (path, flags) in enumerate(streams)]
    watch = _MemoryWatch()
    began = time.perf_counter()
    try:
        command = os.posix_spawn(argv[0], argv, os.environ, file_actions=opened, setsigdef=[signal.SIGPIPE])
        watch.start()
        while (ended := os.wait())[0] != command:
            pass
        wall = time.perf_counter() - began
    finally:
        watch.over.set()
        _end_leftovers()
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    figures = {"wall_s": wall, "cpu_s": used.ru_utime + used.ru_stime, "peak_mb": watch.peak_kib * 1024 / 1e6}
    print(json.dumps({"status": os.waitstatus_to_exitcode(ended[1]), **figures}))


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        _main(sys.argv[1:])
