"""An apply whose controller runs short of something, or is interrupted, once it has begun."""

import sys

import pytest

from nodeproof.api import Site
from nodeproof.cli.output import Output
from nodeproof.cli.runs import Changing
from nodeproof.commands.cluster import Cluster
from nodeproof.errors import InputError
from nodeproof.results import Run
from nodeproof.transport import connector
from support.admin import Admin
from support.changes import content, notes, report, states

ROLE = "commands: {a: {check: test -e /tmp/ran, fix: echo ran >>/tmp/ran}}"


@pytest.fixture(scope="module")
def fleet(start_module_lab):
    return start_module_lab(compute_nodes=2)


@pytest.fixture
def lab(fleet):
    for node in ("cn01", "cn02"):
        fleet.run(node, "rm -rf /tmp/* /var/lib/nodeproof")
    return fleet


def apply(admin, lab, remark, meanwhile):
    """`meanwhile` is called when the apply says `remark`."""
    site = Site(admin.site, inventory=lab.inventory, say=lambda said: said == remark and meanwhile())
    return site.apply(confirm=lambda plan: True)


def test_a_node_whose_lock_could_not_be_kept_is_not_changed_twice(lab, admin, tmp_path, monkeypatch):
    monkeypatch.setattr(connector, "_raise_descriptor_limit", lambda: 0)
    colleague = Admin(tmp_path / "other", lab.inventory).declare(ROLE, "cn02")
    run = apply(admin.declare(ROLE, "compute"), lab, "Changing cn02", colleague.apply)
    assert [change.state for change in run.changes] == ["done", "moved"]
    assert "has changed this node since it was read" in run.changes[1].error
    assert content(lab, "cn02", "/tmp/ran") == "ran\n"


def test_without_kept_sessions_a_failed_node_is_still_rolled_back(lab, admin, monkeypatch):
    monkeypatch.setattr(connector, "_raise_descriptor_limit", lambda: 0)
    role = "commands: {a: {check: test -e /tmp/a, fix: touch /tmp/a, undo: rm /tmp/a}, sound: test ! -e /tmp/a}"
    applied = admin.declare(role, "cn01").apply()
    assert (notes(applied)[0], content(lab, "cn01", "/tmp/a")) == (("cn01", "rolled back"), None)


def test_ctrl_c_in_the_final_check_leaves_a_true_record(lab, admin):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        apply(admin.declare(ROLE, "cn01"), lab, "Checking again", interrupt)
    assert states(report(admin)) == {"cn01": "done"}


@pytest.mark.parametrize(
    ("fatal", "status", "left", "note"),
    [(2, 1, "skipped", ("(site)", "stopped")), (4, 3, "done", ("cn02", "not checked again"))],
)
def test_a_worker_that_dies_does_not_say_that_nothing_was_touched(admin, monkeypatch, fatal, status, left, note):
    surveys, survey = iter(range(1, 9)), Cluster.survey

    def dying(*arguments, **settings):
        if next(surveys) == fatal:  # for the plan, each of two batches, and the final check
            raise InputError("a worker process was killed")
        return survey(*arguments, **settings)

    monkeypatch.setattr(Cluster, "survey", dying)
    applied = admin.declare(ROLE, "compute").apply()
    assert (applied.status, notes(applied)[-1]) == (status, note)
    assert states(applied) == states(report(admin)) == {"cn01": "done", "cn02": left}


def test_a_history_that_cannot_be_written_does_not_withhold_the_report(lab, admin):
    history = admin.site / ".nodeproof/history.sqlite"
    run = apply(admin.declare(ROLE, "cn01"), lab, "Checking again", lambda: history.write_text("damaged" * 999))
    assert (run.exit_status, run.changes[0].state, run.results[-1].actual) == (3, "done", "not recorded")


@pytest.mark.parametrize(
    ("brief", "terminal", "to_a_file", "diffs"),
    [(True, False, False, False), (False, True, False, False), (False, True, True, True), (False, False, False, True)],
)
def test_the_prompt_drops_only_diffs_that_are_on_the_screen(monkeypatch, tmp_path, brief, terminal, to_a_file, diffs):
    monkeypatch.setattr(sys.stdin, "readline", lambda: "y\n", raising=False)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    changing = Changing(brief=brief)
    assert changing.confirm(Run("id", "plan", 0))
    assert changing.with_diffs(Output(output=tmp_path / "report" if to_a_file else None)) == diffs
