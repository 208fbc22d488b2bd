import pytest

from nodeproof.apply.outcome import EarlierDrain, NodeOutcome, returns_to_service

EARLIER = (EarlierDrain.NONE, EarlierDrain.CHECKS_PASS, EarlierDrain.UNPROVED)
RESUMED = {
    NodeOutcome.VERIFIED: (True, True, False),
    NodeOutcome.ROLLED_BACK: (True, True, False),
    NodeOutcome.LEFT_ALONE: (True, False, False),
    NodeOutcome.UNDONE: (True, False, False),
    NodeOutcome.UNTESTED: (False, False, False),
    NodeOutcome.FAILED: (False, False, False),
}


@pytest.mark.parametrize("earlier", EarlierDrain)
@pytest.mark.parametrize("outcome", NodeOutcome)
def test_which_nodes_go_back_to_their_users(outcome, earlier):
    assert returns_to_service(outcome, earlier) == RESUMED[outcome][EARLIER.index(earlier)]
