"""Measurements, kept in a JSON file from the moment each is made."""

import json
import os
import platform
import re
import subprocess
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Measurement:
    part: str
    lab: int
    """The number of nodes that the part was run with, or 0 if no option sets it."""
    tool: str
    case: str
    nodes: int
    wall_s: float
    cpu_s: float
    peak_mb: float
    version: str
    machine: str
    forks: int
    when: str
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def series(self) -> tuple[str, int, str]:
        return self.part, self.lab, self.tool


class Record:
    """A new measurement replaces what earlier commands saved of its series, unless `add` is set."""

    def __init__(self, path: Path, add: bool = False) -> None:
        self._path = path
        self._add = add
        self._begun: set[tuple[str, int, str]] = set()
        saved = json.loads(path.read_text())["measurements"] if path.exists() else []
        self.measurements = [Measurement(**each) for each in saved]

    def save(self, new: Measurement) -> None:
        if not self._add and new.series not in self._begun:
            self.measurements = [old for old in self.measurements if old.series != new.series]
        self._begun.add(new.series)
        self.measurements.append(new)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = self._path.with_name(self._path.name + ".partial")
        unfinished.write_text(json.dumps({"measurements": [asdict(each) for each in self.measurements]}, indent=1))
        unfinished.replace(self._path)


def this_machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    ssh = subprocess.run(["ssh", "-V"], capture_output=True, text=True).stderr.split()[0].replace("_", " ")
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB; "
        f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Linux {platform.release().partition('-')[0]}, "
        f"Python {platform.python_version()}, {ssh}"
    )
