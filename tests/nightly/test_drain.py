"""`check --drain` against a real slurmctld."""

import json

import pytest

from support.admin import Admin
from support.gpus import Gpus

ROLE = "{files: {/etc/health: {content: ok}, /etc/minor: {content: ok}}, critical: [files./etc/health, gpu.*]}"


@pytest.fixture(scope="module")
def slurm_lab(start_module_lab):
    return start_module_lab(3, slurm=True)


@pytest.fixture
def admin(slurm_lab, tmp_path):
    for node in ("cn01", "cn02", "cn03"):
        slurm_lab.run(node, "rm -rf /etc/health; printf ok > /etc/health")
        slurm_lab.run("head", f"scontrol update nodename={node} state=resume", check=False)
    admin = Admin(tmp_path, slurm_lab.inventory).declare(ROLE, "compute")
    admin.write("nodeproof.yml", "max_drained: 2")
    return admin


def drained(lab):
    return dict(line.split(" ", 1) for line in lab.run("head", "sinfo -h -N -t drain -o '%N %E'").stdout.splitlines())


def test_a_node_is_drained_with_the_reason_and_resumed_once_a_day(slurm_lab, admin):
    slurm_lab.run("cn01", "echo bad > /etc/health")
    admin.check()
    assert drained(slurm_lab) == {}
    for resumed in (True, False):
        slurm_lab.run("cn01", "echo bad > /etc/health")
        admin.check("--drain")
        assert drained(slurm_lab) == {"cn01": "nodeproof check files./etc/health fails: other content"}
        slurm_lab.run("cn01", "printf ok > /etc/health")
        admin.check("--drain", "--only", "files./etc/minor")
        assert "cn01" in drained(slurm_lab)
        last = admin.check("--drain")
        assert ("cn01" not in drained(slurm_lab)) == resumed
    assert "once today already" in last.result("drain").message


def test_unknown_neither_drains_nor_resumes(slurm_lab, admin):
    slurm_lab.run("cn01", "echo bad > /etc/health")
    admin.check("--drain")
    for node in ("cn01", "cn02"):
        slurm_lab.run(node, "rm /etc/health; mkdir /etc/health")
    assert admin.check("--drain").result("files./etc/health", "cn02").status == "unknown"
    assert list(drained(slurm_lab)) == ["cn01"]


def test_another_critical_check_that_is_unknown_keeps_a_mended_node_drained(slurm_lab, admin):
    admin.declare("{files: {/etc/health: {content: ok}, /etc/ssh: {content: ok}}, critical: [files.*]}", "cn01")
    slurm_lab.run("cn01", "echo bad > /etc/health")
    admin.check("--drain")
    slurm_lab.run("cn01", "printf ok > /etc/health")
    assert admin.check("--drain").result("drain").message == "it stays drained: files./etc/ssh is unknown"
    assert list(drained(slurm_lab)) == ["cn01"]


def test_a_persons_drain_is_theirs(slurm_lab, admin):
    slurm_lab.run("head", "scontrol update nodename=cn01,cn02 state=drain reason=mine")
    slurm_lab.run("cn01", "echo bad > /etc/health")
    admin.check("--drain")
    assert drained(slurm_lab) == {"cn01": "mine", "cn02": "mine"}


def test_no_more_than_the_cap_is_drained(slurm_lab, admin):
    for node in ("cn01", "cn02", "cn03"):
        slurm_lab.run(node, "echo bad > /etc/health")
    for _ in range(2):
        assert admin.check("--drain").result("drain").host == "cn03"
        assert list(drained(slurm_lab)) == ["cn01", "cn02"]


def test_a_hardware_drain_waits_for_a_person(slurm_lab, admin):
    admin.declare("{gpu: {count: 3}, critical: [gpu.*]}", "cn01").check("--drain")
    assert drained(slurm_lab)["cn01"].startswith("nodeproof check hardware: gpu.bus fails")
    assert admin.declare("{gpu: {count: 2}, critical: [gpu.*]}", "cn01").check("--drain").status == 0
    assert "cn01" in drained(slurm_lab)


