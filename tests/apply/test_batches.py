"""The order of a rollout, and what stops it."""

import contextlib
import json
import subprocess

import pytest

from support.admin import Admin
from support.changes import await_words, batches, content, in_background, notes, report, states
from support.proofs import eventually

NODES = [f"cn0{number}" for number in range(1, 9)]
MOTD = "files: {/etc/motd: {content: new}}\n"
# Passes until the change is made on a node that has been marked.
TRIPWIRE = "commands: {sound: 'test ! -e /tmp/fragile || test $(cat /etc/motd) != new'}\n"


@pytest.fixture(scope="module")
def fleet(start_module_lab):
    return start_module_lab(compute_nodes=len(NODES))


@pytest.fixture
def lab(fleet):
    for node in NODES:
        fleet.run(node, "printf old >/etc/motd; rm -rf /tmp/* /var/lib/nodeproof")
    return fleet


def changed(lab):
    return [node for node in NODES if content(lab, node, "/etc/motd") == "new"]


def test_by_default_one_canary_then_quarters(lab, admin):
    assert batches(admin.declare(MOTD, "compute").fix()) == ["cn01", "cn[02-03]", "cn[04-05]", "cn[06-07]", "cn08"]
    assert changed(lab) == NODES


def test_serial_takes_counts_and_shares_and_the_last_repeats(admin):
    assert batches(admin.declare(MOTD, "compute", serial=["25%", 3]).apply()) == ["cn[01-02]", "cn[03-05]", "cn[06-08]"]


def test_a_canary_that_breaks_a_check_is_rolled_back_and_no_other_is_touched(lab, admin):
    lab.run("cn01", "touch /tmp/fragile")
    applied = admin.declare(MOTD + TRIPWIRE, "compute", max_fail_percentage=100).apply()
    assert (applied.status, changed(lab)) == (1, [])
    assert notes(applied) == [("cn01", "rolled back"), ("cn01", "stopped")]
    assert states(applied) == dict.fromkeys(NODES, "skipped") | {"cn01": "undone"}


def test_a_canary_that_can_no_longer_be_judged_is_rolled_back(lab, admin):
    role = MOTD + "commands: {sound: 'test $(cat /etc/motd) = old || kill -9 $$'}"
    applied = admin.declare(role, "compute").apply()
    assert (notes(applied)[0], changed(lab)) == (("cn01", "rolled back"), [])


def test_a_failed_command_takes_the_earlier_changes_back_and_says_what_it_cannot(lab, admin):
    role = MOTD + "commands: {a: {check: test -e /tmp/a, fix: touch /tmp/a}, b: {check: 'false', fix: exit 7}}"
    applied = admin.declare(role, "compute").apply()
    assert [change.state for change in applied.changes if change.host == "cn01"] == ["undone", "done", "failed"]
    assert (notes(applied)[0], changed(lab)) == (("cn01", "rolled back, except what has no undo"), [])


def test_a_fix_that_does_not_help_is_not_run_on_the_whole_fleet(admin):
    applied = admin.declare("commands: {a: {check: 'false', fix: 'true'}}", "compute").apply()
    assert (batches(applied), notes(applied)) == (["cn01"], [("cn01", "not fixed"), ("cn01", "stopped")])


def test_an_edit_saved_during_the_apply_stays_and_the_rest_is_taken_back(lab, admin):
    role = "files: {/etc/motd: {content: new}, /tmp/b: {content: new, validate: \"sh -c 'echo mine >/tmp/b' %s\"}}"
    applied = admin.declare(role, "compute").apply()
    assert notes(applied)[0] == ("cn01", "rolled back")
    assert (changed(lab), content(lab, "cn01", "/tmp/b")) == ([], "mine\n")


@pytest.mark.parametrize(
    ("play", "left_new"),
    [
        ({"serial": [1, 4]}, "1245"),
        ({"serial": [1, 4], "max_fail_percentage": 24}, "1245"),
        ({"serial": [1, 4], "max_fail_percentage": 25}, "1245678"),
        ({"serial": 4, "max_fail_percentage": 25}, "1245678"),
    ],
)
def test_max_fail_percentage_is_of_a_batch(lab, admin, play, left_new):
    lab.run("cn03", "touch /tmp/fragile")
    applied = admin.declare(MOTD + TRIPWIRE, "compute", **play).apply()
    assert (applied.status, changed(lab)) == (1, [f"cn0{number}" for number in left_new])
    assert ("cn03", "rolled back") in notes(applied)


def test_failed_nodes_are_rolled_back_side_by_side(lab, admin):
    # Each undo ends well only once it has heard the other's.
    meet = "import socket as s; a = s.socket(2, 2); a.bind(('', 5005)); a.settimeout(1)\n"
    meet += "for _ in range(40):\n a.sendto(b'x', (other, 5005))\n try: a.recv(1)\n except OSError: continue\n"
    meet += " a.sendto(b'x', (other, 5005)); break\nelse: exit(1)\n"
    for node, other in (("cn01", "cn02"), ("cn02", "cn01")):
        lab.run(node, "cat >/tmp/meet", f"other = '{other}'\n{meet}")
    role = "commands: {a: {check: test -e /tmp/a, fix: touch /tmp/a, undo: python3 /tmp/meet && rm /tmp/a},"
    applied = admin.declare(role + " sound: test ! -e /tmp/a}", "cn0[1-2]", serial=2).apply()
    assert notes(applied) == [("cn01", "rolled back"), ("cn02", "rolled back"), ("cn01", "stopped")]


