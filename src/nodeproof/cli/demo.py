"""The demonstration. It runs the commands that an admin would type, and fails unless each ends as it should."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from nodeproof.commands.example_site import copy_example
from nodeproof.history.comparison import comparison_of
from nodeproof.history.store import history_of
from nodeproof.lab.blueprint import FAULTS, Blueprint
from nodeproof.lab.cluster import STAND_IN_NOTICE, Lab
from nodeproof.lab.host import LabError
from nodeproof.reports import render
from nodeproof.reports.files import write_atomically

_REPORT = "nodeproof-demo.html"
_STEPS = (
    ("What is wrong, and where?", "check", 1),
    ("What would fix it?", "plan", 1),
    ("Fix it.", "apply --yes --brief", 0),
    ("A second apply has nothing to do.", "apply --yes", 0),
    ("Prove the network with real traffic, head node included.", "live collective --backend tcp", 0),
    ("The GPU collective; here its GPUs and NCCL are stand-ins.", "live collective -l compute --size 4M", 0),
    ("A real batch job on every compute node, as an ordinary user.", "live job --all", 0),
)


def _step(why: str, command: str, site: Path) -> int:
    print(f"\n# {why}\n$ nodeproof {command}", flush=True)
    return subprocess.run([sys.executable, "-m", "nodeproof", *shlex.split(command)], cwd=site).returncode


def _write_report(site: Path) -> int:
    """Of the run that fixed the faults, or else the last."""
    history, path = history_of(site, None), Path(_REPORT).absolute()
    fixing = (run.id for run in history.summaries(len(_STEPS) * 2) if run.command == "apply" and run.changes)
    run = history.load(next(fixing, "last"))
    try:
        write_atomically(path, render("html", run, comparison_of(run, history)))
    except OSError as error:
        print(f"The report could not be written to {path}: {error.strerror}")
        return 1
    print(f"The report of the {run.command} is in {path}; open it in a browser.")
    return 0


def _check_this_machine(site: Path) -> int:
    (site / "inventory/hosts.ini").write_text("localhost ansible_connection=local\n")
    (site / "playbooks/site.yml").write_text("- hosts: all\n  roles: [base]\n")
    status = _step("Checking this machine against the base role instead. Nothing is changed.", "check", site)
    print("\nFindings are to be expected: this machine is not set up as a cluster node.")
    return 2 if status == 2 else _write_report(site)


def run_demo() -> int:
    with tempfile.TemporaryDirectory(prefix="nodeproof-demo-") as scratch:
        site, lab = Path(scratch, "site"), Lab(Path(scratch, "lab"))
        copy_example(site)
        try:
            lab.up(Blueprint(faults=frozenset(FAULTS)))
        except LabError as error:
            print(f"No lab can start here: {error}")
            return _check_this_machine(site)
        try:
            (site / "inventory").rename(site / "example-inventory")
            (site / "inventory").symlink_to(lab.inventory)
            print(f"A head node and three compute nodes are up. {STAND_IN_NOTICE}\nThree faults are planted:")
            print(*(f"  - {fault}" for fault in FAULTS.values()), sep="\n")
            for why, command, expected in _STEPS:
                if (status := _step(why, command, site)) != expected:
                    print(f"\nThe demonstration failed: that exited with {status}, not {expected}.")
                    return 1
        finally:
            lab.down()
        print("\nThe lab is removed. `nodeproof lab up --fault all` starts one to try things in.")
        return _write_report(site)
