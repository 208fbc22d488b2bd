"""`live job`, on a real Slurm with stand-in GPUs."""

import re

import pytest

from nodeproof import api
from support.admin import Admin
from support.changes import await_words, content, in_background, notes, slurm_node
from support.proofs import eventually
from support.slurm import configure, everywhere, restore, running_job, save

ROLE = """
slurm: {}
gpu: {count: 2}
limits: {memlock: 64}
live_job: {user: alice, scratch: [/scratch/%u]}
"""
HOOKS = "MpiDefault=none\nProlog=/etc/slurm/prolog\nEpilog=/etc/slurm/epilog\nTaskProlog=/etc/slurm/task"
DISRUPTIVE = (
    "commands: {a: {check: test -e /tmp/a, fix: 'touch /tmp/a; %s', undo: 'rm /tmp/a; %s', disruption: restart}}"
)
HEALTHY = """
mkdir -p /scratch/alice; chown alice /scratch/alice /home/alice; rm -rf /tmp/a /tmp/go /tmp/hooks /var/lib/nodeproof
for hook in prolog epilog task; do echo "echo $hook >>/tmp/hooks" >/tmp/$hook; done
install -m 666 /dev/null /tmp/hooks
"""


@pytest.fixture(scope="module")
def cluster(start_module_lab):
    lab = start_module_lab(2, slurm=True)
    for hook in ("prolog", "epilog", "task"):
        everywhere(lab, f"install /dev/stdin /etc/slurm/{hook}", f"#!/bin/sh\nPATH=/usr/bin\n. /tmp/{hook}\n")
    configure(lab, ("MpiDefault=none", HOOKS))
    return save(lab)


@pytest.fixture
def lab(cluster):
    everywhere(cluster, HEALTHY)
    return restore(cluster)


@pytest.fixture
def admin(lab, tmp_path):
    admin = Admin(tmp_path, lab.inventory).declare(ROLE, "compute")
    admin.write("roles/head.yml", "slurm: {}")
    return with_plays(admin)


def with_plays(admin, more=""):
    admin.write("playbooks/site.yml", f"[{{hosts: head, roles: [head]}}, {{hosts: compute, roles: [tested]{more}}}]")
    return admin


def endings(outcome):
    return {result.host: (result.status, result.actual) for result in outcome.results if result.check == "live.job"}


def jobs(lab, fields="%u %N %T", states="all"):
    return lab.run("head", f"squeue -h -t {states} -n nodeproof-job -S i -o '{fields}'").stdout.splitlines()


def test_a_job_of_the_users_runs_on_each_idle_node_through_prolog_and_epilog_and_leaves_nothing(lab, admin):
    tested = admin.run("live job")
    assert (tested.status, endings(tested)) == (
        0,
        dict.fromkeys(["cn01", "cn02"], ("pass", "ran as alice with 2 GPUs")),
    )
    assert jobs(lab)[-3:] == ["alice cn01 COMPLETED", "alice cn02 COMPLETED", "alice cn[01-02] COMPLETED"]
    assert jobs(lab, "%i")[-3:-1] == [job["id"] for job in tested.json["jobs"]]
    assert content(lab, "cn01", "/tmp/hooks").split()[:4] == ["prolog", "task", "task", "epilog"]
    assert lab.run("cn01", "find /home/alice /scratch -name '.nodeproof*'").stdout == ""


