"""A history that an earlier nodeproof wrote opens whole."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

from nodeproof.formats.report_formats import FORMATS
from support.admin import Admin, nodeproof

ROLE = 'sysctl: {net.ipv4.tcp_fin_timeout: 20}\nfiles: {/etc/motd: {content: "Managed node\\n"}}'
TIMEOUT, MOTD = "sysctl.net.ipv4.tcp_fin_timeout", "files./etc/motd"


@pytest.fixture
def runs(tmp_path):
    """The ids of a check that fails, the apply that fixes it, and a check that passes."""
    (tmp_path / ".nodeproof").mkdir()
    with contextlib.closing(sqlite3.connect(tmp_path / ".nodeproof/history.sqlite")) as database:
        database.executescript(Path(__file__).with_name("history-1.sql").read_text())
    listed = looked_back(tmp_path, "history").json["runs"][::-1]
    assert [(run["command"], run["exit_status"]) for run in listed] == [("check", 1), ("apply", 0), ("check", 0)]
    return [run["id"] for run in listed]


def looked_back(site, *words):
    return nodeproof(*words, "--site", site, "--format", "json")


def statuses(outcome):
    return {result.check: result.status for result in outcome.results}


def test_its_runs_are_reported(tmp_path, runs):
    failed, applied, _ = (looked_back(tmp_path, "report", run) for run in runs)
    assert statuses(failed) == {TIMEOUT: "fail", MOTD: "fail"}
    assert (failed.result(TIMEOUT).expected, failed.result(TIMEOUT).actual) == ("20", "60")
    assert {(change.check, change.state) for change in applied.changes} == {(TIMEOUT, "done"), (MOTD, "done")}
    assert [each["check"] for each in applied.json["story"]["fixed"]] == [TIMEOUT, MOTD]
    for form in FORMATS:
        assert TIMEOUT in nodeproof("report", runs[0], "--site", tmp_path, "--format", form).stdout
        warned = 1 if form == "nagios" else 0
        assert nodeproof("report", runs[1], "--site", tmp_path, "--format", form).status == warned
    (streak,) = looked_back(tmp_path, "history", "--check", TIMEOUT).json["streaks"]
    assert (streak["status"], streak["since_run"], streak["run_before"]) == ("pass", runs[1], runs[0])


def test_its_facts_are_judged_again(tmp_path, runs):
    admin = Admin(tmp_path).declare(ROLE, "cn01")
    admin.write("inventory/hosts", "cn01\n")
    assert statuses(admin.check("--from", runs[0])) == {TIMEOUT: "fail", MOTD: "fail"}
    assert statuses(admin.check("--from", runs[2])) == {TIMEOUT: "pass", MOTD: "pass"}


def test_a_new_run_is_compared_with_it(tmp_path, runs, lab):
    lab.run("cn01", "sysctl -w net.ipv4.tcp_fin_timeout=33 net.ipv4.tcp_syn_retries=3")
    admin = Admin(tmp_path, lab.inventory).declare(ROLE, "cn01")
    admin.write("nodeproof.yml", "keep_days: 100000")
    assert admin.check().status == 1
    differing = {change.check: change.diff for change in looked_back(tmp_path, "diff", runs[2], "last").changes}
    assert differing[TIMEOUT] == "-pass: 20\n+fail: 33\n"
    assert {"-net.ipv4.tcp_syn_retries = 6", "+net.ipv4.tcp_syn_retries = 3"} <= set(
        differing["kernel parameters"].splitlines()
    )


def test_its_runs_say_that_their_scope_is_not_known(tmp_path, runs):
    assert looked_back(tmp_path, "report").json["scope"]["recorded"] is False
    for form in FORMATS:
        assert "not recorded" in nodeproof("report", "--site", tmp_path, "--format", form).stdout


def test_its_plans_keep_their_globs(tmp_path, runs):
    with contextlib.closing(sqlite3.connect(tmp_path / ".nodeproof/history.sqlite")) as database, database:
        details = '{"plan": {"format": 1, "only": ["sysctl"], "skip": [], "prune": false, "nodes": []}}'
        database.execute("UPDATE runs SET command = 'plan', details = ? WHERE id = ?", (details, runs[2]))
    report = looked_back(tmp_path, "report").json
    assert (report["scope"]["text"], report["summary"]["standings"]["compliant"]) == ("only sysctl", 0)
