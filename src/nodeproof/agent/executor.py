"""The only code that changes a node. It takes changes as data, journals each, and stops at the first failure."""

import contextlib
import grp
import hashlib
import os
import pwd
import shutil
import stat
from typing import Any, Callable, Dict, List, Optional

from . import atomic, processes
from .journal import Journal
from .probes import read_bytes
from .text import to_bytes, to_text

MOVED = "{} has changed since the plan was made; plan again"


def _run(argv: List[str], timeout: float, stdin: str = "", env: Optional[Dict[str, str]] = None) -> str:
    try:
        result = processes.run(argv, timeout, stdin, env, may_detach=True)  # a command may start a daemon
    except FileNotFoundError:
        raise ValueError("{} is not installed".format(argv[0])) from None
    except OSError as error:
        raise ValueError("{}: {}".format(" ".join(argv), _reason(error))) from None
    if result["status"]:
        said = (result["stderr"].strip() or result["stdout"].strip())[-1000:]
        raise ValueError("{} exited with {}: {}".format(" ".join(argv), result["status"], said))
    return str(result["stdout"])


def _content(path: bytes) -> Optional[bytes]:
    # Not os.path.exists(): that takes a denied file for an absent one.
    try:
        return read_bytes(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        raise ValueError("{} {}".format(to_text(path), error)) from None


def _account_number(name: Optional[str], lookup: Callable[[str], Any], what: str) -> int:
    if name is None:
        return -1
    try:
        return int(name) if name.isdigit() else int(lookup(name)[2])
    except KeyError:
        raise ValueError("there is no {} called {}".format(what, name)) from None


class Step:
    """One change. Making the object checks, without touching anything, that the node is as the plan saw it."""

    needed = True

    def __init__(self, change: Dict[str, Any]) -> None:
        self.change = change

    def before(self) -> Dict[str, Any]:
        """What undoing the change would need."""
        return {}

    def make(self) -> None:
        raise NotImplementedError


class FileStep(Step):
    def __init__(self, change: Dict[str, Any]) -> None:
        super().__init__(change)
        path = to_bytes(change["path"])
        removing = change["remove"]
        # Removing a symlink removes the link, never what it points at.
        parent = atomic.resolve(os.path.dirname(path))
        self.path = os.path.join(parent, os.path.basename(path)) if removing else atomic.resolve(path)
        self.uid = _account_number(change["owner"], pwd.getpwnam, "user")
        self.gid = _account_number(change["group"], grp.getgrnam, "group")
        self.old = _content(self.path)
        self.new = None if removing else self.old if change["content"] is None else to_bytes(change["content"])
        if not removing and self.old is not None and not os.path.isfile(self.path):
            raise ValueError("{} is not a regular file".format(change["path"]))
        digest = None if self.old is None else hashlib.sha256(self.old).hexdigest()
        # On a shared file system, another node may have made this very change.
        made = self.old == self.new and (removing or change["content"] is not None)
        if digest != change["before"] and not made:
            raise ValueError(MOVED.format(change["path"]))
        if self.new is None and not removing:
            raise ValueError("{} does not exist, and no content is given for it".format(change["path"]))
        self.needed = self.old != self.new or (self.old is not None and not self._attributes_fit())

    def _attributes_fit(self) -> bool:
        info = os.stat(self.path)
        mode_fits = self.change["mode"] in (None, stat.S_IMODE(info.st_mode))
        return mode_fits and self.uid in (-1, info.st_uid) and self.gid in (-1, info.st_gid)

    def _missing_directories(self) -> List[bytes]:
        missing: List[bytes] = []
        directory = os.path.dirname(self.path)
        while not os.path.isdir(directory):
            missing.insert(0, directory)
            directory = os.path.dirname(directory)
        return missing

    def before(self) -> Dict[str, Any]:
        if self.old is None:
            created = [to_text(directory) for directory in self._missing_directories()]
            return {"path": to_text(self.path), "content": None, "missing_directories": created}
        info = os.stat(self.path)
        attributes = {}
        with contextlib.suppress(OSError):
            attributes = {name: to_text(os.getxattr(self.path, name)) for name in os.listxattr(self.path)}
        return {
            "path": to_text(self.path),
            "content": to_text(self.old),
            "link": to_text(os.readlink(self.path)) if os.path.islink(self.path) else None,
            "mode": stat.S_IMODE(info.st_mode),
            "uid": info.st_uid,
            "gid": info.st_gid,
            "xattrs": attributes,
        }

    def _validate(self, candidate: bytes) -> None:
        if self.change["validate"]:
            _run([word.replace("%s", to_text(candidate)) for word in self.change["validate"]], 60)
        # Journalling and validating take long enough for somebody to save an edit.
        if _content(self.path) not in (self.old, self.new):
            raise ValueError(MOVED.format(self.change["path"]))

    def make(self) -> None:
        if self.new is None:
            os.unlink(self.path)
            atomic.sync_directory(os.path.dirname(self.path))
            return
        directories = self._missing_directories()
        try:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            atomic.replace(self.path, self.new, self.change["mode"], self.uid, self.gid, self._validate)
        except Exception:
            for directory in reversed(directories):
                with contextlib.suppress(OSError):
                    os.rmdir(directory)
            raise
        if self.old is None and os.path.exists("/sys/fs/selinux/enforce") and shutil.which("restorecon"):
            _run(["restorecon", *map(to_text, [*directories, self.path])], 60)


class ValueStep(Step):
    def __init__(self, change: Dict[str, Any]) -> None:
        super().__init__(change)
        self.path = to_bytes(change["path"])
        self.old = to_text(read_bytes(self.path)).strip()
        self.needed = self.old.split() != change["value"].split()
        if self.needed and self.old.split() != change["before"].split():
            raise ValueError(MOVED.format(change["path"]))

    def before(self) -> Dict[str, Any]:
        return {"value": self.old}

    def make(self) -> None:
        try:
            with open(self.path, "wb", buffering=0) as file:
                file.write(to_bytes(self.change["value"] + "\n"))
        except OSError as error:
            raise ValueError("the kernel refused '{}': {}".format(self.change["value"], error.strerror)) from None


class CommandStep(Step):
    def before(self) -> Dict[str, Any]:
        if not self.change["snapshot"]:
            return {}
        # A snapshot that failed must stop the change: an empty one would be restored as if it were true.
        return {"snapshot": _run(self.change["snapshot"], 60)}

    def make(self) -> None:
        _run(self.change["argv"], self.change["timeout"], self.change["stdin"], dict(self.change["env"]))


_STEPS = {"file": FileStep, "value": ValueStep, "command": CommandStep}


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _make(change: Dict[str, Any], journal: Journal) -> str:
    step = _STEPS[change["type"]](change)
    if not step.needed:
        return "already"
    before = step.before()
    try:
        entry = journal.begin(change, before)
    except OSError as error:
        raise ValueError("not made, because the journal cannot be written: " + _reason(error)) from None
    try:
        step.make()
    except Exception:
        with contextlib.suppress(OSError):
            journal.mark(entry, "failed")
        raise
    try:
        journal.mark(entry, "done")
    except OSError as error:
        raise ValueError("the change was made, but the journal cannot say so: " + _reason(error)) from None
    return "done"


def apply(changes: List[Dict[str, Any]], run: str, who: str, root: str) -> List[Dict[str, str]]:
    """Make the changes in order. Each one's state is done, already, failed or skipped."""
    outcomes = [{"state": "skipped", "error": ""} for _ in changes]
    os.umask(0o022)
    index = 0
    with contextlib.closing(Journal(root, run, who)) as journal:
        try:
            # A node that has moved since the plan is left wholly alone.
            for index, change in enumerate(changes):  # noqa: B007 - the handler reads index
                _STEPS[change["type"]](change)
            for index, change in enumerate(changes):
                with processes.uninterrupted:
                    if processes.ending.is_set():
                        break
                    outcomes[index]["state"] = _make(change, journal)
        except Exception as error:
            outcomes[index] = {"state": "failed", "error": _reason(error)}
    return outcomes