def test_a_waived_failure_does_not_fail_the_canary(lab, admin):
    admin.write("waivers.yml", "- {check: commands.known, hosts: compute, reason: known, expires: 2099-01-31}")
    applied = admin.declare(MOTD + "commands: {known: 'false'}", "cn0[1-2]").apply()
    assert (applied.status, changed(lab)) == (0, ["cn01", "cn02"])


def test_a_waiver_does_not_excuse_what_the_change_breaks(lab, admin):
    lab.run("cn01", "touch /tmp/fragile")
    admin.write("waivers.yml", "- {check: commands.sound, hosts: compute, reason: known, expires: 2099-01-31}")
    assert notes(admin.declare(MOTD + TRIPWIRE, "cn01").apply())[0] == ("cn01", "rolled back")


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_saved_plan_changes_only_what_it_showed(lab, admin, tmp_path, form):
    saved = tmp_path / "plan"
    admin.declare(MOTD + "sysctl: {net.ipv4.tcp_retries2: 9}", "cn0[1-3]")
    assert admin.text("plan", "--format", form, "-o", saved, "--only", "files").status == 1
    assert "+new" in saved.read_text()
    lab.run("cn02", "printf mine >/etc/motd")
    colleague = Admin(tmp_path / "other", lab.inventory).declare(MOTD + "sysctl: {net.ipv4.tcp_retries2: 9}", "compute")
    applied = colleague.apply("--plan", saved)
    assert (applied.status, states(applied)) == (1, {"cn01": "done", "cn02": "moved", "cn03": "done"})
    assert (changed(lab), content(lab, "cn02", "/etc/motd")) == (["cn01", "cn03"], "mine")
    assert content(lab, "cn01", "/proc/sys/net/ipv4/tcp_retries2") != "9\n"


def test_a_saved_plan_does_not_cover_a_role_that_was_edited_since(lab, admin, tmp_path):
    admin.declare(MOTD, "cn01").text("plan", "-o", tmp_path / "plan")
    applied = admin.declare("files: {/etc/motd: {content: new, mode: 666}}", "cn01").apply("--plan", tmp_path / "plan")
    assert (states(applied), changed(lab)) == ({"cn01": "moved"}, [])


@pytest.mark.parametrize("text", ["", "CHANGE cn01", "{", '{"plan": []}', '{"plan": {"format": 1, "nodes": [3]}}'])
def test_what_is_no_plan_is_refused(lab, admin, text):
    admin.declare(MOTD, "cn01").write("plan", text)
    refused = admin.apply("--plan", admin.site / "plan")
    assert refused.status == 2
    assert "is not a whole plan" in refused.stderr


def test_a_node_that_moves_while_the_prompt_waits_is_not_overwritten(lab, admin):
    with in_background(admin.declare(MOTD, "cn0[1-2]"), "apply --format json") as asking:
        await_words(asking, "[y/N]")
        lab.run("cn01", "printf mine >/etc/motd")
        report = json.loads(asking.communicate("y\n")[0])
    assert [change["state"] for change in report["changes"]] == ["moved", "done"]
    assert content(lab, "cn01", "/etc/motd") == "mine"


def test_two_applies_do_not_interleave(lab, admin):
    fix = "echo ran >>/tmp/ran; until [ -e /tmp/go ]; do sleep 0.1; done"
    admin.declare(f"commands: {{a: {{check: test -e /tmp/go, fix: '{fix}'}}}}", "cn01")
    with in_background(admin, "apply") as late, contextlib.ExitStack() as stack:
        await_words(late, "[y/N]")
        first = stack.enter_context(in_background(admin, "apply --yes"))
        eventually(lambda: content(lab, "cn01", "/tmp/ran"))
        refused = admin.apply()
        assert refused.status == 2
        assert "another apply is changing" in refused.json["refusals"][0]
        lab.run("cn01", "touch /tmp/go")
        assert first.wait() == 0
        assert "has changed this node since it was read" in late.communicate("y\n")[0]
    assert (late.returncode, content(lab, "cn01", "/tmp/ran")) == (2, "ran\n")


def test_who_when_and_the_commit_are_recorded_at_both_ends(lab, admin, monkeypatch):
    admin.declare(MOTD, "cn01")
    git = ["git", "-C", admin.site, "-c", "user.name=x", "-c", "user.email=x@example.org"]
    for words in (["init"], ["add", "."], ["commit", "-m", "x"], ["rev-parse", "HEAD"]):
        commit = subprocess.run([*git, *words], check=True, capture_output=True, text=True).stdout.strip()
    monkeypatch.setenv("SUDO_USER", "alice")
    run = admin.apply().json["run"]
    saved = report(admin, run).json
    assert (saved["who"].partition("@")[0], saved["commit"]) == ("alice", commit)
    assert saved["started"].replace("-", "").replace(":", "").startswith(run[:15].replace("-", "T"))
    assert "+new" in saved["changes"][0]["diff"]
    entry = json.loads(content(lab, "cn01", f"/var/lib/nodeproof/journal/{run}/0001.json"))
    assert entry["who"] == saved["who"]
    assert entry["commit"] == commit
    assert "+new" in entry["change"]["diff"]
    assert admin.declare("files: {/etc/motd: {content: x}}", "cn01").apply().json["commit"] == f"{commit}-dirty"
