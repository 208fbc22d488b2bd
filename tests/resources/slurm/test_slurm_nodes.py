"""Whether Slurm can use a node, with `slurm: {}` alone. A real job, or the real controller, is the witness."""

import hashlib
import re

import pytest

from support import needs
from support.admin import Admin
from support.changes import slurm_node
from support.proofs import eventually, job_state, submit
from support.slurm import CONF, configure, everywhere, job_runs, restore, save, stop

NEW_KEY = "head -c 64 /dev/urandom >/etc/munge/munge.key"


@pytest.fixture(scope="module")
def cluster(start_module_lab):
    return save(start_module_lab(slurm=True))


@pytest.fixture
def lab(cluster):
    return restore(cluster)


@pytest.fixture
def admin(lab, tmp_path):
    return Admin(tmp_path, lab.inventory).declare("slurm: {}")


def wrong(outcome):
    return {(result.host, result.check): result.status for result in outcome.wrong}


def test_a_node_that_is_down_or_drained_is_out_of_service_with_the_reason_and_since_when(lab, admin):
    configure(lab, ("ReturnToService=2", "ReturnToService=1"))  # or slurmd's next registration ends the DOWN
    assert (admin.check().status, job_runs(lab)) == (0, True)
    for state, check, how in [("DRAIN", "slurm.drain", "drained"), ("DOWN", "slurm.state", "set down")]:
        lab.run("head", f"scontrol update NodeName=cn01 State={state} Reason='fan Speed=0'")
        since = lab.run("head", "sinfo -h -o %H").stdout.strip().replace("T", " ")
        checked = admin.check()
        assert (checked.status, wrong(checked)) == (1, {("cn01", check): "fail"})
        assert checked.result(check).message == f"out of service since {since}, {how} by root: fan Speed=0"
    lab.run("head", "scontrol update NodeName=cn01 State=RESUME")
    assert admin.check().status == 0  # though Slurm shows it as not responding for a moment


def test_a_drain_that_a_killed_apply_left_fails_the_night_but_not_an_apply(lab, admin):
    lab.run("head", "scontrol update NodeName=cn01 State=DRAIN Reason='nodeproof apply 20260101-000000-0000'")
    night = admin.run("nightly")
    assert (night.status, wrong(night)) == (1, {("cn01", "slurm.drain"): "fail"})
    assert "out of service: cn01" in admin.text("check").stdout
    lab.run("head", "scontrol update NodeName=cn01 State=DRAIN Reason=upgrading")
    applied = admin.apply()
    assert (applied.status, wrong(applied)) == (0, {("cn01", "slurm.drain"): "warn"})


def test_a_node_whose_partitions_are_closed_is_out_of_service(lab, admin):
    lab.run("head", "scontrol update PartitionName=gpu State=DOWN")
    try:
        assert admin.check().result("slurm.drain").message == "none of its partitions is up: gpu is DOWN"
    finally:
        lab.run("head", "scontrol update PartitionName=gpu State=UP")


def test_memory_that_the_node_lacks_is_found_before_slurm_finds_it(lab, admin):
    real = int(re.search(r"real memory += (\d+)", lab.run("cn01", "scontrol show slurmd").stdout)[1])
    honest = [("SlurmdParameters=config_overrides\n", ""), ("CPUs=40 RealMemory=192000", f"CPUs=1 RealMemory={real}")]
    configure(lab, *honest, ("DefMemPerCPU=4096", "DefMemPerCPU=100"), restart=True)
    assert (admin.check().result("slurm.hardware").status, job_runs(lab)) == ("pass", True)
    everywhere(lab, f"sed -i 's/CPUs=1 RealMemory={real}/CPUs=1 RealMemory={real + 1}/' {CONF}")
    early = admin.check()
    assert early.result("slurm.state").status == "pass"
    assert f"RealMemory={real + 1}, and it has {real} MB" in early.result("slurm.hardware").message
    lab.run("head", "service slurmctld restart")
    lab.run("cn01", "service slurmd restart")
    eventually(lambda: lab.run("head", "sinfo -h -o %t", check=False).stdout == "inval\n")
    state = admin.check().result("slurm.state")
    assert state.status == "fail"
    assert state.actual == "invalid"
    assert "Low RealMemory" in state.message


