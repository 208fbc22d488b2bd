"""What the benchmark asks of a tool, and what all tools are given."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nodeproof.lab.cluster import Lab

from .meter import Finished
from .work import Drift, NotDone, Work

CHECKOUT = Path(__file__).parent.parent.parent


@dataclass(frozen=True)
class Job:
    directory: Path
    ports: dict[str, int]
    """Each node's, on 127.0.0.1."""
    forks: int
    work: Work
    drift: Drift
    fix: bool

    @property
    def names(self) -> list[str]:
        return list(self.ports)

    @property
    def ssh_config(self) -> Path:
        return self.directory / "ssh_config"

    def write(self, name: str, text: str) -> None:
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self.directory / name).write_text(text)

    def write_ssh_files(self, lab: Lab) -> None:
        """Like the lab's own, but without HostKeyAlias, which pyinfra does not know."""
        key = (lab.directory / "host_key.pub").read_text()
        self.write("known_hosts", "".join(f"[127.0.0.1]:{port} {key}" for port in self.ports.values()))
        self.write(
            "ssh_config",
            "".join(f"Host {name}\n  Port {port}\n" for name, port in self.ports.items())
            + "Host *\n  HostName 127.0.0.1\n  User root\n  IdentitiesOnly yes\n  StrictHostKeyChecking yes\n"
            f"  IdentityFile {lab.directory}/id_ed25519\n  UserKnownHostsFile {self.directory}/known_hosts\n",
        )


class Tool(ABC):
    name: str
    slow = False
    """Runs `--slow-repeats` times."""
    checks = True
    mends = True

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def command(self, job: Job) -> list[str | Path]:
        """Write the tool's input files in the job's directory, and return what to run there."""

    @abstractmethod
    def confirm(self, job: Job, finished: Finished) -> None:
        """Raise NotDone unless the tool reported, for each node, exactly the drift that it had."""

    def environment(self, home: Path) -> dict[str, str]:
        """No ssh-agent and no personal settings."""
        return {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}

    def python_modules(self) -> bytes | None:
        """A gzipped tar of those that the tool needs on nodes."""
        return None


def require_status(finished: Finished, expected: int) -> None:
    if finished.status != expected:
        ending = f"{finished.stdout[-1500:]}\n{finished.stderr[-1500:]}".strip()
        raise NotDone(f"it exited with {finished.status}, not {expected}:\n{ending}")


def require_of_each(names: list[str], what: str, reported: Mapping[str, set[str]], expected: set[str]) -> None:
    for name in names:
        if name not in reported:
            raise NotDone(f"it said nothing of {name}")
        if differences := sorted(reported[name] ^ expected):
            raise NotDone(f"on {name}, {what} and what was expected differ in: {', '.join(differences[:5])}")
