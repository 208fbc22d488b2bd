"""The state of Slurm's nodes, from `scontrol show node` and `squeue`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from nodeproof.formats import hostlist, scontrol

SHOW_NODES = ("scontrol", "--all", "show", "node")
JOBS_NODES = ("squeue", "--all", "--noheader", "--format=%N")
"""A suspended job leaves its node looking idle."""
_OUT = frozenset({"DRAIN", "DRAINING", "DRAINED", "DOWN", "FAIL", "FAILING"})
_BUSY = frozenset({"ALLOCATED", "MIXED", "COMPLETING"})
_RESTING = frozenset({"POWERED_DOWN", "POWERING_DOWN", "POWER_DOWN", "POWER", "~", "MAINT", "MAINTENANCE", "FUTURE"})


@dataclass(frozen=True)
class SlurmNode:
    name: str
    flags: frozenset[str]
    reason: str
    busy: bool
    hostname: str = ""
    partitions: tuple[str, ...] = ()
    gpus: int = 0

    @property
    def is_out(self) -> bool:
        return bool(self.flags & _OUT)

    @property
    def is_idle(self) -> bool:
        """A node that has just been resumed shows as not responding for a moment."""
        return self.flags <= {"IDLE", "CLOUD", "DYNAMIC_NORM", "NOT_RESPONDING", "*"} and not self.busy

    @property
    def is_resting(self) -> bool:
        """Powered down, or in maintenance."""
        return bool(self.flags & _RESTING)


class SlurmNodes:
    def __init__(self, shown: str, jobs_nodes: str) -> None:
        with_jobs = {name for names in set(jobs_nodes.split()) for name in hostlist.expand(names)}
        self.all: list[SlurmNode] = []
        for name, record in scontrol.records(shown, "NodeName").items():
            keys = ("state", "reason", "nodehostname", "partitions", "gres")
            state, reason, hostname, partitions, gres = (record[key].value if key in record else "" for key in keys)
            flags = frozenset(re.findall(r"[A-Z_]+|[*~]", state))
            gpus = sum(map(int, re.findall(r"(?:^|,)gpu:(?:[^:,(]+:)?(\d+)(?=$|[,(])", gres)))
            busy, within = name in with_jobs or bool(flags & _BUSY), tuple(filter(None, partitions.split(",")))
            self.all.append(SlurmNode(name, flags, reason, busy, hostname, within, gpus))
        exact = {node.hostname: node for node in self.all if node.hostname} | {node.name: node for node in self.all}
        self._known = {name.partition(".")[0]: node for name, node in exact.items()} | exact

    def find(self, names: Iterable[str]) -> SlurmNode | None:
        """By the first of a host's names that Slurm knows, with or without its domain."""
        spellings = (spelling for name in names for spelling in (name, name.partition(".")[0]))
        return next((self._known[spelling] for spelling in spellings if spelling in self._known), None)
