"""A change to slurm.conf reaches every node or none."""

import pytest

from support import slurm
from support.changes import batches, content, in_background, notes, states
from support.proofs import eventually, job_state

ROLE = "slurm: {default_mem_per_cpu_mb: 1234}"
# As a slurmctld that finds a fatal error in the new file.
FATAL = """
cat >/usr/local/sbin/scontrol <<'END'
#!/bin/sh
if [ "$1" = reconfigure ] && grep -q 1234 /etc/slurm/slurm.conf; then
  start-stop-daemon --stop --retry 60 --exec /usr/sbin/slurmctld; exit 1
fi
exec /usr/bin/scontrol "$@"
END
chmod +x /usr/local/sbin/scontrol
"""


@pytest.fixture
def lab(start_lab):
    return start_lab(compute_nodes=2, slurm=True)


def copies(lab):
    return [slurm.conf(lab, node) for node in slurm.nodes(lab)]


def in_force(lab):
    return "= 1234" in lab.run("head", "scontrol show config").stdout


def test_it_is_undone_and_slurmctld_revived_when_slurmctld_does_not_come_back(lab, admin):
    before, job = copies(lab), slurm.running_job(lab)
    lab.run("head", FATAL)
    applied = admin.declare(ROLE).apply()
    assert (applied.status, notes(applied), copies(lab)) == (1, [("head", "stopped")], before), applied.stdout
    assert "was undone on every node" in applied.result("rollout").message
    assert (in_force(lab), job_state(lab, job)) == (False, "RUNNING None")


def test_one_node_that_cannot_write_it_takes_it_from_all(lab, admin):
    before = copies(lab)
    lab.run("cn02", "mount --bind -o ro /etc/slurm /etc/slurm")
    applied = admin.declare(ROLE).apply()
    assert (copies(lab), states(applied)) == (before, {"cn01": "undone", "cn02": "failed", "head": "skipped"})


@pytest.mark.parametrize("held_at", ["/etc/slurm/slurm.conf", "reconfigure"])
def test_an_apply_killed_between_the_stages_is_finished_by_the_next(lab, admin, held_at):
    python = f"""#!/usr/bin/python3
import os, subprocess, sys
def held(real):
    def call(*arguments, **options):
        if arguments[-1] in (b"{held_at}", [b"scontrol", b"{held_at}"]):
            open("/tmp/held", "w").close()
            sys.modules["nodeproof_agent.processes"].ending.wait()
            os._exit(1)
        return real(*arguments, **options)
    return call
os.rename, subprocess.Popen = held(os.rename), held(subprocess.Popen)
program, *sys.argv[1:] = sys.argv[sys.argv.index("-c") + 1 :]
exec(program)
"""
    lab.run("head", "cat >/lab/python; chmod +x /lab/python", python)
    admin.declare(ROLE).write("held", "head ansible_python_interpreter=/lab/python")
    with in_background(admin, "apply --yes", "-i", admin.site / "held"):
        eventually(lambda: content(lab, "head", "/tmp/held") is not None)
    assert ["1234" in text for text in copies(lab)] == [held_at == "reconfigure", True, True]
    assert admin.check().status == 1
    admin.fix()
    assert (len(set(copies(lab))), in_force(lab)) == (1, True)


def test_only_the_primary_controllers_copy_is_written_last(lab, admin):
    slurm.configure(lab, ("SlurmctldHost=head\n", "SlurmctldHost=head\nSlurmctldHost=cn02\n"), restart=True)
    assert batches(admin.declare(ROLE).apply())[:2] == ["cn[01-02]", "head"]


def test_a_rollback_needs_every_node_that_has_a_copy(lab, admin):
    before = copies(lab)
    admin.declare(ROLE).apply()
    for limit in ("cn02", "head", "head,cn01"):
        refused = admin.run("rollback --yes", "-l", limit)
        assert refused.status == 2
        assert "would split" in refused.json["refusals"][0]
    assert (admin.run("rollback --yes").status, copies(lab), in_force(lab)) == (0, before, False)
