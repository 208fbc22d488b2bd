"""How a node comes out of its batch, and whether it then goes back to its users. Touches nothing."""

from enum import Enum, auto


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


def returns_to_service(outcome: NodeOutcome, earlier: EarlierDrain) -> bool:
    """Whether a node that the rollout holds drained is resumed."""
    if outcome in (NodeOutcome.VERIFIED, NodeOutcome.ROLLED_BACK):
        return earlier is not EarlierDrain.UNPROVED
    if outcome in (NodeOutcome.LEFT_ALONE, NodeOutcome.UNDONE):
        return earlier is EarlierDrain.NONE  # it has not been judged whole, which that drain waits for
    return False
