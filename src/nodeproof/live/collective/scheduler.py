"""Running a scope's cases on groups of nodes. Groups that share no node run at the same time."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from nodeproof.formats.nccl_log import Network
from nodeproof.formats.wording import counted
from nodeproof.live.collective.backends import RUNNERS, Job
from nodeproof.live.collective.ready_nodes import ReadyNode
from nodeproof.live.collective.settings import Case, Plan
from nodeproof.resources.nccl.spec import NcclSpec
from nodeproof.resources.rdma.spec import RdmaSpec
from nodeproof.transport.connector import Connector
from nodeproof.transport.endpoint import AgentError, TransportError

_IDLE_SECONDS = 20
_PLACES = {"node": "inside the node", "pairs": "between {} and {}", "all": "over all the nodes"}


def bus_bandwidth(size: int, seconds: float, ranks: int, collective: str = "all-reduce") -> float | None:
    """In GB/s, as nccl-tests defines it. One rank only copies, which says nothing of any link."""
    others = (ranks - 1) / ranks
    factor = {"all-reduce": 2 * others, "all-gather": others, "reduce-scatter": others, "broadcast": 1}[collective]
    return size / seconds / 1e9 * factor if ranks > 1 else None


@dataclass
class GroupRun:
    scope: str
    hosts: list[str]
    ranks: int
    cases: list[Case]
    thresholds: dict[Case, float]
    measured: dict[Case, dict[str, Any]] = field(default_factory=dict)
    software: dict[str, list[str]] = field(default_factory=dict)
    error: str = ""
    warning: str = ""

    def bandwidth(self, case: Case | None = None) -> float | None:
        figure: float | None = self.measured.get(case or self.cases[0], {}).get("bus_bandwidth_gbs")
        return None if self.error else figure

    def shown(self, case: Case | None = None) -> str:
        where = _PLACES[self.scope].format(*self.hosts)
        return f"{self.bandwidth(case):.3g} GB/s for {case or self.cases[0]} {where}"

    @property
    def shortfall(self) -> str:
        for case, least in self.thresholds.items():
            if (self.bandwidth(case) or least) < least:
                return f"{self.shown(case)}, under the role's {least:g}"
        return ""

    @property
    def problem(self) -> str:
        return self.error or self.shortfall


class Scheduler:
    """Runs groups of nodes, and keeps what they show of a node by itself, whoever its partners were."""

    def __init__(
        self, plan: Plan, ready_nodes: Sequence[ReadyNode], connector: Connector, say: Callable[[str], None]
    ) -> None:
        self.plan, self.ready_nodes = plan, {ready_node.name: ready_node for ready_node in ready_nodes}
        self._connector, self._say = connector, say
        self.group_runs: list[GroupRun] = []
        self.networks: dict[str, Network] = {}
        self.lost: dict[str, str] = {}
        self.fallen_back: dict[str, Network] = {}

    def is_out(self, host: str) -> bool:
        return host in self.lost or host in self.fallen_back

    def needs_rdma(self, host: str) -> bool:
        """Sockets that the command line or the role asks for are no fall-back."""
        node = self.ready_nodes[host].node
        env = node.role.spec("nccl", NcclSpec).conf | node.env | self.plan.settings.env
        wants_sockets = env.get("NCCL_IB_DISABLE") == "1" or env.get("NCCL_NET", "").lower() == "socket"
        devices = node.role.spec("rdma", RdmaSpec).devices.values()
        has_cards = any(device.state == "active" and device.count != 0 for device in devices)
        return self.plan.on_gpus and has_cards and not wants_sockets

    def _group_run(self, scope: str, hosts: Sequence[str]) -> GroupRun:
        plan, ready_nodes = self.plan, [self.ready_nodes[host] for host in hosts]
        nodes, ranks = (
            [ready_node.node for ready_node in ready_nodes],
            sum(ready_node.ranks for ready_node in ready_nodes),
        )
        group_run = GroupRun(scope, list(hosts), ranks, plan.cases(scope, nodes), plan.thresholds(scope, nodes))
        # NCCL reads its algorithm once, so each needs processes of its own.
        for algorithm in dict.fromkeys(case.algorithm for case in group_run.cases):
            cases = [case for case in group_run.cases if case.algorithm == algorithm]
            attempt = RUNNERS[plan.backend](Job(plan, ready_nodes, cases, self._connector))
            for case, (size, seconds) in attempt.timings.items():
                figure = bus_bandwidth(size, seconds, ranks, case.collective)
                group_run.measured[case] = {"bytes": size, "seconds": seconds, "bus_bandwidth_gbs": figure}
            group_run.error, group_run.warning = attempt.error, group_run.warning or attempt.warning
            group_run.software |= attempt.software
            self.networks |= attempt.networks
            for host, network in attempt.networks.items():
                if network.is_sockets and self.needs_rdma(host):
                    self.fallen_back[host] = network
            if group_run.error:
                self._ping(ready_nodes, 0)  # a launcher's other nodes have no worker that would notice
            for ready_node in ready_nodes:
                if ready_node.session.closed:
                    self.lost[ready_node.name] = group_run.error or group_run.warning or "the connection was lost"
            if group_run.error or any(map(self.is_out, hosts)):
                break
        return group_run

    def _ping(self, ready_nodes: Sequence[ReadyNode], if_idle_for: float) -> None:
        """An agent that hears nothing for long takes its controller for dead."""

        def ping(ready_node: ReadyNode) -> None:
            with contextlib.suppress(TransportError, AgentError):
                ready_node.session.call("probes", "clock", self._connector.deadline())

        self._connector.each(ping, [s for s in ready_nodes if time.monotonic() - s.session.last_used >= if_idle_for])

    def run(self, scope: str, groups: Sequence[Sequence[str]]) -> list[GroupRun]:
        """In the groups' order. Those that share a node wait their turn."""
        group_runs: dict[int, GroupRun] = {}
        while len(group_runs) < len(groups):
            busy: set[str] = set()
            turn = []
            for number, group in enumerate(groups):
                if number not in group_runs and busy.isdisjoint(group):
                    turn.append(number)
                    busy.update(group)
            ranks = sum(self.ready_nodes[host].ranks for host in busy)
            how = {"node": "Inside each node", "pairs": "In pairs", "all": "All together"}[scope]
            self._say(f"{how}: {counted(ranks, 'rank')} on {counted(len(busy), 'node')} ({self.plan.backend})")
            self._ping(list(self.ready_nodes.values()), _IDLE_SECONDS)
            done = self._connector.each(lambda number: self._group_run(scope, groups[number]), turn, width=len(turn))
            group_runs |= dict(zip(turn, done, strict=True))
            self.group_runs += done
        return [group_runs[number] for number in range(len(groups))]
