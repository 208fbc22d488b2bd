import pytest

from nodeproof.apply.states import EarlierDrain, NodeOutcome, NodeState, after_its_change, before_its_change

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
    wanted = NodeState.FINISHED if RESUMED[outcome][EARLIER.index(earlier)] else NodeState.KEPT_OUT
    assert after_its_change(outcome, True, earlier) is wanted
    assert after_its_change(outcome, False, earlier) is NodeState.FINISHED


@pytest.mark.parametrize(
    ("state", "must_wait", "is_late", "then"),
    [
        ("QUEUED", False, False, "READY"),
        ("QUEUED", False, True, "READY"),
        ("QUEUED", True, False, "WAITING"),
        ("QUEUED", True, True, "WAITING"),
        ("WAITING", False, False, "READY"),
        ("WAITING", False, True, "READY"),
        ("WAITING", True, False, "WAITING"),
        ("WAITING", True, True, "PASSED_OVER"),
        ("PASSED_OVER", False, False, "PASSED_OVER"),
        ("FINISHED", False, False, "FINISHED"),
        ("KEPT_OUT", False, False, "KEPT_OUT"),
    ],
)
def test_a_node_with_jobs_is_never_ready_and_none_is_changed_twice(state, must_wait, is_late, then):
    assert before_its_change(NodeState[state], must_wait, is_late) is NodeState[then]
