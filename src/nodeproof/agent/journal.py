"""The node's own record of each change and of what was there before it. docs/architecture.md gives the format."""

import fcntl
import json
import os
import re
import time
from typing import Any, Dict

from . import atomic
from .text import to_bytes

FORMAT = 1


class Journal:
    """One run's entries. While it is open, no other apply can start on this node."""

    def __init__(self, root: str, run: str, who: str) -> None:
        if not re.fullmatch(r"\w[\w.-]*", run):
            raise ValueError("not a run id: {!r}".format(run))
        self._header = {"format": FORMAT, "run": run, "who": who}
        self._directory = to_bytes(os.path.join(root, "journal", run))
        try:
            os.makedirs(to_bytes(root), 0o700, exist_ok=True)
            # The kernel drops the lock when its holder dies.
            self._lock = os.open(to_bytes(os.path.join(root, "lock")), os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise ValueError("cannot keep a journal in {}: {}".format(root, error.strerror)) from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.read(self._lock, 200).decode(errors="replace")
            self.close()
            raise ValueError("another apply is changing this node ({})".format(holder)) from None
        os.ftruncate(self._lock, 0)
        os.write(self._lock, to_bytes("run {} by {}".format(run, who)))

    def close(self) -> None:
        os.close(self._lock)

    def begin(self, change: Dict[str, Any], before: Dict[str, Any]) -> Dict[str, Any]:
        """Put an entry on disk ahead of its change."""
        for directory in (os.path.dirname(self._directory), self._directory):
            if not os.path.isdir(directory):
                os.mkdir(directory, 0o700)
                atomic.sync_directory(os.path.dirname(directory))
        taken = [int(name[:-5]) for name in os.listdir(self._directory) if re.fullmatch(rb"\d+\.json", name)]
        step = 1 + max(taken, default=0)
        entry = dict(self._header, step=step, time=time.time(), change=change, before=before)
        self.mark(entry, "started")
        return entry

    def mark(self, entry: Dict[str, Any], state: str) -> None:
        path = os.path.join(self._directory, "{:04d}.json".format(entry["step"]).encode())
        atomic.replace(path, json.dumps(dict(entry, state=state), indent=1).encode(), 0o600)
