"""Whether alice can get her work done. She logs in to the head node and submits jobs; nodeproof has no part in it."""

import re
import shlex
import subprocess
import time

import yaml

from hunt.cases import COMPUTE, HERE

_JOB_SECONDS = 60
_SOCKET_SECONDS = 10
# Slurm gives some of these reasons for a moment on a healthy cluster too.
_STUCK = re.compile(r"PENDING .*(Partition|ReqNodeNotAvail|DOWN|Reservation|not in group|held|BeginTime)")
_STUCK_SECONDS = 3
_ACTIVE = ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING")
_DONE = "the work is done"


class JobFailed(Exception):
    """With what the user sees."""


def _python(file_name, *arguments):
    return shlex.join(["python3", "-S", "-c", (HERE / file_name).read_text(), *map(str, arguments)])


def _submit(lab, options, commands):
    sbatch = f"sbatch --time=10 --no-requeue {options}"
    login = ["ssh", "-F", lab.ssh_config, "-o", "BatchMode=yes", "alice@head", f"bash -lc '{sbatch}'"]
    script = "\n".join(["#!/bin/bash", "set -e", *commands, f"echo {_DONE}\n"])
    try:
        done = subprocess.run(login, input=script, capture_output=True, text=True, timeout=_JOB_SECONDS)
    except subprocess.TimeoutExpired:
        raise JobFailed("not submitted: sbatch hangs") from None
    if not (submitted := re.search(r"Submitted batch job (\d+)", done.stdout)):
        raise JobFailed(f"not submitted: {done.stderr}{done.stdout}")
    return submitted[1]


def _output(lab, job, nodes):
    return "".join(lab.run(node, f"cat /home/alice/slurm-{job}.out", check=False).stdout for node in nodes)


def _wait(lab, job, nodes):
    """The job's last state and reason."""
    began = last_hope = time.monotonic()
    while True:
        state = lab.run("head", f"squeue -h -t all -j {job} -o '%T %r'").stdout.strip()
        now = time.monotonic()
        if not _STUCK.match(state):
            last_hope = now
        if not state.startswith(_ACTIVE) or now > last_hope + _STUCK_SECONDS:
            return state
        if state.startswith("COMPLETING") and _DONE not in _output(lab, job, nodes):
            return state  # its script is over, and a broken node can keep it completing for good
        if now > began + _JOB_SECONDS:
            return f"still {state}"
        time.sleep(0.1 + (now - began) / 10)


def _run(lab, nodes, options, commands):
    job = _submit(lab, f"--nodelist={','.join(nodes)} --nodes={len(nodes)} {options}", commands)
    state = _wait(lab, job, nodes)
    output = _output(lab, job, nodes)
    if not state.startswith("COMPLETED") or _DONE not in output:
        reasons = lab.run("head", "sinfo -h -R -o '%n %T: %E'").stdout
        raise JobFailed(f"job on {' and '.join(nodes)}: {state}\n{output or 'no output'}\n{reasons}")


def failure(lab, first):
    """What she sees of the first job that fails, or None. `first` is the node to begin with."""
    promised = yaml.safe_load((lab.inventory / "group_vars/all.yml").read_text())
    work = _python("gpu_job.py", promised["gpu_count"], promised["memlock"], promised["nofile"])
    try:
        for node in sorted(COMPUTE, key=lambda node: node != first):
            _run(lab, [node], f"--gres=gpu:{promised['gpu_count']}", ["whoami", "mktemp", work, f"srun {work}"])
        _run(lab, COMPUTE, "--ntasks-per-node=1", [_python("pair_job.py", _SOCKET_SECONDS)])
    except JobFailed as error:
        return str(error)
    return None
