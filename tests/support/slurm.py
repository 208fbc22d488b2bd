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


def save(lab):
    """Remember a healthy cluster, for `restore`."""
    everywhere(lab, "tar -C / -cf /root/slurm.tar etc/slurm etc/munge etc/passwd etc/hosts")
    return lab


def restore(lab):
    """Put the saved files back, and restart the daemons of a cluster that they had changed. Then all nodes are idle."""
    compare = "tar -C / --compare -f /root/slurm.tar >/dev/null || { tar -C / -xf /root/slurm.tar; echo changed; }"
    changed = [node for node in nodes(lab) if lab.run(node, compare).stdout]
    if changed:  # or a node that was invalid would keep that reason for the next time
        lab.run("head", "service slurmctld stop; rm -f /var/lib/slurm/slurmctld/node_state*")
    for node in nodes(lab):
        action, daemon = "restart" if changed else "start", "slurmctld" if node == "head" else "slurmd"
        lab.run(node, f"pkill -CONT slurmd; service munge {action}; service {daemon} {action}")

    def is_idle():
        script = "scancel -u alice; scontrol update NodeName=ALL State=RESUME; squeue -h; sinfo -h -o '%a %t'"
        return lab.run("head", script, check=False).stdout == "up idle\n"

    eventually(is_idle)
    return lab


def job_runs(lab, node="cn01", options=""):
    """Whether a real job of alice's starts on a node at once, and ends well."""
    script = f"cd /tmp && timeout -s KILL 20 runuser -u alice -- srun --immediate=3 -w {node} {options} true"
    return lab.run("head", script, check=False).returncode == 0
