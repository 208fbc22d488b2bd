"""What the first release stored, on the controller and on nodes, is read and acted on by today's code."""

import json
import subprocess
import sys

import pytest

from nodeproof.formats.report_formats import FORMATS
from support import needs
from support.admin import Admin, Outcome, nodeproof
from support.changes import content, slurm_node, snapshot

pytestmark = pytest.mark.slow

RELEASE = "79f39c1"
ROLE = """
sysctl: {net.ipv4.tcp_fin_timeout: 20}
files: {/etc/motd: {content: "Managed\\n"}, /etc/site/new: {content: new, mode: 640}, /etc/passwd: {mode: 640}}
firewall: {allow: {ports: 700}}
commands: {mark: {check: test -e /etc/mark, fix: mkdir /etc/mark, undo: rmdir /etc/mark}}
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The release, from this repository's history, installed with no index."""
    scratch = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "-C", needs.CHECKOUT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy has no commit {RELEASE}; it may be a shallow clone")
    (scratch / "source").mkdir()
    subprocess.run(["tar", "-xC", scratch / "source"], input=archive.stdout, check=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index"]
    where = ["--find-links", needs.tool("wheels"), "--target", scratch / "installed", scratch / "source"]
    subprocess.run([*pip, *where], check=True)
    return scratch / "installed"


class ReleasedAdmin(Admin):
    """At the same site as today's admin, with the release's nodeproof."""

    def __init__(self, admin, installed):
        self.site, self.options, self.installed = admin.site, admin.options, installed

    def text(self, command, *more, stdin=""):
        # Only the release has nodeproof.engine, so today's code cannot stand in for it unseen.
        start = f"import sys; sys.path.insert(0, {str(self.installed)!r}); import nodeproof.engine, nodeproof.__main__"
        words = [sys.executable, "-c", start, *command.split(), *self.options, *more]
        done = subprocess.run(list(map(str, words)), input=stdin, capture_output=True, text=True)
        return Outcome(done.returncode, done.stdout, done.stderr)


@pytest.fixture
def released(admin, installed):
    return ReleasedAdmin(admin.declare(ROLE, "cn01"), installed)


def state_of(lab):
    return snapshot(lab, "cn01"), lab.run(
        "cn01", "nft --stateless list ruleset; sysctl net.ipv4.tcp_fin_timeout"
    ).stdout


def test_its_runs_are_reported_as_it_reported_them(admin, released):
    runs = [released.check(), released.plan(), released.apply(), released.check()]
    assert [run.status for run in runs] == [1, 1, 0, 0]
    for run in runs:
        report = ["report", run.json["run"], "--site", admin.site, "--format"]
        today = nodeproof(*report, "json").json
        for member in ("command", "started", "who", "exit_status", "results", "changes", "refusals"):
            assert today[member] == run.json[member], member
        for form in FORMATS:
            assert nodeproof(*report, form).stdout
    changed = nodeproof("diff", runs[0].json["run"], runs[3].json["run"], "--site", admin.site)
    assert "+net.ipv4.tcp_fin_timeout = 20" in changed.stdout


def test_its_apply_is_rolled_back(lab, admin, released):
    before = state_of(lab)
    assert released.apply().status == 0
    assert state_of(lab) != before
    assert admin.plan().changes == []
    undone = admin.run("rollback --yes")
    assert undone.status == 0, undone.stdout + undone.stderr
    assert state_of(lab) == before


@pytest.mark.parametrize("form", ["text", "json"])
def test_its_saved_plan_is_applied(admin, released, tmp_path, form):
    planned = released.plan()
    assert released.text("plan", "--format", form, "-o", tmp_path / "plan").status == 1
    applied = admin.apply("--plan", tmp_path / "plan")
    assert applied.status == 0, applied.stdout + applied.stderr
    assert {(change.check, change.state) for change in applied.changes} == {
        (change.check, "done") for change in planned.changes
    }


def test_what_it_added_is_pruned(lab, admin, released):
    assert released.apply().status == 0
    assert json.loads(content(lab, "cn01", "/var/lib/nodeproof/added.json"))
    pruned = admin.declare("files: {/etc/passwd: {}}", "cn01").apply("--prune")
    assert pruned.status == 0, pruned.stdout + pruned.stderr
    assert content(lab, "cn01", "/etc/site/new") is None
    assert "dport 700" not in lab.run("cn01", "nft list ruleset").stdout


def test_its_drain_is_lifted_once_the_check_passes(start_lab, tmp_path, installed):
    lab = start_lab(2, slurm=True)
    admin = Admin(tmp_path, lab.inventory).declare("{commands: {well: test ! -e /etc/ill}, critical: commands}", "cn01")
    lab.run("cn01", "touch /etc/ill")
    assert ReleasedAdmin(admin, installed).check("--drain").status == 1
    assert admin.check("--drain").status == 1
    assert slurm_node(lab).startswith("drained nodeproof")
    lab.run("cn01", "rm /etc/ill")
    assert admin.check("--drain").status == 0
    assert slurm_node(lab).startswith("idle")
