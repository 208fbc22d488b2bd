"""Real PyTorch (a CPU build) on namespace nodes, and real torchrun jobs between them. For tests marked `slow`."""

import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from nodeproof.lab.host import as_root
from support import needs

RELEASE = "bookworm"
"""The lab whose Python is the one that scripts/setup.sh fetches torch for."""
PYTHON = "/opt/torch/bin/python"
"""On a node, after `install`: the interpreter of an environment that has torch."""
ALL_REDUCE = """\
import datetime, torch, torch.distributed as dist
dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=120))
number = torch.ones(1)
dist.all_reduce(number)
print("sum", int(number), flush=True)
dist.destroy_process_group()
"""
# A node cannot see the host's files, so the mount is made outside it and carried in.
_MOUNT = """
import ctypes, os, sys
OPEN_TREE, MOVE_MOUNT, HERE, CLONE, FROM_DESCRIPTOR = 428, 429, -100, 1, 4
libc, (source, pid, target) = ctypes.CDLL(None, use_errno=True), map(os.fsencode, sys.argv[1:])
tree = libc.syscall(OPEN_TREE, HERE, source, CLONE)
if tree < 0 or libc.setns(os.open(b"/proc/%s/ns/mnt" % pid, os.O_RDONLY), 0) or libc.syscall(
    MOVE_MOUNT, tree, b"", HERE, target, FROM_DESCRIPTOR
):
    sys.exit(os.strerror(ctypes.get_errno()))
"""


def install(lab, *nodes):
    """Mount .tools' torch on the nodes, read-only."""
    packages = needs.tool("torch-2.13.0").resolve()
    version = lab.run(nodes[0], "python3 -c 'import sys; print(*sys.version_info[:2], sep=\".\")'").stdout.strip()
    if not list(packages.glob(f"torch/_C.cpython-{version.replace('.', '')}-*")):
        needs.missing(f"{packages} was not installed for the lab's Python, {version}")
    target = f"/opt/torch/lib/python{version}/site-packages"
    for node in nodes:
        lab.run(node, f"mkdir -p {target} /opt/torch/bin; ln -s /usr/bin/python3 {PYTHON}")
        lab.run(node, "echo 'home = /usr/bin' > /opt/torch/pyvenv.cfg")
        mount = [sys.executable, "-I", "-c", _MOUNT, str(packages), str(lab.state["pids"][node]), target]
        subprocess.run(as_root(mount), check=True)
        lab.run(node, f"mount --make-private {target} && mount -o remount,bind,ro {target}")


@dataclass
class Job:
    logs: dict
    """What torchrun printed, by node."""
    passed: bool

    @property
    def log(self):
        return "".join(self.logs.values())


def run(lab, nodes=("head", "cn01"), script=ALL_REDUCE, port=29500, patience=120, env=None):
    """One rank on each node, as alice. They meet on the first node, and wait `patience` seconds for each other."""
    meeting = ["--master-addr", nodes[0], "--master-port", str(port), "--rdzv-conf", f"timeout={patience}"]
    settings = [f"{name}={value}" for name, value in (env or {}).items()]
    limit = 3 * patience + 120

    def on(rank, node):
        lab.run(node, "cat > /home/alice/job.py", script)
        torchrun = [PYTHON, "-m", "torch.distributed.run", "--nnodes", str(len(nodes)), "--node-rank", str(rank)]
        command = ["runuser", "-u", "alice", "--", "env", *settings, "timeout", "-k", "10", str(limit), *torchrun]
        line = shlex.join([*command, *meeting, "job.py"])
        return lab.run(node, f"cd /home/alice; {line} 2>&1", check=False, timeout=limit + 60)

    with ThreadPoolExecutor(len(nodes)) as pool:
        ended = list(pool.map(on, range(len(nodes)), nodes))
    logs = {node: each.stdout for node, each in zip(nodes, ended, strict=True)}
    return Job(logs, not any(each.returncode for each in ended))
