import pytest

from nodeproof.apply.verification import Verifier
from nodeproof.live.outcome import Outcome
from nodeproof.live.registry import LIVE_TESTS
from nodeproof.resources import BUILT_IN
from nodeproof.results import Result, Status
from support.admin import Admin


@pytest.mark.parametrize("test", LIVE_TESTS.values(), ids=LIVE_TESTS)
def test_every_test_keeps_the_contract(test):
    assert isinstance(test.options(), test.settings)
    assert set(test.explained_by) <= BUILT_IN.keys()
    assert f"live.{test.name}" in [check.id for check in test.check_descriptions]


def giving(check="live.ports", status=Status.PASS, host="here"):
    return lambda *given: Outcome([Result(host, check, status)])


@pytest.mark.parametrize(
    "run",
    [
        lambda *given: Outcome(),
        lambda *given: 1 / 0,
        giving("live.job"),
        giving("live.portsx"),
        giving(host="ghost"),
        giving(status=Status.WAIVED),
    ],
)
def test_a_test_that_breaks_the_contract_gives_unknown(tmp_path, monkeypatch, run):
    monkeypatch.setattr(type(LIVE_TESTS["ports"]), "run", run)
    done = Admin(tmp_path).declare("{}").run("live ports --force")
    assert [(result.host, result.check, result.status) for result in done.results] == [
        ("here", "live.ports", "unknown")
    ]
    assert done.status == 3


@pytest.mark.parametrize(("name", "stops"), [("ports", True), ("job", False)])
def test_only_a_job_may_be_sat_out_by_a_whole_batch(monkeypatch, name, stops):
    monkeypatch.setattr(type(LIVE_TESTS[name]), "needs_partner", False)
    verifier = Verifier([], None, lambda test, hosts: [Result("a", f"live.{test}", Status.SKIP)], False)
    assert bool(verifier.test([name], ["a"]).not_run) == stops