def test_a_critical_check_that_does_not_apply_keeps_no_node_drained(slurm_lab, admin):
    admin.declare("{files: {/etc/health: {content: ok}}, gpu: {count: 2}, critical: [files.*, gpu.*]}", "cn01")
    slurm_lab.run("cn01", "echo bad > /etc/health")
    assert admin.check("--drain").result("gpu.fabric").status == "skip"
    assert list(drained(slurm_lab)) == ["cn01"]
    slurm_lab.run("cn01", "printf ok > /etc/health")
    admin.check("--drain")
    assert drained(slurm_lab) == {}


def test_the_run_that_drains_or_resumes_reports_the_node_as_it_leaves_it(slurm_lab, admin):
    admin.declare("{slurm: {}, files: {/etc/health: {content: ok}}, critical: [files.*, slurm.*]}", "head,cn01")
    slurm_lab.run("head", "printf ok > /etc/health")
    slurm_lab.run("cn01", "echo bad > /etc/health")
    assert admin.check("--drain").result("slurm.drain", "cn01").status == "fail"
    slurm_lab.run("cn01", "printf ok > /etc/health")
    assert (admin.check("--drain").result("slurm.drain", "cn01").status, drained(slurm_lab)) == ("pass", {})


def test_a_driver_that_is_lost_only_at_the_next_boot_drains_only_if_it_is_named(slurm_lab, admin):
    gpus = Gpus(slurm_lab)
    gpus.install_kernel("99.1.0-10-amd64")
    gpus.boot_menu("99.1.0-10-amd64")
    try:
        checked = admin.declare("{gpu: {count: 2}, critical: [gpu.*]}", "cn01").check("--drain")
        assert (checked.result("gpu.next_boot").status, drained(slurm_lab)) == ("fail", {})
        admin.declare("{gpu: {count: 2}, critical: [gpu.next_boot]}", "cn01").check("--drain")
        assert list(drained(slurm_lab)) == ["cn01"]
    finally:
        gpus.run("rm -r /boot/grub /boot/*99.1.0-10* /lib/modules/99.1.0-10-amd64")


def test_a_playbook_that_does_not_look_at_the_cause_resumes_nothing(slurm_lab, admin):
    slurm_lab.run("cn01", "echo bad > /etc/health")
    admin.check("--drain")
    other = admin.declare("{network: {hostname: routable}, critical: [network.*]}", "cn01").check("--drain")
    assert "files./etc/health was not checked again" in other.result("drain").message
    assert list(drained(slurm_lab)) == ["cn01"]


def test_the_only_idle_node_does_not_pass_a_collective_with_itself(slurm_lab, admin):
    admin.declare("slurm: {sharing: shared}", "compute", verify=["collective"])
    slurm_lab.run("head", "scontrol update nodename=cn01,cn02 state=drain reason=mine")
    night = admin.run("nightly")
    assert (night.result("live", "cn03").status, "1 rank on 1 node (tcp)" in night.stderr) == ("skip", True)
    assert "no other node" in night.result("live", "cn03").message


def test_the_night_asks_slurm_where_it_is_told_to(admin):
    refused = admin.declare("slurm: {sharing: shared}", "compute").text("nightly", "--submit-from", "cn09")
    assert (refused.status, "no play has a host called 'cn09'" in refused.stderr) == (2, True)


def test_the_night_tells_of_a_drain_by_day(slurm_lab, admin, mailbox):
    admin.write("nodeproof.yml", json.dumps({"notify": {"mail": mailbox.setting}}))
    admin.run("nightly")
    mailbox.letters.clear()
    slurm_lab.run("cn01", "echo bad > /etc/health")
    admin.check("--drain")
    slurm_lab.run("cn01", "printf ok > /etc/health")
    for _ in range(2):
        admin.run("nightly")
    (letter,) = mailbox.letters
    assert "cn01  files./etc/health fails" in letter.get_content().partition("Drained:")[2]
