"""The state of each node in a rollout, and what happens to it next. Touches nothing."""

from dataclasses import dataclass, field
from enum import Enum, auto

from nodeproof.results import Change


class NodeState(Enum):
    QUEUED = auto()
    WAITING = auto()
    """Drained, and its jobs have not ended."""
    READY = auto()
    """Free of jobs, or its changes disturb none."""
    PASSED_OVER = auto()
    """Its wait was given up, with all or some of its changes not made."""
    FINISHED = auto()
    """The rollout is done with it, and holds no drain on it."""
    KEPT_OUT = auto()
    """The rollout is done with it, and leaves it drained."""


class NodeOutcome(Enum):
    VERIFIED = auto()
    """Changed, and passed its checks and the play's live tests."""
    UNTESTED = auto()
    """Changed, and passed its checks, but the live tests could not run."""
    LEFT_ALONE = auto()
    """Not changed, because it had changed since the plan."""
    ROLLED_BACK = auto()
    """Failed, was rolled back, and is as healthy as before."""
    UNDONE = auto()
    """Changed by `rollback`, and no other critical check fails since."""
    FAILED = auto()


class EarlierDrain(Enum):
    """A drain that an earlier apply left after it had begun to change the node."""

    NONE = auto()
    CHECKS_PASS = auto()
    """All the checks behind it have passed in this run."""
    UNPROVED = auto()


@dataclass
class RolloutNode:
    changes: list[Change] = field(default_factory=list)
    """Its own, and not those of the cluster's stages."""
    state: NodeState = NodeState.QUEUED
    waiting_since: float = 0
    found_drained: bool = False
    """By an earlier apply of this playbook."""
    untested_run: str | None = None
    """An earlier run whose change has not had its live tests."""
    broken_checks: list[str] = field(default_factory=list)
    """The critical ones that a rollback has made fail."""

    @property
    def planned(self) -> list[Change]:
        return [change for change in self.changes if change.state == "planned"]

    @property
    def checks(self) -> list[str]:
        return [check for change in self.changes for check in change.checks]

    def skip_the_rest(self) -> None:
        for change in self.planned:
            change.state = "skipped"


def before_its_change(state: NodeState, must_wait: bool, is_late: bool) -> NodeState:
    """The next state of a node in the current batch. One with changes that disturb its jobs must wait for them."""
    if state not in (NodeState.QUEUED, NodeState.WAITING):
        return state
    if not must_wait:
        return NodeState.READY
    return NodeState.PASSED_OVER if state is NodeState.WAITING and is_late else NodeState.WAITING


def after_its_change(outcome: NodeOutcome, is_drained: bool, earlier: EarlierDrain) -> NodeState:
    """Whether a node goes back to its users."""
    if not is_drained:
        return NodeState.FINISHED
    if outcome in (NodeOutcome.VERIFIED, NodeOutcome.ROLLED_BACK) and earlier is not EarlierDrain.UNPROVED:
        return NodeState.FINISHED
    # These have not been judged whole, which an earlier drain waits for.
    if outcome in (NodeOutcome.LEFT_ALONE, NodeOutcome.UNDONE) and earlier is EarlierDrain.NONE:
        return NodeState.FINISHED
    return NodeState.KEPT_OUT
