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
# POWER_DOWN is only a request, which waits for the node's jobs.
_POWERED_DOWN = frozenset({"POWERED_DOWN", "POWERING_DOWN", "POWER", "~", "%", "FUTURE"})
_POWERING_UP = frozenset({"POWERING_UP", "#"})
_MAINTENANCE = frozenset({"MAINT", "MAINTENANCE", "$"})
_SILENT = frozenset({"NOT_RESPONDING", "*", "UNKNOWN"})
_HOW_IT_JOINED = frozenset({"CLOUD", "DYNAMIC", "DYNAMIC_NORM", "DYNAMIC_FUTURE"})
_STAMP = re.compile(r"(.*) \[([^\]@]*(?:@[^\]@]*)?)@([^\]@]+)\]")


@dataclass(frozen=True)
class SlurmNode:
    name: str
    flags: frozenset[str]
    reason: str
    """With Slurm's stamp, as in `fan [root@2026-01-05T09:30:00]`."""
    busy: bool
    hostname: str = ""
    partitions: tuple[str, ...] = ()
    gpus: int = 0

    @property
    def is_out(self) -> bool:
        return bool(self.flags & _OUT)

    @property
    def is_invalid(self) -> bool:
        return "INVALID_REG" in self.flags

    @property
    def is_idle(self) -> bool:
        """A node that has just been resumed shows as not responding for a moment."""
        return self.flags - _HOW_IT_JOINED <= {"IDLE", "NOT_RESPONDING", "*"} and not self.busy

    @property
    def is_powered_off(self) -> bool:
        return bool(self.flags & (_POWERED_DOWN | _POWERING_UP))

    @property
    def in_maintenance(self) -> bool:
        return bool(self.flags & _MAINTENANCE)

    @property
    def is_resting(self) -> bool:
        """Powered down or in maintenance, with no job."""
        return (bool(self.flags & _POWERED_DOWN) or self.in_maintenance) and not self.busy

    @property
    def is_silent(self) -> bool:
        return bool(self.flags & _SILENT) and not self.is_powered_off

    @property
    def may_be_registering(self) -> bool:
        return self.is_silent and not self.is_out

    @property
    def bare_reason(self) -> str:
        return stamp[1] if (stamp := _STAMP.fullmatch(self.reason)) else self.reason

    @property
    def set_by(self) -> str:
        return stamp[2] if (stamp := _STAMP.fullmatch(self.reason)) else ""

    @property
    def since(self) -> str:
        """In the time zone of the machine that asked."""
        return stamp[3].replace("T", " ") if (stamp := _STAMP.fullmatch(self.reason)) else ""


def _reasons(shown: str) -> dict[str, str]:
    """By node. A reason is free text, which may itself hold Key=value."""
    reasons = {}
    for block in re.split(r"^NodeName=", shown, flags=re.MULTILINE)[1:]:
        if line := re.search(r"^   Reason=(.*)", block, re.MULTILINE):
            reasons[block.split()[0]] = line[1].strip()
    return reasons


class SlurmNodes:
    def __init__(self, shown: str, jobs_nodes: str) -> None:
        with_jobs = {name for names in set(jobs_nodes.split()) for name in hostlist.expand(names)}
        self.all: list[SlurmNode] = []
        reasons = _reasons(shown)
        for name, record in scontrol.records(shown, "NodeName").items():
            keys = ("state", "reason", "nodehostname", "partitions", "gres")
            state, reason, hostname, partitions, gres = (record[key].value if key in record else "" for key in keys)
            flags = frozenset(re.findall(r"[A-Z_]+|[*~#%$]", state))
            gpus = sum(map(int, re.findall(r"(?:^|,)gpu:(?:[^:,(]+:)?(\d+)(?=$|[,(])", gres)))
            busy, within = name in with_jobs or bool(flags & _BUSY), tuple(filter(None, partitions.split(",")))
            self.all.append(SlurmNode(name, flags, reasons.get(name, reason), busy, hostname, within, gpus))
        exact = {node.hostname: node for node in self.all if node.hostname} | {node.name: node for node in self.all}
        self._known = {name.partition(".")[0]: node for name, node in exact.items()} | exact

    def find(self, names: Iterable[str]) -> SlurmNode | None:
        """By the first of a host's names that Slurm knows, with or without its domain."""
        spellings = (spelling for name in names for spelling in (name, name.partition(".")[0]))
        return next((self._known[spelling] for spelling in spellings if spelling in self._known), None)
