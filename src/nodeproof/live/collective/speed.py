"""What counts as slow where no role has a threshold: much less than the fleet's median, or than a node's own past."""

import hashlib
import json
import statistics
from collections.abc import Sequence

from nodeproof.live.collective.scheduler import Heat, Track
from nodeproof.live.collective.settings import Plan

FEWEST_FOR_A_MEDIAN = 4
_FEWEST_EARLIER_RUNS = 3
_LARGE_ON_GPUS, _LARGE_ON_CPUS = 32 << 20, 256 << 10


def share(plan: Plan) -> float:
    """Of the usual, below which is slow. On a CPU, other work easily halves a figure."""
    return 0.8 if plan.on_gpus else 0.1


def comparable(plan: Plan, heat: Heat) -> float | None:
    """The heat's figure, unless a threshold judges the scope or the buffer is so small that latency decides."""
    large = heat.cases[0].size >= (_LARGE_ON_GPUS if plan.on_gpus else _LARGE_ON_CPUS)
    return heat.bandwidth() if large and not heat.thresholds else None


def _measure(plan: Plan, heat: Heat) -> str:
    """Names what was measured. Only figures of one name can be compared, so the history depends on its wording."""
    settings = plan.settings
    how = json.dumps([settings.env, settings.python, settings.nccl_tests, settings.mpi_command], sort_keys=True)
    digest = hashlib.sha256(how.encode()).hexdigest()[:8]
    return f"{plan.backend} over {plan.over}, {heat.scope}, {heat.ranks} ranks, {heat.cases[0]}, settings {digest}"


def best_heats(track: Track, hosts: Sequence[str]) -> dict[tuple[str, str], Heat]:
    """By measure and host. A slow partner cannot drag a node's best down."""
    best: dict[tuple[str, str], Heat] = {}
    wanted = set(hosts)
    for heat in sorted(track.heats, key=lambda heat: heat.bandwidth() or 0):
        if heat.bandwidth():
            measure = _measure(track.plan, heat)
            best |= {(measure, host): heat for host in heat.hosts if host in wanted}
    return best


def _behind(track: Track, hosts: Sequence[str]) -> dict[str, tuple[Heat, float]]:
    plan = track.plan
    behind: dict[str, tuple[Heat, float]] = {}
    for (measure, host), heat in best_heats(track, hosts).items():
        earlier, figure = plan.settings.earlier.get(measure, {}).get(host, ()), comparable(plan, heat)
        if figure and len(earlier) >= _FEWEST_EARLIER_RUNS:
            usual = statistics.median(earlier)
            behind |= {host: (heat, usual)} if figure < share(plan) * usual else {}
    return behind


def slower_than_before(track: Track, hosts: Sequence[str]) -> dict[str, str]:
    """Each is run again before it counts."""
    suspect = {id(heat): heat for heat, _ in _behind(track, hosts).values()}.values()
    for scope in dict.fromkeys(heat.scope for heat in suspect):
        groups = [heat.hosts for heat in suspect if heat.scope == scope and not any(map(track.is_out, heat.hosts))]
        track.run(scope, groups)
    behind = _behind(track, hosts).items()
    return {host: f"{heat.shown()}; in earlier runs it had {usual:.3g}" for host, (heat, usual) in behind}
