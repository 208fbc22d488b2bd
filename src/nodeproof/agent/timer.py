"""The way back in: a process that undoes a run unless a new SSH connection confirms it in time.

Its state is the name of one file, so that confirming and firing cannot both win: `changing`, then `counting`, and
then `confirmed` or `firing`. For readers, who could miss a file as it is renamed, a flag stands throughout.
"""

import contextlib
import os
import signal
import time
from typing import Callable, Optional

from . import lock, processes
from .text import to_bytes

FLAG = "unconfirmed"
_STATES = ("changing", "counting", "firing")


def _path(root: str, state: str) -> bytes:
    return to_bytes(os.path.join(root, "timer." + state))


def _flag(root: str) -> bytes:
    return to_bytes(os.path.join(root, FLAG))


def _remove(path: bytes) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def _account() -> str:
    """The uid that logged in."""
    return os.environ.get("SUDO_UID", str(os.getuid()))


def _is_another_accounts(root: str) -> bool:
    with contextlib.suppress(FileNotFoundError), open(_path(root, "account"), encoding="ascii") as file:
        return file.read() != _account()
    return False


def _leave_the_login_session(pid: int) -> None:
    """logind or pam_slurm_adopt may kill all of a session's processes when its connection drops."""
    if os.path.isdir("/run/systemd/system"):
        manager = ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]
        scope = ["nodeproof-timer-{}.scope".format(pid), "fail", "1", "PIDs", "au", "1", str(pid), "0"]
        with contextlib.suppress(OSError):
            processes.run(["busctl", "call", *manager, "StartTransientUnit", "ssa(sv)a(sa(sv))", *scope], 10)


def _start_counting(root: str) -> None:
    """The agent and the timer both try. If a full disk stops both, nothing can confirm, and the timer fires."""
    with contextlib.suppress(OSError):
        now = time.monotonic()  # not the time of day, which a change may have set back
        os.utime(_path(root, "changing"), (now, now))
        os.rename(_path(root, "changing"), _path(root, "counting"))


def _watch(root: str, changing: int, seconds: float, undo: Callable[[], None]) -> None:
    os.setsid()
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # a daemon that an undo starts would inherit SIG_IGN
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null, descriptor)
    _leave_the_login_session(os.getpid())
    os.read(changing, 1)  # returns when the agent has finished, or died
    _start_counting(root)
    deadline = time.monotonic() + seconds
    unconfirmed = [_path(root, "changing"), _path(root, "counting")]
    while any(map(os.path.exists, unconfirmed)) and time.monotonic() < deadline:
        time.sleep(0.05)
    with contextlib.suppress(OSError):
        os.rename(_path(root, "counting"), _path(root, "firing"))
    if not any(map(os.path.exists, [*unconfirmed, _path(root, "firing")])):
        return  # confirmed
    try:
        undo()
    finally:
        clear(root)


class Timer:
    """Made before the first change, with the node's lock held. The timer shares the lock until it ends."""

    def __init__(self, root: str, run: str, seconds: float, undo: Callable[[], None]) -> None:
        self._root = root
        try:
            _remove(_path(root, "confirmed"))
            with open(_path(root, "account"), "w", encoding="ascii") as file:
                file.write(_account())
            for path in (_flag(root), _path(root, "changing")):
                with open(path, "w", encoding="ascii") as marker:
                    marker.write(run)
        except OSError as error:
            clear(root)
            raise ValueError("not made, because the timer cannot be set: {}".format(error.strerror)) from None
        watched, self._changing = os.pipe()
        child = os.fork()
        if child == 0:
            try:
                os.close(self._changing)
                if os.fork() == 0:
                    _watch(root, watched, seconds, undo)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        os.close(watched)

    def start(self) -> None:
        _start_counting(self._root)
        os.close(self._changing)


def clear(root: str) -> None:
    """With the lock newly taken, no timer is alive: a marker is one that a crash or reboot left."""
    for path in (_flag(root), *(_path(root, state) for state in _STATES), _path(root, "account")):
        _remove(path)


def confirm(root: str, run: Optional[str] = None) -> str:
    """Stop a run's timer, or any run's. Only a login made after the changes shows that they leave SSH working."""
    is_changing = os.path.exists(_path(root, "changing"))
    if is_changing and lock.is_free(root):
        return "none"  # the node has rebooted or crashed, and the timer with it
    if run is None and (is_changing or _is_another_accounts(root)):
        return "none"  # not this login's to stop
    with contextlib.suppress(FileNotFoundError), open(_path(root, "counting"), encoding="ascii") as marker:
        if os.fstat(marker.fileno()).st_mtime <= processes.STARTED and run in (None, marker.read()):
            os.rename(_path(root, "counting"), _path(root, "confirmed"))
    if any(os.path.exists(_path(root, state)) for state in _STATES):
        return "wait"
    # The file stays, so that asking again after a lost answer gets the same one.
    with contextlib.suppress(FileNotFoundError), open(_path(root, "confirmed"), encoding="ascii") as marker:
        if run in (None, marker.read()):
            _remove(_flag(root))
            return "confirmed"
    return "none"
