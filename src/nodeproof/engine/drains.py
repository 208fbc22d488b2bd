"""Taking nodes out of Slurm and putting them back. A drain is ours only while its reason is."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from nodeproof.engine.node_state import SLURM_DAEMONS
from nodeproof.facts import NoEvidence, Output
from nodeproof.formats import FormatError
from nodeproof.resources.kind import Node
from nodeproof.slurm.states import JOBS_NODES, SHOW_NODES, SlurmNode, SlurmNodes
from nodeproof.transport.endpoint import AgentError, TransportError

_QUERY_SECONDS = 30
_DESKS_TRIED = 3


class SlurmTrouble(Exception):
    pass


def _runs(node: Node, daemon: str, in_doubt: bool = False) -> bool:
    try:
        return bool(node.facts.pids(daemon))
    except NoEvidence:
        return in_doubt


class Drains:
    def __init__(self, nodes: Mapping[str, Node], call: Callable[..., Any], purpose: str) -> None:
        """`purpose` starts each reason, and tells this sort of drain from a person's and from nodeproof's others."""
        self._nodes, self._call, self._purpose = nodes, call, purpose
        # Any node of the cluster can speak to slurmctld, but the controller is the one that is not being rebooted.
        ranked = (name for daemon in SLURM_DAEMONS for name, node in nodes.items() if _runs(node, daemon))
        # Where no daemon was recognised, Slurm's commands may work all the same.
        declared = (name for name, node in nodes.items() if "slurm" in node.role.specs)
        self._desks = list(dict.fromkeys(ranked)) or list(declared)
        self._states: dict[str, SlurmNode] = {}
        self.everyone: list[SlurmNode] = []

    @property
    def finds_slurm(self) -> bool:
        return bool(self._desks)

    def may_have_jobs(self, host: str) -> bool:
        return host in self._states or any(_runs(self._nodes[host], daemon, True) for daemon in SLURM_DAEMONS[1:])

    def _slurm(self, *argv: str) -> str:
        problem = "no node runs Slurm"
        for desk in self._desks[:_DESKS_TRIED]:
            conf = getattr(self._nodes[desk].role.specs.get("slurm"), "conf_path", None)
            arguments = {"argv": argv, "timeout": _QUERY_SECONDS, "env": {"SLURM_CONF": conf} if conf else {}}
            try:
                output = Output(**self._call(desk, "processes", "run", _QUERY_SECONDS, **arguments))
            except (TransportError, AgentError) as error:
                problem = f"{argv[0]} on {desk}: {error}"
                continue
            if output.status:
                raise SlurmTrouble(f"{argv[0]} on {desk}: {output.complaint}")
            return output.stdout
        raise SlurmTrouble(problem)

    def refresh(self, hosts: Iterable[str]) -> dict[str, SlurmNode]:
        """Slurm's view of those of `hosts` that it knows."""
        if not self._desks:
            return {}
        try:
            known = SlurmNodes(self._slurm(*SHOW_NODES), self._slurm(*JOBS_NODES))
        except FormatError as error:
            raise SlurmTrouble(str(error)) from None
        self.everyone, found = known.all, {}
        for host in hosts:
            if node := known.find(next(iter(self._nodes.values())).fleet.host(host)):
                found[host] = node
        self._states |= found
        return found

    def is_ours(self, node: SlurmNode) -> bool:
        return node.is_out and node.reason.startswith(f"{self._purpose} ")

    def _update(self, nodes: Iterable[SlurmNode], *settings: str) -> None:
        if names := ",".join(node.name for node in nodes):
            self._slurm("scontrol", "update", f"NodeName={names}", *settings)

    def drain(self, hosts: Iterable[str], why: str) -> None:
        """A node that somebody has drained keeps their reason. One that is merely down could come back by itself."""
        nodes = self.refresh(hosts).values()
        free = (
            node for node in nodes if not node.is_out or self.is_ours(node) or node.reason.startswith("Not responding")
        )
        self._update(free, "State=DRAIN", f"Reason={self._purpose} {why}")

    def resume(self, hosts: Iterable[str]) -> None:
        self._update(filter(self.is_ours, self.refresh(hosts).values()), "State=RESUME")