@pytest.mark.parametrize(
    ("stage", "fault", "said"),
    [
        ("prolog", "echo 'exit 1' >/tmp/prolog", "Prolog error"),
        ("epilog", "echo 'exit 1' >/tmp/epilog", "Epilog error"),
        ("launch", "echo 'exit 1' >/tmp/task", "before its script reported"),
        ("step", "echo '[ -z \"$SLURM_STEP_ID\" ] || exit 1' >/tmp/task", "TaskProlog"),
        ("gpus", "echo 'echo export CUDA_VISIBLE_DEVICES=0' >/tmp/task", "CUDA sees 1 of the job's 2 GPUs"),
        ("home", "chown root /home/alice", "cannot write to /home/alice: Permission denied"),
        ("scratch", "rmdir /scratch/alice", "cannot write to /scratch/alice: No such file"),
    ],
    ids=lambda value: value if value.isalpha() else "",
)
def test_a_failure_names_its_stage(lab, admin, stage, fault, said):
    lab.run("cn01", fault)
    tested = admin.run("live job")
    assert endings(tested) == {
        "cn01": ("fail", f"fails at stage {stage}"),
        "cn02": ("pass", "ran as alice with 2 GPUs"),
    }
    assert said in tested.result("live.job", "cn01").message
    assert (tested.status, tested.json["blamed"]["nodes"]) == (1, ["cn01"])


def test_a_failure_is_followed_by_the_checks_that_explain_it(lab, admin):
    lab.run("cn01", "prlimit --pid $(pidof -s slurmd) --memlock=32768")
    tested = admin.run("live job")
    lab.run("cn01", "service slurmd restart")
    message = tested.result("live.job", "cn01").message
    assert message.startswith("memlock is 32 in the job, and the role promises 64; likely because")
    assert tested.result("limits.memlock", "cn01").status == "fail"


def test_a_job_gets_the_limits_of_its_users_login(lab, admin):
    lab.run("head", "echo 'ulimit -Ss 4096; echo hello' >/etc/profile.d/small.sh")
    admin.write("roles/tested.yml", ROLE.replace("memlock: 64", "stack: 8192"))
    tested = admin.run("live job -l cn01")
    lab.run("head", "rm /etc/profile.d/small.sh")
    assert tested.result("live.job").message.startswith("stack is 4096 in the job")


@pytest.mark.slow
def test_a_user_that_the_node_does_not_know(lab, admin):
    lab.run("cn01", "sed -i /^alice:/d /etc/passwd")
    tested = admin.run("live job -l cn01")
    assert tested.status == 1
    assert "the node does not know alice" in tested.result("live.job").message


@pytest.mark.slow
def test_a_prolog_that_hangs_fails_at_the_deadline_and_the_job_is_cancelled(lab, admin):
    lab.run("cn01", "echo 'until [ -e /tmp/go ]; do sleep 0.1; done' >/tmp/prolog")
    tested = admin.run("live job -l cn01 --deadline 3")
    lab.run("cn01", "touch /tmp/go")
    assert endings(tested) == {"cn01": ("fail", "fails at stage launch")}
    assert "a prolog may hang" in tested.result("live.job").message
    eventually(lambda: jobs(lab, "%T")[-1] == "CANCELLED")


@pytest.mark.slow
def test_two_node_jobs_blame_the_node_that_users_cannot_send_from(start_lab, tmp_path):
    lab = start_lab(4, slurm=True)
    rule = "meta skuid 1000 oifname != lo ct state new tcp dport != 6817-6819 reject"
    lab.run("cn03", "nft -f -", f"table inet users {{ chain out {{ type filter hook output priority 0; {rule}; }}; }}")
    admin = Admin(tmp_path, lab.inventory).declare("slurm: {}")
    tested = admin.run("live job --as-user alice --deadline 40")
    assert [host for host, (status, _) in endings(tested).items() if status != "pass"] == ["cn03"]
    assert tested.json["blamed"] == {"nodes": ["cn03"], "links": []}
    assert re.search("cannot send to|heard from cn0. alone|connect IO", tested.result("live.job", "cn03").message)


def test_busy_and_drained_nodes_are_left_alone_and_no_test_is_no_pass(lab, admin):
    running_job(lab)
    lab.run("head", "scontrol update NodeName=cn02 State=DRAIN Reason=fan")
    before, tested = jobs(lab), admin.run("live job")
    assert (tested.status, endings(tested)) == (3, dict.fromkeys(["cn01", "cn02"], ("skip", "not tested")))
    assert (jobs(lab), slurm_node(lab, "cn02")) == (before, "drained fan")


