"""What counts as slow where no role has a threshold: much less than the fleet's median, or than a node's own past."""

import hashlib
import json
import statistics
from collections.abc import Sequence

from nodeproof.live.collective.scheduler import GroupRun, Scheduler
from nodeproof.live.collective.settings import Plan

FEWEST_FOR_A_MEDIAN = 4
_FEWEST_EARLIER_RUNS = 3
_LARGE_ON_GPUS, _LARGE_ON_CPUS = 32 << 20, 256 << 10


def share(plan: Plan) -> float:
    """Of the usual, below which is slow. On a CPU, other work easily halves a figure."""
    return 0.8 if plan.on_gpus else 0.1


def comparable(plan: Plan, group_run: GroupRun) -> float | None:
    """The run's figure, unless a threshold judges the scope or the buffer is so small that latency decides."""
    large = group_run.cases[0].size >= (_LARGE_ON_GPUS if plan.on_gpus else _LARGE_ON_CPUS)
    return group_run.bandwidth() if large and not group_run.thresholds else None


def _measure(plan: Plan, group_run: GroupRun) -> str:
    """Names what was measured. Only figures of one name can be compared, so the history depends on its wording."""
    settings = plan.settings
    how = json.dumps([settings.env, settings.python, settings.nccl_tests, settings.mpi_command], sort_keys=True)
    digest = hashlib.sha256(how.encode()).hexdigest()[:8]
    what = f"{group_run.scope}, {group_run.ranks} ranks, {group_run.cases[0]}"
    return f"{plan.backend} over {plan.over}, {what}, settings {digest}"


def best_runs(scheduler: Scheduler, hosts: Sequence[str]) -> dict[tuple[str, str], GroupRun]:
    """By measure and host. A slow partner cannot drag a node's best down."""
    best: dict[tuple[str, str], GroupRun] = {}
    wanted = set(hosts)
    for group_run in sorted(scheduler.group_runs, key=lambda group_run: group_run.bandwidth() or 0):
        if group_run.bandwidth():
            measure = _measure(scheduler.plan, group_run)
            best |= {(measure, host): group_run for host in group_run.hosts if host in wanted}
    return best


def _behind(scheduler: Scheduler, hosts: Sequence[str]) -> dict[str, tuple[GroupRun, float]]:
    plan = scheduler.plan
    behind: dict[str, tuple[GroupRun, float]] = {}
    for (measure, host), group_run in best_runs(scheduler, hosts).items():
        earlier, figure = plan.settings.earlier.get(measure, {}).get(host, ()), comparable(plan, group_run)
        if figure and len(earlier) >= _FEWEST_EARLIER_RUNS:
            usual = statistics.median(earlier)
            behind |= {host: (group_run, usual)} if figure < share(plan) * usual else {}
    return behind


def slower_than_before(scheduler: Scheduler, hosts: Sequence[str]) -> dict[str, str]:
    """Each is run again before it counts."""
    suspect = {id(group_run): group_run for group_run, _ in _behind(scheduler, hosts).values()}.values()
    for scope in dict.fromkeys(group_run.scope for group_run in suspect):
        groups = [
            group_run.hosts
            for group_run in suspect
            if group_run.scope == scope and not any(map(scheduler.is_out, group_run.hosts))
        ]
        scheduler.run(scope, groups)
    behind = _behind(scheduler, hosts).items()
    return {host: f"{group_run.shown()}; in earlier runs it had {usual:.3g}" for host, (group_run, usual) in behind}
