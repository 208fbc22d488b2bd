"""The changes of faults.yml and harmless.yml, and the labs that they are planted in."""

from dataclasses import dataclass, field
from pathlib import Path

import yaml

from nodeproof.lab.blueprint import HEAD, Blueprint

HERE = Path(__file__).parent
COMPUTE = ("cn01", "cn02")
_HOOKS = {name: f"/etc/slurm/{name.lower()}" for name in ("Prolog", "Epilog", "TaskProlog", "PrologSlurmctld")}


@dataclass(frozen=True)
class Case:
    name: str
    what: str
    plant: dict[str, str] = field(default_factory=dict)
    """Scripts in order, by where they run: `victim`, `other`, `compute`, `head` or `all`. They can use planting.sh."""
    conf: dict[str, str] = field(default_factory=dict)
    """Settings that every slurm.conf has from the start."""
    symptom: str = ""
    """A pattern for what the user sees, so that a job that fails for another reason does not count."""
    long: bool = False


def load(file_name):
    return [Case(name, **entry) for name, entry in yaml.safe_load((HERE / file_name).read_text()).items()]


@dataclass(frozen=True)
class SiteBlueprint(Blueprint):
    """Adds prologs and an epilog that do nothing, and a case's settings."""

    conf: dict[str, str] = field(default_factory=dict)

    def files(self, name):
        files = super().files(name)
        settings = _HOOKS | self.conf
        text, mode = files["/etc/slurm/slurm.conf"]
        lines = [line for line in text.splitlines() if line.partition("=")[0] not in settings]
        lines += [f"{key}={value}" for key, value in settings.items()]
        files["/etc/slurm/slurm.conf"] = ("\n".join(lines) + "\n", mode)
        return files | dict.fromkeys(_HOOKS.values(), ("#!/bin/sh\n", 0o755))


def plant(lab, case, victim):
    (other,) = set(COMPUTE) - {victim}
    places = {"victim": [victim], "other": [other], "compute": COMPUTE, "head": [HEAD], "all": [HEAD, *COMPUTE]}
    address = Blueprint().address
    variables = f"victim={victim} other={other} victim_ip={address(victim)} other_ip={address(other)}"
    for place, script in case.plant.items():
        for node in places[place]:
            lab.run(node, "\n".join([variables, (HERE / "planting.sh").read_text(), script]))
