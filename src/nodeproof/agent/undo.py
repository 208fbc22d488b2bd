"""Turning a run's journal into the changes that take it back."""

import contextlib
import os
from typing import Any, Dict, List, Optional, Tuple

from . import atomic
from .journal import Entry, Journal
from .probes import read_bytes
from .steps import State, Step, ValueStep, digest_of, file_state, fingerprint, run_command
from .text import to_bytes, to_text

_FILES, _RELOAD = 3, 5  # phases


def _entries(journal: Journal, run: str) -> List[Entry]:
    """Less those by which the run took back its own changes."""
    return [entry for entry in journal.entries(run) if entry["change"]["type"] != "undo"]


def _saved_files(entry: Entry) -> List[State]:
    return [entry["before"]] if "path" in entry["before"] else list(entry["before"].get("files", []))


def _restore(saved: State) -> None:
    path = to_bytes(saved["path"])
    path = os.path.join(atomic.resolve(os.path.dirname(path)), os.path.basename(path))
    if saved["content"] is None or saved["link"]:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
    if saved["content"] is None:
        for directory in reversed(saved["missing_directories"]):
            with contextlib.suppress(OSError):  # somebody has put it to use
                os.rmdir(to_bytes(directory))
    elif saved["link"]:
        os.symlink(to_bytes(saved["link"]), path)
    elif file_state(path) != saved:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        attributes = {name: to_bytes(value) for name, value in saved["xattrs"].items()}
        atomic.replace(path, to_bytes(saved["content"]), saved["mode"], saved["uid"], saved["gid"], None, attributes)


def _known_states(entries: List[Entry], path: str) -> Optional[List[List[Any]]]:
    """Every state that the run left a file in. None if it was cut off in a command, which could have left any."""
    known = []
    for entry in entries:
        for saved in (saved for saved in _saved_files(entry) if saved["path"] == path):
            known.append(fingerprint(saved))
            if "after" in entry:
                known.append(entry["after"]["files"][path])
            elif entry["change"]["type"] == "file":
                known.append([entry["change"]["digest"]])
            else:
                return None
    return known


def later_edit(entry: Entry, entries: List[Entry]) -> Optional[str]:
    """The path that somebody has changed since the run, if undoing the entry would lose that."""
    for saved in _saved_files(entry):
        now, known = fingerprint(file_state(to_bytes(saved["path"]))), _known_states(entries, saved["path"])
        if known is not None and not any(now[: len(state)] == state for state in known):
            return str(saved["path"])
    if "value" in entry["before"]:
        ours = [entry[part]["value"] for part in ("before", "after" if "after" in entry else "change")]
        if to_text(read_bytes(to_bytes(entry["change"]["path"]))).split() not in [value.split() for value in ours]:
            return str(entry["change"]["path"])
    return None


def _can_be_undone(change: Dict[str, Any]) -> bool:
    return change["type"] in ("file", "value") or bool(change.get("undo") or change.get("touches"))


class UndoStep(Step):
    """Takes back one journal entry. It is journalled itself, so that even a forced rollback loses nothing."""

    def __init__(self, change: Dict[str, Any], journal: Journal) -> None:
        super().__init__(change)
        entries = _entries(journal, change["run"])
        self.entry = next(entry for entry in entries if entry["step"] == change["step"])
        self.needed = self.entry["state"] != "undone"
        edited = later_edit(self.entry, entries) if self.needed and not change["force"] else None
        if edited:
            raise ValueError("{} was changed after run {}; --force overwrites that".format(edited, change["run"]))

    def before(self) -> State:
        return {"files": [file_state(to_bytes(saved["path"])) for saved in _saved_files(self.entry)]}

    def make(self) -> None:
        original = self.entry["change"]
        if original["type"] == "value":
            now = to_text(read_bytes(to_bytes(original["path"])))
            ValueStep({"path": original["path"], "before": now, "value": self.entry["before"]["value"]}).make()
        elif original.get("undo"):
            try:
                run_command(
                    original["undo"], original["timeout"], original.get("undo_stdin", ""), dict(original["env"])
                )
            except ValueError:
                # What never finished may have left nothing to undo. A restart must work all the same.
                if self.entry["state"] == "done" or original.get("phase", 0) >= _RELOAD:
                    raise
        for saved in _saved_files(self.entry):
            _restore(saved)


def journalled(change: Dict[str, Any]) -> Dict[str, Any]:
    """A change as the journal keeps it: undoing needs the old content, and only a hash of the new."""
    if change["type"] != "file":
        return change
    new = change["before"] if change["content"] is None else digest_of(to_bytes(change["content"]))
    return dict(change, content=None, digest=None if change["remove"] else new)


def _order(entry: Entry) -> Tuple[int, int, int]:
    """Files go back first, and the rest in reverse. Reloads and restarts come last, in their old order."""
    change = entry["change"]
    phase = change.get("phase", _FILES)
    if phase >= _RELOAD:
        return change.get("stage", 0), 2, entry["step"]
    return change.get("stage", 0), int(change["type"] != "file"), -entry["step"]


def plan(root: str, run: str) -> List[Dict[str, Any]]:
    """Each entry of a run, in the order to undo them, and what stands in the way."""
    entries = _entries(Journal(root), run)
    shown = ("type", "check", "diff", "undo_diff", "stage", "disruption", "cuts_access", "together", "timeout")
    planned = []
    for entry in sorted(entries, key=_order):
        change, undone = entry["change"], entry["state"] == "undone"
        item = {name: change[name] for name in shown if name in change}
        item.update(step=entry["step"], undone=undone, possible=_can_be_undone(change))
        try:
            item["edited"] = None if undone else later_edit(entry, entries)
        except (OSError, ValueError):
            item["edited"] = change.get("path", "a file")  # into something that cannot even be read
        planned.append(item)
    return planned


def applies(root: str) -> List[str]:
    """The runs that changed this node, rollbacks aside."""
    journal = Journal(root)
    return [run for run in journal.runs() if _entries(journal, run)]