@pytest.mark.slow
def test_the_night_names_a_busy_node_and_does_not_pass_a_reserved_one(lab, admin):
    running_job(lab)
    lab.run("head", "scontrol create reservation ReservationName=m Users=root Nodes=cn02 StartTime=now Duration=60")
    eventually(lambda: "RESERVED" in lab.run("head", "scontrol show node cn02").stdout)
    night = with_plays(admin, ", verify: [job]").run("nightly")
    lab.run("head", "scontrol delete ReservationName=m")
    assert {host: status for host, (status, _) in endings(night).items()} == {"cn01": "skip", "cn02": "unknown"}
    assert (night.status, night.json["summary"]["not_tested"]) == (3, ["cn01", "cn02"])


def test_whose_job_it_is(lab, admin):
    admin.write("roles/tested.yml", "slurm: {}")
    for options, said in [((), "root's"), (("--as-user", "root"), "root's"), (("--as-user", "bob"), "no such user")]:
        refused = admin.run("live job -l cn01", *options)
        assert refused.status == 3
        assert said in refused.result("live.job").message
    assert endings(admin.run("live job -l cn01 -u alice")) == {"cn01": ("pass", "ran as alice with 2 GPUs")}


def test_odd_text_reaches_the_job_and_comes_back_as_text(lab, admin):
    odd = '/scratch/it\'s "$(touch /tmp/a)" | é A=b'
    admin.write("roles/tested.yml", f"slurm: {{}}\nlive_job:\n  user: alice\n  scratch:\n    - {odd}\n")
    assert f"cannot write to {odd}:" in admin.run("live job -l cn01").result("live.job").message
    assert content(lab, "cn01", "/tmp/a") is content(lab, "head", "/tmp/a") is None


def test_the_api_and_the_night(lab, admin):
    assert api.Site(admin.site, inventory=lab.inventory, limit="cn01").live("job").exit_status == 0
    lab.run("cn02", "chown root /home/alice")
    night = with_plays(admin, ", verify: [job]").run("nightly")
    assert {host: status for host, (status, _) in endings(night).items()} == {"cn01": "pass", "cn02": "fail"}


def reservations(lab):
    return lab.run("head", "scontrol -o show reservation | grep -c ^ReservationName", check=False).stdout.strip()


def verified_change(admin, fix="true", undo="true"):
    admin.write("roles/tested.yml", ROLE + DISRUPTIVE % (fix, undo))
    return with_plays(admin, ", verify: [job]")


def test_verify_runs_the_job_on_a_drained_node_inside_a_reservation(lab, admin):
    lab.run("cn01", "echo 'echo $SLURM_JOB_RESERVATION >/tmp/hooks' >/tmp/task; : >/tmp/epilog")
    applied = verified_change(admin).apply("-l", "head,cn01")
    assert (applied.status, endings(applied)["cn01"][0]) == (0, "pass"), applied.stdout
    assert content(lab, "cn01", "/tmp/hooks").startswith("nodeproof-cn01-")
    assert (reservations(lab), slurm_node(lab)) == ("0", "idle none")


def test_a_change_that_breaks_jobs_goes_no_further_than_the_canary(lab, admin):
    applied = verified_change(admin, "chown root /home/alice", "chown alice /home/alice").apply()
    assert applied.status == 1
    assert ("cn01", "rolled back") in notes(applied)
    assert (
        lab.run("cn02", "stat -c %U /home/alice").stdout
        == lab.run("cn01", "stat -c %U /home/alice").stdout
        == "alice\n"
    )


def test_a_controller_that_is_killed_during_the_job_leaves_the_node_drained(lab, admin):
    lab.run("cn01", "echo 'until [ -e /tmp/go ]; do sleep 0.1; done' >/tmp/task")
    with in_background(verified_change(admin), "apply --yes") as applying:
        await_words(applying, "Waiting for a job on cn01")
        eventually(lambda: jobs(lab, states="running"))
        assert reservations(lab) == "1"
    eventually(lambda: reservations(lab) == "0" and slurm_node(lab).startswith("drained nodeproof apply "))
    assert jobs(lab, "%T")[-1] == "CANCELLED"
