import pytest

from nodeproof import reports
from nodeproof.check.redact import hide_secrets
from nodeproof.formats.secrecy import Secrets
from nodeproof.results import SITE, Result, Run, Status

POWERED_DOWN = Result("cn01", "connection", Status.SKIP)
AWAY = Result("cn02", "connection", Status.WAIVED)
MOOT_WAIVER = Result(SITE, "waivers.gpu:cn09", Status.WARN)


@pytest.mark.parametrize("results", [[MOOT_WAIVER], [POWERED_DOWN, MOOT_WAIVER], [AWAY], [POWERED_DOWN, AWAY]])
def test_a_run_that_tested_no_node_is_no_pass(results):
    run = Run("one", "check", 0, results=results)
    assert run.exit_status == 3
    assert "nothing was checked" in reports.render("junit", run)
    for status in (Status.PASS, Status.WARN, Status.WAIVED):
        assert Run("two", "check", 0, results=[*results, Result("cn03", "gpu.count", status)]).exit_status == 0


def test_hiding_a_secret_changes_no_tickets_exit_status():
    cause = {"cause": "firewall", "fault": "cluster", "verdict": "confirmed", "reason": "the word is cluster"}
    secrets = Secrets()
    secrets.add("cluster")
    run = hide_secrets(Run("one", "ticket", 0, details={"causes": [cause]}), secrets)
    assert (run.exit_status, run.details["causes"][0]["reason"]) == (1, "the word is (secret)")
