"""Watching an apply from outside."""

import contextlib
import os
import subprocess
import sys

from support.admin import nodeproof

_SNAPSHOT = """
import hashlib, os
for top, directories, files in os.walk("/etc"):
    for path in sorted(os.path.join(top, name) for name in directories + files):
        info = os.lstat(path)
        body = os.readlink(path) if os.path.islink(path) else ""
        body = body or os.path.isfile(path) and hashlib.sha256(open(path, "rb").read()).hexdigest()
        names = sorted(os.listxattr(path, follow_symlinks=False))
        attributes = [(name, os.getxattr(path, name, follow_symlinks=False)) for name in names]
        print(path, oct(info.st_mode), info.st_uid, info.st_gid, body, attributes)
"""


def snapshot(lab, node):
    """All of /etc, with modes, owners, links and extended attributes, and the node's own sysctls."""
    script = "python3 - | sort; sysctl net.ipv4 net.core.somaxconn 2>/dev/null | grep -v tcp_fastopen_key"
    return lab.run(node, script, _SNAPSHOT).stdout.splitlines()


def content(lab, node, path):
    done = lab.run(node, f"cat {path}", check=False)
    return None if done.returncode else done.stdout


def report(admin, run="last"):
    return nodeproof("report", run, "--site", admin.site, "--format", "json")


def states(outcome):
    """The states of each node's changes."""
    found = {}
    for change in outcome.changes:
        found.setdefault(change.host, set()).add(change.state)
    return {host: " ".join(sorted(own)) for host, own in found.items()}


def notes(outcome):
    return [(result.host, result.actual) for result in outcome.results if result.check == "rollout"]


def batches(outcome):
    return [line.removeprefix("Changing ") for line in outcome.stderr.splitlines() if line.startswith("Changing ")]


@contextlib.contextmanager
def in_background(admin, command, *more):
    """A controller in a process of its own, which is killed with SIGKILL at the end."""
    argv = [sys.executable, "-m", "nodeproof", *command.split(), *map(str, (*admin.options, *more))]
    environment, pipe = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}, subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=environment) as process:
        try:
            yield process
        finally:
            process.kill()


def await_words(process, words):
    said = ""
    while words not in said:
        character = process.stderr.read(1)
        assert character, said + process.stdout.read()
        said += character


def slurm_node(lab, node="cn01"):
    """Like `draining bad fan` or `idle none`."""
    # Not `sinfo -n`: asked for one node, slurmctld answers with the allocation that it last listed.
    lines = lab.run("head", "sinfo -h -N -o '%N %T %E'").stdout.replace("*", "").splitlines()
    state = dict(line.split(" ", 1) for line in lines)[node]
    # Without accounting, Slurm 24.11 goes on showing the last reason of a node that has been resumed.
    return f"{state.split()[0]} none" if state.startswith(("idle ", "mixed ")) else state
