"""What a run comes to. Every report and the history are made from these types."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Status(StrEnum):
    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"
    UNKNOWN = "unknown"
    SKIP = "skip"
    WAIVED = "waived"


@dataclass(frozen=True, slots=True)
class Result:
    host: str
    check: str
    status: Status
    expected: str = ""
    actual: str = ""
    message: str = ""
    fix: str = ""
    manual: bool = False
    """A failure or warning that apply will not mend."""


@dataclass(slots=True)
class Change:
    host: str
    check: str
    diff: str
    action: dict[str, Any] = field(default_factory=dict, repr=False)
    """What the node's executor is given. Unlike the diff, it is not stored on the controller."""
    effect: str = ""
    """What the change means for users and their jobs."""
    disruption: str = "live"
    stage: int = 0
    state: str = "planned"
    """planned, done, already, failed, skipped, or unknown if the connection was lost."""
    error: str = ""


@dataclass
class Run:
    id: str
    command: str
    started: float
    who: str = ""
    results: list[Result] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    """Why apply would not go ahead as it was asked to."""
    details: dict[str, Any] = field(default_factory=dict)
    """More top-level members of the JSON report, such as a live test's `blamed`."""

    @property
    def exit_status(self) -> int:
        statuses = {result.status for result in self.results}
        if Status.FAIL in statuses or (self.command == "plan" and self.changes):
            return 1
        return 3 if Status.UNKNOWN in statuses or statuses <= {Status.SKIP} else 0
