"""One apply at a time on a node. The kernel drops the lock when its holder dies."""

import contextlib
import fcntl
import os
import time
from typing import Dict

from . import processes
from .text import to_bytes

# A holder's controller calls every few seconds, so a silent one is gone and must not keep others out for long.
_HOLDER_IDLE_SECONDS = 90
_WAIT_SECONDS = 3
_held: Dict[str, int] = {}


def is_held(root: str) -> bool:
    return root in _held


def is_free(root: str) -> bool:
    with open(to_bytes(os.path.join(root, "lock")), "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def take(root: str, run: str, who: str) -> None:
    try:
        os.makedirs(to_bytes(root), 0o700, exist_ok=True)
        os.chmod(to_bytes(root), 0o711)  # a check without root must be able to see the timer's flag
        descriptor = os.open(to_bytes(os.path.join(root, "lock")), os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise ValueError("cannot keep a journal in {}: {}".format(root, error.strerror)) from None
    deadline = time.monotonic() + _WAIT_SECONDS  # for a holder that is just ending
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            if time.monotonic() > deadline:
                holder = os.read(descriptor, 200).decode(errors="replace")
                os.close(descriptor)
                raise ValueError("another apply is changing this node ({})".format(holder)) from None
            time.sleep(0.05)
    with contextlib.suppress(OSError):  # on a full disk, the journal is what fails, and says why
        os.ftruncate(descriptor, 0)
        os.write(descriptor, to_bytes("run {} by {}".format(run, who)))
    _held[root] = descriptor
    processes.idle_seconds.insert(0, _HOLDER_IDLE_SECONDS)


def release(root: str) -> None:
    if root in _held:
        os.close(_held.pop(root))
        processes.idle_seconds.pop(0)
