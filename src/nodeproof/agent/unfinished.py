"""The applies that began on this node and did not get to their end, so that a later run can tell."""

import contextlib
import json
import os
from typing import Any, Dict, List

from . import atomic
from .journal import Journal
from .text import to_bytes

FORMAT = 1
NAME = "unfinished.json"
Record = Dict[str, Any]


def records_in(text: str) -> List[Record]:
    """It is only a reminder, so one that is damaged or too new stops nothing."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        stored = json.loads(text)
        if stored["format"] == FORMAT:
            return [dict(record, run=str(record["run"])) for record in stored["runs"]]
    return []


def read(root: str) -> List[Record]:
    try:
        with open(to_bytes(os.path.join(root, NAME)), encoding="ascii", errors="replace") as file:
            return records_in(file.read())
    except FileNotFoundError:
        return []


def _write(root: str, records: List[Record]) -> None:
    path = to_bytes(os.path.join(root, NAME))
    if records:
        atomic.replace(path, json.dumps({"format": FORMAT, "runs": records}, indent=1).encode(), 0o600)
    else:
        os.unlink(path)


def begin(root: str, record: Record) -> None:
    records = read(root)
    if record not in records:
        journalled = set(Journal(root).runs()) - {record["run"]}
        _write(root, [other for other in records if other["run"] in journalled] + [record])


def mark_tested(root: str, site: str, playbook: str) -> None:
    records = read(root)
    due = [
        record for record in records if record["untested"] and (record["site"], record["playbook"]) == (site, playbook)
    ]
    for record in due:
        record["untested"] = False
    if due:
        _write(root, records)


def end(root: str, run: str) -> None:
    """A node that has not had its tests keeps the record."""
    records = read(root)
    left = [record for record in records if record["run"] != run or record["untested"]]
    if left != records:
        _write(root, left)
