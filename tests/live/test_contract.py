import pytest

from nodeproof.live.outcome import Outcome
from nodeproof.live.registry import LIVE_TESTS
from nodeproof.resources import BUILT_IN
from support.admin import Admin


@pytest.mark.parametrize("test", LIVE_TESTS.values(), ids=LIVE_TESTS)
def test_every_test_keeps_the_contract(test):
    assert isinstance(test.options(), test.settings)
    assert set(test.explained_by) <= BUILT_IN.keys()
    assert f"live.{test.name}" in [check.id for check in test.check_descriptions]


def test_a_node_that_a_test_forgets_is_unknown(tmp_path, monkeypatch):
    monkeypatch.setattr(type(LIVE_TESTS["ports"]), "run", lambda *given: Outcome())
    run = Admin(tmp_path).declare("{}").run("live ports --force")
    assert [(result.host, result.status) for result in run.results] == [("here", "unknown")]
    assert run.status == 3