@pytest.mark.parametrize(
    "written",
    ["Type=a100", pytest.param("Type=H100", marks=pytest.mark.slow), pytest.param("", marks=pytest.mark.slow)],
)
def test_a_gres_type_that_slurm_would_refuse_is_found_first(lab, admin, written):
    if written == "Type=H100" and needs.RELEASE == "bookworm":
        pytest.skip("only seen on Slurm 24.11")
    lab.run("cn01", f"sed -i s/Type=h100/{written}/ /etc/slurm/gres.conf")
    assert wrong(admin.check()) == {("cn01", "slurm.gres"): "fail"}
    lab.run("head", "service slurmctld restart")
    lab.run("cn01", "service slurmd restart")
    eventually(lambda: lab.run("head", "sinfo -h -o %t", check=False).stdout == "inval\n")
    assert "gres/gpu" in admin.check().result("slurm.state").message


def test_another_key_is_named_before_and_after_munged_takes_it_up_and_is_never_stored(start_lab, tmp_path):
    lab = start_lab(slurm=True)  # its own, since the refused job stays COMPLETING for a minute
    admin = Admin(tmp_path, lab.inventory).declare("slurm: {}")
    lab.run("cn01", NEW_KEY)
    early = admin.check()
    assert wrong(early) == {("cn01", "slurm.auth"): "fail"}
    assert early.result("slurm.auth", "cn01").message.startswith("at the next boot")
    lab.run("cn01", "service munge restart")
    checked = admin.check()
    assert "/etc/munge/munge.key is not the key that head has" in checked.result("slurm.auth", "cn01").message
    assert checked.result("slurm.auth", "cn01").actual == "refused"
    assert admin.check("-l", "cn01").result("slurm.auth").status == "fail"
    assert not job_runs(lab)
    key = lab.run("head", "cat /etc/munge/munge.key").stdout
    for secret in (key, hashlib.sha256(key.encode()).hexdigest()):
        assert secret not in admin.everything_stored() + checked.stdout


@pytest.mark.parametrize(("path", "mode"), [("/var/lib/slurm/slurmd", 755), (CONF, 644)])
def test_a_file_that_jobs_need_is_closed_to_users(lab, admin, path, mode):
    lab.run("cn01", f"chmod 700 {path}")
    checked = admin.check()
    job = submit(lab, command="srun true")
    state = eventually(lambda: (now := job_state(lab, job)).startswith(("FAILED", "COMPLETED")) and now)
    lab.run("cn01", f"chmod {mode} {path}")
    assert (wrong(checked), state.split()[0]) == ({("cn01", "slurm.files"): "fail"}, "FAILED")


def test_a_controller_that_cannot_reach_munged_is_the_one_to_blame(lab, admin):
    lab.run("head", "chmod 700 /run/munge")
    checked = admin.check()
    lab.run("head", "chmod 755 /run/munge")
    assert [key for key, status in wrong(checked).items() if status == "fail"] == [("head", "slurm.auth")]


def test_a_stopped_munged(lab, admin):
    lab.run("cn01", "service munge stop")
    found = admin.check().result("slurm.auth", "cn01")
    assert (found.status, found.actual, found.fix) == ("fail", "no credential", "start munged; see its log")


@pytest.mark.parametrize("user", ["slurm", "alice"])
def test_another_uid(lab, admin, user):
    lab.run("cn01", rf"sed -i -E 's/^({user}:x):[0-9]+/\1:777/' /etc/passwd")
    checked = admin.check("--as-user", "alice")
    assert wrong(checked) == {("cn01", "slurm.uids"): "fail"}
    assert f"{user} has uid 777 here" in checked.result("slurm.uids", "cn01").message


@pytest.mark.slow
def test_a_slurmd_that_hangs_fails_while_the_controller_still_thinks_it_idle(lab, admin):
    lab.run("cn01", "pkill -STOP slurmd")
    assert slurm_node(lab).startswith("idle")
    found = admin.check().result("slurm.slurmd")
    assert (found.status, found.actual) == ("fail", "does not answer")


@pytest.mark.slow
def test_a_dead_controller_is_the_one_failure(lab, admin):
    stop(lab, "head", "slurmctld")
    assert [key for key, status in wrong(admin.check()).items() if status == "fail"] == [("head", "slurm.slurmctld")]


