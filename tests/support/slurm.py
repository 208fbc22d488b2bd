"""Changing a lab's Slurm by hand, as its admin would have before nodeproof came."""

from support.proofs import eventually, job_state, submit

CONF = "/etc/slurm/slurm.conf"


def nodes(lab):
    return list(lab.state["pids"])


def conf(lab, node="head"):
    return lab.run(node, f"cat {CONF}").stdout


def everywhere(lab, script, stdin=""):
    for node in nodes(lab):
        lab.run(node, script, stdin=stdin)


def stop(lab, node, daemon):
    lab.run(node, f"start-stop-daemon --stop --oknodo --retry 60 --exec /usr/sbin/{daemon}")


def await_idle(lab):
    eventually(lambda: lab.run("head", "sinfo -h -o %t", check=False).stdout.split()[-1:] == ["idle"])


def configure(lab, *replacements, restart=False):
    """Replace text in every node's slurm.conf, and have Slurm take it up."""
    text = conf(lab)
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    everywhere(lab, f"cat > {CONF}", text)
    if not restart:
        lab.run("head", "scontrol reconfigure")
        return
    for node in nodes(lab):
        stop(lab, node, "slurmctld" if node == "head" else "slurmd")
    for node in nodes(lab):
        lab.run(
            node,
            "rm -r /var/lib/slurm/slurmctld/*; service slurmctld start" if node == "head" else "service slurmd start",
        )
    await_idle(lab)


def running_job(lab, options=""):
    job = submit(lab, f"-n1 -w cn01 {options}")
    eventually(lambda: job_state(lab, job).startswith("RUNNING"))
    return job


def side_by_side(lab, options="", second_user="alice"):
    """Whether a one-CPU job starts on cn01 while one of alice's runs there."""
    first = running_job(lab, options)
    sbatch = f"cd /tmp && runuser -u {second_user} -- sbatch --parsable -n1 -w cn01 {options} --wrap 'sleep 600'"
    second = lab.run("head", sbatch).stdout.strip()
    state = eventually(lambda: (now := job_state(lab, second)) not in ("", "PENDING None") and now)
    lab.run("head", f"scancel {second} {first}")
    eventually(lambda: not lab.run("head", f"squeue -h -j {first},{second}").stdout)
    return state.startswith("RUNNING")
