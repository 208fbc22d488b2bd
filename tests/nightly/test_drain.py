"""`check --drain` against a real slurmctld."""

import json
import subprocess
import sys

import pytest

from support.admin import Admin
from support.changes import content
from support.gpus import Gpus
from support.proofs import eventually
from support.slurm import configure, running_job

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
        assert drained(slurm_lab)["cn01"].startswith("nodeproof check files./etc/health fails: other content (playbook")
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


def test_another_critical_check_that_is_unknown_keeps_a_fixed_node_drained(slurm_lab, admin):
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
    assert night.result("live", "cn03").status == "skip"
    assert "1 rank on 1 node (tcp)" in night.stderr
    assert "no other node" in night.result("live", "cn03").message


def test_the_night_asks_slurm_where_it_is_told_to(admin):
    refused = admin.declare("slurm: {sharing: shared}", "compute").text("nightly", "--submit-from", "cn09")
    assert refused.status == 2
    assert "no play has a host called 'cn09'" in refused.stderr


COUNTING_WORKERS = """
import os, sys
from nodeproof.cli import main
from nodeproof.runtime import parallel
from nodeproof.transport import connector

os.sched_getaffinity = lambda pid: {0, 1}
connector.NODES_PER_WORKER, from_workers = 1, parallel.from_workers
parallel.from_workers = lambda produce, count: print(count, "workers", file=sys.stderr) or from_workers(produce, count)
main()
"""


def test_asking_slurm_first_does_not_keep_the_night_in_one_process(admin):
    admin.declare("slurm: {}")
    command = [sys.executable, "-c", COUNTING_WORKERS, "nightly", *admin.options]
    night = subprocess.run(command, capture_output=True, text=True)
    assert night.returncode == 0, night.stdout + night.stderr
    assert "2 workers" in night.stderr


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


def commands(admin, **checks):
    return admin.declare(json.dumps({"commands": checks, "critical": ["commands.*"]}), "cn01").check("--drain")


def test_only_a_pass_of_every_check_behind_a_drain_lifts_it(slurm_lab, admin):
    commands(admin, a="false", b="true")
    assert "commands.a was not checked again" in commands(admin, b="true").result("drain").message
    commands(admin, a="true", b="false")
    assert commands(admin, a="true").result("drain").message.startswith("it stays drained")
    assert list(drained(slurm_lab)) == ["cn01"]
    commands(admin, a="true", b="true")
    assert drained(slurm_lab) == {}


def test_neither_a_waiver_nor_warn_only_lifts_a_drain(slurm_lab, admin):
    commands(admin, a="false")
    admin.declare("{commands: {a: 'false'}, critical: [commands.*], warn_only: [commands.a]}", "cn01").check("--drain")
    admin.write("waivers.yml", "- {check: commands.a, hosts: cn01, reason: cable on order, expires: 2099-01-31}")
    assert "a waiver lifts no drain" in commands(admin, a="false").result("drain").message
    assert list(drained(slurm_lab)) == ["cn01"]


def test_another_checkout_of_the_site_lifts_its_drain_and_another_site_does_not(slurm_lab, tmp_path, admin):
    admin.write("nodeproof.yml", "name: our site, (a)")
    commands(admin, a="false")
    for name, left in (("theirs", ["cn01"]), ("our site, (a)", [])):
        other = Admin(tmp_path / name, slurm_lab.inventory)
        other.write("nodeproof.yml", f"name: {name}")
        commands(other, a="true")
        assert list(drained(slurm_lab)) == left


def test_a_drain_that_names_no_owner_is_lifted_by_the_check_that_it_names(slurm_lab, admin):
    slurm_lab.run("head", "scontrol update nodename=cn01 state=drain reason='nodeproof check commands.a fails: no'")
    commands(admin, b="true")
    assert list(drained(slurm_lab)) == ["cn01"]
    commands(admin, a="true")
    assert drained(slurm_lab) == {}


def test_a_role_can_have_a_lasting_unknown_drain_the_node(slurm_lab, admin):
    role = "{commands: {a: 'test -e /etc/health || kill -9 $$'}, critical: [commands.*], drain_on_unknown: %s}"
    slurm_lab.run("cn01", "rm /etc/health")
    for lasting, left in (("0.001s", []), ("1h", []), ("0.001s", ["cn01"])):
        admin.declare(role % lasting, "cn01").check("--drain")
        assert list(drained(slurm_lab)) == left
    assert drained(slurm_lab)["cn01"].startswith("nodeproof check commands.a is unknown")
    slurm_lab.run("cn01", "touch /etc/health")
    admin.check("--drain")
    slurm_lab.run("cn01", "rm /etc/health")
    admin.check("--drain")
    assert drained(slurm_lab) == {}


@pytest.mark.slow
def test_a_reboot_that_an_admin_has_asked_for_outlives_our_drain(start_lab, tmp_path):
    lab = start_lab(slurm=True)
    lab.run("cn01", "install /dev/stdin /usr/local/bin/as-if", "#!/bin/sh\n: >/tmp/rebooted\n")
    configure(lab, ("MpiDefault=none", "MpiDefault=none\nRebootProgram=/usr/local/bin/as-if"), restart=True)
    admin, job = Admin(tmp_path, lab.inventory), running_job(lab)
    commands(admin, a="false")
    lab.run("head", "scontrol reboot cn01")
    assert commands(admin, a="true").json["drains"]["resumed"] == ["cn01"]
    assert "REBOOT_REQUESTED" in lab.run("head", "scontrol show node cn01").stdout
    lab.run("head", f"scancel {job}")
    eventually(lambda: content(lab, "cn01", "/tmp/rebooted") is not None, seconds=120)
