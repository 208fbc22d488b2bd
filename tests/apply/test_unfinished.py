"""What one apply leaves undone, the next run finishes or says."""

import pytest

from nodeproof.api import Site
from support.admin import Admin
from support.changes import batches, content, notes

MOTD = "files: {/etc/motd: {content: new}}\n"
SHUT = "nft insert rule inet filter input tcp dport != 22 tcp flags == syn reject"


@pytest.fixture(scope="module")
def fleet(start_module_lab):
    return start_module_lab(compute_nodes=2)


@pytest.fixture
def lab(fleet):
    for node in ("cn01", "cn02"):
        fleet.run(node, "printf old | tee /etc/motd /etc/issue; rm -rf /var/lib/nodeproof; nft -f /etc/nftables.conf")
    return fleet


def interrupted(admin, lab, remark):
    def say(said):
        if said.startswith(remark):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Site(admin.site, inventory=lab.inventory, say=say).apply(confirm=lambda plan: True)


def test_the_rollback_of_an_apply_that_finished_another_says_who_keeps_the_change(lab, admin, tmp_path):
    interrupted(admin.declare(MOTD, "compute"), lab, "Changing cn02")
    colleague = Admin(tmp_path / "other", lab.inventory).declare(MOTD, "compute")
    assert batches(colleague.apply()) == ["cn02"]
    undone = colleague.run("rollback --yes")
    kept = undone.result("rollback.unfinished")
    assert (undone.status, kept.host, kept.actual) == (1, "cn01", "keeps files./etc/motd")
    assert colleague.run(kept.fix.removeprefix("nodeproof "), "--yes").status == 0
    assert [content(lab, node, "/etc/motd") for node in ("cn01", "cn02")] == ["old", "old"]


def test_the_rollback_of_a_later_repair_does_not_bring_up_a_finished_apply(lab, admin):
    admin.declare(MOTD, "compute").apply()
    assert content(lab, "cn01", "/var/lib/nodeproof/unfinished.json") is None
    lab.run("cn02", "printf old >/etc/motd")
    admin.apply()
    assert admin.run("rollback --yes").status == 0


def test_a_change_whose_test_never_ran_is_tested_before_any_other_node_is_changed(lab, admin):
    interrupted(admin.declare(MOTD, "compute", verify=["collective"]), lab, "Verifying cn01")
    lab.run("cn01", SHUT)
    stopped = admin.apply()
    assert (stopped.status, batches(stopped), notes(stopped)[-1]) == (1, [], ("cn01", "stopped"))
    lab.run("cn01", "nft -f /etc/nftables.conf")
    finished = admin.apply()
    assert finished.status == 0
    assert "Verifying cn01" in finished.stderr
    assert batches(finished) == ["cn02"]
    assert "Verifying" not in admin.apply().stderr


@pytest.mark.parametrize("damage", ["", '{"format": 1}', "[]"])
def test_a_damaged_journal_entry_costs_only_its_own_change(lab, admin, damage):
    older = admin.declare("files: {/etc/older: {content: x}}", "cn01").apply().json["run"]
    run = admin.declare("files: {/etc/issue: {content: new}, /etc/motd: {content: new}}", "cn01").apply().json["run"]
    lab.run("cn01", f"rm /etc/older; cd /var/lib/nodeproof/journal; tee {older}/0001.json {run}/0001.json", damage)
    undone = admin.run("rollback --yes")
    assert undone.status == 3
    assert f"{run}/0001.json" in undone.result("rollback.journal").message
    assert (content(lab, "cn01", "/etc/issue"), content(lab, "cn01", "/etc/motd")) == ("new", "old")


def test_a_failed_apply_leads_with_the_error_and_how_the_nodes_are_left(admin):
    role = MOTD + "commands: {a: {check: test -e /nowhere, fix: 'true'}, b: {check: 'false', fix: echo no >&2; exit 7}}"
    lines = admin.declare(role, "compute").text("apply --yes").stdout.partition("\n\n")[0].splitlines()
    assert [" ".join(line.split()) for line in lines[:-1]] == [
        "THE APPLY FAILED",
        "error cn01: commands.b: sh -ec echo no >&2; exit 7 exited with 7: no",
        "undone cn01: files./etc/motd",
        "still changed cn01: commands.a",
        "not known cn01: commands.b",
        "not made cn02: files./etc/motd, commands.a, commands.b",
        "next correct the cause, then run `nodeproof apply` again",
    ]
    assert "`nodeproof rollback 20" in lines[-1]