@pytest.mark.slow
@pytest.mark.skipif(needs.RELEASE == "bookworm", reason="auth/slurm came with Slurm 23.11")
def test_slurms_own_authentication(start_lab, tmp_path):
    lab = start_lab(slurm=True)
    everywhere(lab, "install -o slurm -m 600 /etc/munge/munge.key /etc/slurm/slurm.key; service munge stop")
    lab.run("head", "install -d -o slurm /run/slurmctld")
    configure(lab, ("MpiDefault=none", "MpiDefault=none\nAuthType=auth/slurm\nCredType=cred/slurm"), restart=True)
    admin = Admin(tmp_path, lab.inventory).declare("slurm: {}")
    assert (admin.check().wrong, job_runs(lab)) == ([], True)
    lab.run("cn01", "head -c 64 /dev/urandom >/etc/slurm/slurm.key; service slurmd restart")
    eventually(lambda: lab.run("cn01", "scontrol show slurmd", check=False).returncode == 0)
    assert "/etc/slurm/slurm.key is not the key" in admin.check().result("slurm.auth", "cn01").message
    assert not job_runs(lab)


def test_installed_versions_against_the_controllers(lab, admin):
    """One lab has one Slurm, so the other versions are only printed."""
    for version, said in [("27.11.0", "before the nodes"), ("19.05.8", "upgrade Slurm on this node")]:
        wrapper = f'#!/bin/sh\n[ "$1" != --version ] || exec echo slurm {version}\nexec /usr/bin/scontrol "$@"\n'
        lab.run("cn01", "install /dev/stdin /usr/local/bin/scontrol", stdin=wrapper)
        checked = admin.check()
        lab.run("cn01", "rm /usr/local/bin/scontrol")
        assert wrong(checked) == {("cn01", "slurm.version"): "fail"}
        assert said in checked.result("slurm.version", "cn01").fix


def test_slurms_own_reason_is_given_for_a_node_that_ssh_cannot_reach(lab, admin):
    lab.run("head", "scontrol update NodeName=cn01 State=DOWN Reason='power supply'")
    lab.run("cn01", "nft insert rule inet filter input tcp dport 22 reject with tcp reset")
    checked = admin.check()
    lab.run("cn01", "nft -f /etc/nftables.conf")
    assert wrong(checked) == {("cn01", "connection"): "unknown", ("cn01", "slurm.state"): "fail"}


def test_daemons_under_the_names_of_their_files_are_found_and_their_node_is_drained(start_lab, tmp_path):
    lab = start_lab(slurm=True)
    admin = Admin(tmp_path, lab.inventory).declare("limits: {memlock: 64}\ncritical: [limits.memlock]", "cn01")
    stop(lab, "cn01", "slurmd")
    lab.run("cn01", "ulimit -l 32; slurmd </dev/null >/dev/null 2>&1")
    eventually(lambda: job_runs(lab))
    lab.run("head", "scontrol reconfigure")
    name = "slurmd" if needs.RELEASE == "bookworm" else "slurmd-wlm"
    eventually(lambda: lab.run("cn01", f"pgrep -x {name}", check=False).stdout)
    eventually(lambda: job_runs(lab))
    assert lab.run("head", "cd /tmp && runuser -u alice -- srun sh -c 'ulimit -l'").stdout == "32\n"
    assert admin.check("--drain").result("limits.memlock").status == "fail"
    assert slurm_node(lab).startswith("drained nodeproof check limits.memlock")


def test_slurm_outside_the_path_is_found_unless_a_user_could_change_it(start_lab, tmp_path):
    lab = start_lab(slurm=True)
    everywhere(
        lab, "mkdir -p /opt/slurm/bin && cd /usr/bin && mv scontrol sinfo squeue sbatch srun scancel /opt/slurm/bin"
    )
    admin = Admin(tmp_path, lab.inventory).declare("slurm: {sharing: shared}")
    assert (admin.check().wrong, admin.run("live job --as-user alice").status) == ([], 0)
    lab.run("head", "chown alice /opt/slurm/bin")
    assert "scontrol is not installed" in admin.check().result("slurm.sharing").message
