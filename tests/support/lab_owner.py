"""A lab that belongs to another process, so that a test can kill that process."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from support.needs import CHECKOUT

ENVIRONMENT = os.environ | {"PYTHONPATH": str(CHECKOUT / "src")}
_OWN = """
import pathlib, sys
from nodeproof.lab.blueprint import Blueprint
from nodeproof.lab.cluster import Lab
lab = Lab(pathlib.Path(sys.argv[1]))
lab.up(Blueprint(1, slurm=False, vm=sys.argv[2] == "True"))
print("up", flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def owner_of(lab, vm=False):
    command = [sys.executable, "-c", _OWN, lab.directory, str(vm)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENVIRONMENT) as owner:
        try:
            yield owner
        finally:
            owner.kill()
            lab.down()


def _parents():
    """Of every process that is not a zombie."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent = path.read_text(errors="replace").rpartition(")")[2].split()[:2]
            if state != "Z":
                parents[int(path.parent.name)] = int(parent)
    return parents


def parent_of(pid):
    return _parents()[pid]


def descendants(pid):
    parents, found = _parents(), {pid}
    while more := {child for child, parent in parents.items() if parent in found} - found:
        found |= more
    return found - {pid}


def alive(pids):
    return pids & set(_parents())


def names(pids):
    found = []
    for pid in pids:
        with contextlib.suppress(OSError):
            found.append(Path(f"/proc/{pid}/comm").read_text().strip())
    return found
