"""One result for each node, from all the groups that it ran in."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from nodeproof.formats.sizes import shown_size
from nodeproof.formats.wording import counted
from nodeproof.live.collective import speed
from nodeproof.live.collective.narrowing import EXPECTED, LOOK_FURTHER, Narrowing
from nodeproof.live.collective.scheduler import GroupRun, Scheduler
from nodeproof.live.collective.settings import SCOPES
from nodeproof.live.outcome import Outcome, lost
from nodeproof.results import Result, Status

_RDMA = "NCCL uses the RDMA cards that the role declares"


def _devices(scheduler: Scheduler, group_run: GroupRun) -> list[str]:
    return sorted({device for host in group_run.hosts for device in scheduler.ready_nodes[host].devices})


def _records(scheduler: Scheduler, group_run: GroupRun) -> list[dict[str, Any]]:
    plan = scheduler.plan
    common = {
        "backend": plan.backend,
        "scope": group_run.scope,
        "nodes": len(group_run.hosts),
        "hosts": group_run.hosts,
    }
    common |= {"ranks": group_run.ranks, "iterations": plan.settings.iterations}
    if group_run.error:
        return [common | {"error": group_run.error}]
    networks = sorted({scheduler.networks[host].name for host in group_run.hosts if host in scheduler.networks})
    common |= group_run.software | {"devices": _devices(scheduler, group_run), "networks": networks}
    common |= {"warning": group_run.warning} if group_run.warning else {}
    return [
        common | {"collective": case.collective, "dtype": case.dtype, "algorithm": case.algorithm} | figures
        for case, figures in group_run.measured.items()
    ]


def _means(scheduler: Scheduler, group_run: GroupRun) -> str:
    software = {name: ", ".join(versions) for name, versions in group_run.software.items()}
    means = {
        "tcp": f"TCP on {software.get('interfaces')}",
        "nccl": f"NCCL {software.get('nccl')}",
        "torch": f"PyTorch {software.get('torch')} with {scheduler.plan.over}",
        "nccl-tests": "nccl-tests",
    }[scheduler.plan.backend]
    devices = ", ".join(_devices(scheduler, group_run))
    return f"{means} on {devices}" if devices else f"{means}; no GPU or RDMA card was tested"


def _passing(scheduler: Scheduler, group_run: GroupRun) -> tuple[str, str]:
    """What was found, and the message."""
    first, figure, more = group_run.cases[0], group_run.bandwidth(), len(group_run.cases) - 1
    found = f"right on {group_run.ranks} ranks; bus bandwidth {figure:.3g} GB/s" if figure else "right on a single rank"
    others = f" and {counted(more, 'more case')}" if more else ""
    alone = "; on one node, so no link between nodes was tested" if len(group_run.hosts) == 1 else ""
    what = f"{shown_size(group_run.measured[first]['bytes'])} {first.collective}{others}"
    return found, f"{what} over {_means(scheduler, group_run)}{alone}"


class _Verdicts:
    def __init__(self, narrowing: Narrowing) -> None:
        self.narrowing, self.scheduler = narrowing, narrowing.scheduler
        self.slower = speed.slower_than_before(self.scheduler, narrowing.healthy)
        healthy = set(narrowing.healthy)
        self.passed: dict[str, list[GroupRun]] = defaultdict(list)
        self.unexplained: dict[str, str] = {}
        for group_run in self.scheduler.group_runs:
            fair = not any(map(self.scheduler.is_out, group_run.hosts))
            if fair and not group_run.problem:
                for host in group_run.hosts:
                    self.passed[host].append(group_run)
            if group_run.error and healthy.issuperset(group_run.hosts):
                self.unexplained |= dict.fromkeys(group_run.hosts, group_run.error)

    def _of_a_healthy_node(self, host: str, group_runs: Sequence[GroupRun]) -> tuple[Status, str, str, str]:
        scheduler = self.scheduler
        if not group_runs:
            return Status.UNKNOWN, "not tested", "it has no partner", "choose more nodes"
        found, message = _passing(scheduler, max(reversed(group_runs), key=lambda group_run: len(group_run.hosts)))
        if (
            scheduler.needs_rdma(host)
            and host not in scheduler.networks
            and any(len(group_run.hosts) > 1 for group_run in group_runs)
        ):
            why = "the results were right, but NCCL's log does not say whether it used RDMA"
            return Status.UNKNOWN, found, why, "leave NCCL_DEBUG, NCCL_DEBUG_SUBSYS and NCCL_DEBUG_FILE out of --env"
        if host in self.unexplained:
            return Status.WARN, found, f"it passed, but failed before: {self.unexplained[host]}", "test it again"
        if warning := next(filter(None, (group_run.warning for group_run in group_runs)), ""):
            return Status.WARN, found, f"the results were right, but then {warning}", LOOK_FURTHER
        if host in self.slower:
            return Status.WARN, "slower than it used to be", self.slower[host], "see what changed: `nodeproof history`"
        return Status.PASS, found, message, ""

    def result(self, host: str) -> Result:
        scheduler, check = self.scheduler, self.scheduler.plan.check
        if network := scheduler.fallen_back.get(host):
            message = "NCCL fell back from RDMA to sockets" + (f" ({network.why})" if network.why else "")
            fix = (
                "see `nodeproof check --only rdma --only nccl`; if sockets are meant, set NCCL_NET: Socket in nccl.conf"
            )
            return Result(host, check, Status.FAIL, _RDMA, "Using network Socket", message, fix)
        if host in scheduler.lost:
            fix = "see whether the node is up, and read its kernel log"
            return lost(host, check, EXPECTED, scheduler.lost[host], fix)
        if host in self.narrowing.failed:
            return self.narrowing.failed[host]
        status, found, message, fix = self._of_a_healthy_node(host, self.passed[host])
        return Result(host, check, status, EXPECTED, found, message, fix)


def outcome_of(narrowing: Narrowing) -> Outcome:
    scheduler, verdicts = narrowing.scheduler, _Verdicts(narrowing)
    results = [verdicts.result(host) for host in scheduler.ready_nodes]
    figures: dict[str, dict[str, float | None]] = {}
    # Only a pass sets the standard for later runs.
    passed = [result.host for result in results if result.status is Status.PASS]
    for (measure, host), group_run in speed.best_runs(scheduler, passed).items():
        figures.setdefault(measure, {})[host] = group_run.bandwidth()
    widest_first = sorted(scheduler.group_runs, key=lambda group_run: SCOPES.index(group_run.scope))[
        ::-1
    ]  # and the latest first
    collectives = [record for group_run in widest_first for record in _records(scheduler, group_run)]
    details = {
        "blamed": {"nodes": [*scheduler.lost, *scheduler.fallen_back]},
        "collectives": collectives,
        "figures": figures,
    }
    return Outcome(results, narrowing.details) + Outcome([], details)
