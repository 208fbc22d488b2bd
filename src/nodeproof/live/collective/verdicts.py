"""One result for each node, from all the heats that it ran in."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from nodeproof.formats.sizes import shown_size
from nodeproof.formats.wording import counted
from nodeproof.live.collective import speed
from nodeproof.live.collective.narrowing import EXPECTED, LOOK_FURTHER, Narrowing
from nodeproof.live.collective.scheduler import Heat, Track
from nodeproof.live.collective.settings import SCOPES
from nodeproof.live.outcome import Outcome
from nodeproof.results import Result, Status

_RDMA = "NCCL uses the RDMA cards that the role declares"


def _devices(track: Track, heat: Heat) -> list[str]:
    return sorted({device for host in heat.hosts for device in track.seats[host].devices})


def _records(track: Track, heat: Heat) -> list[dict[str, Any]]:
    plan = track.plan
    common = {"backend": plan.backend, "scope": heat.scope, "nodes": len(heat.hosts), "hosts": heat.hosts}
    common |= {"ranks": heat.ranks, "iterations": plan.settings.iterations}
    if heat.error:
        return [common | {"error": heat.error}]
    networks = sorted({track.networks[host].name for host in heat.hosts if host in track.networks})
    common |= heat.software | {"devices": _devices(track, heat), "networks": networks}
    common |= {"warning": heat.warning} if heat.warning else {}
    return [
        common | {"collective": case.collective, "dtype": case.dtype, "algorithm": case.algorithm} | figures
        for case, figures in heat.measured.items()
    ]


def _means(track: Track, heat: Heat) -> str:
    software = {name: ", ".join(versions) for name, versions in heat.software.items()}
    means = {
        "tcp": f"TCP on {software.get('interfaces')}",
        "nccl": f"NCCL {software.get('nccl')}",
        "torch": f"PyTorch {software.get('torch')} with {track.plan.over}",
        "nccl-tests": "nccl-tests",
    }[track.plan.backend]
    devices = ", ".join(_devices(track, heat))
    return f"{means} on {devices}" if devices else f"{means}; no GPU or RDMA card was tested"


def _passing(track: Track, heat: Heat) -> tuple[str, str]:
    """What was found, and the message."""
    first, figure, more = heat.cases[0], heat.bandwidth(), len(heat.cases) - 1
    found = f"right on {heat.ranks} ranks; bus bandwidth {figure:.3g} GB/s" if figure else "right on a single rank"
    others = f" and {counted(more, 'more case')}" if more else ""
    alone = "; on one node, so no link between nodes was tested" if len(heat.hosts) == 1 else ""
    what = f"{shown_size(heat.measured[first]['bytes'])} {first.collective}{others}"
    return found, f"{what} over {_means(track, heat)}{alone}"


class _Verdicts:
    def __init__(self, narrowing: Narrowing) -> None:
        self.narrowing, self.track = narrowing, narrowing.track
        self.slower = speed.slower_than_before(self.track, narrowing.sound)
        sound = set(narrowing.sound)
        self.passed: dict[str, list[Heat]] = defaultdict(list)
        self.unexplained: dict[str, str] = {}
        for heat in self.track.heats:
            fair = not any(map(self.track.is_out, heat.hosts))
            for host in heat.hosts if fair and not heat.problem else ():
                self.passed[host].append(heat)
            if heat.error and sound.issuperset(heat.hosts):
                self.unexplained |= dict.fromkeys(heat.hosts, heat.error)

    def _of_a_sound_node(self, host: str, heats: Sequence[Heat]) -> tuple[Status, str, str, str]:
        track = self.track
        if not heats:
            return Status.UNKNOWN, "not tested", "it has no partner", "choose more nodes"
        found, message = _passing(track, max(reversed(heats), key=lambda heat: len(heat.hosts)))
        if track.needs_rdma(host) and host not in track.networks and any(len(heat.hosts) > 1 for heat in heats):
            why = "the results were right, but NCCL's log does not say whether it used RDMA"
            return Status.UNKNOWN, found, why, "leave NCCL_DEBUG, NCCL_DEBUG_SUBSYS and NCCL_DEBUG_FILE out of --env"
        if host in self.unexplained:
            return Status.WARN, found, f"it passed, but failed before: {self.unexplained[host]}", "test it again"
        if warning := next(filter(None, (heat.warning for heat in heats)), ""):
            return Status.WARN, found, f"the results were right, but then {warning}", LOOK_FURTHER
        if host in self.slower:
            return Status.WARN, "slower than it used to be", self.slower[host], "see what changed: `nodeproof history`"
        return Status.PASS, found, message, ""

    def result(self, host: str) -> Result:
        track, check = self.track, self.track.plan.check
        if network := track.fallen_back.get(host):
            message = "NCCL fell back from RDMA to sockets" + (f" ({network.why})" if network.why else "")
            fix = (
                "see `nodeproof check --only rdma --only nccl`; if sockets are meant, set NCCL_NET: Socket in nccl.conf"
            )
            return Result(host, check, Status.FAIL, _RDMA, "Using network Socket", message, fix)
        if host in track.lost:
            fix = "see whether the node is up, and read its kernel log"
            return Result(host, check, Status.FAIL, EXPECTED, "lost during the test", track.lost[host], fix)
        if host in self.narrowing.failed:
            return self.narrowing.failed[host]
        status, found, message, fix = self._of_a_sound_node(host, self.passed[host])
        return Result(host, check, status, EXPECTED, found, message, fix)


def outcome_of(narrowing: Narrowing) -> Outcome:
    track, verdicts = narrowing.track, _Verdicts(narrowing)
    results = [verdicts.result(host) for host in track.seats]
    figures: dict[str, dict[str, float | None]] = {}
    # Only a pass sets the standard for later runs.
    passed = [result.host for result in results if result.status is Status.PASS]
    for (measure, host), heat in speed.best_heats(track, passed).items():
        figures.setdefault(measure, {})[host] = heat.bandwidth()
    widest_first = sorted(track.heats, key=lambda heat: SCOPES.index(heat.scope))[::-1]  # and the latest first
    collectives = [record for heat in widest_first for record in _records(track, heat)]
    details = {"blamed": {"nodes": [*track.lost, *track.fallen_back]}, "collectives": collectives, "figures": figures}
    return Outcome(results, narrowing.details) + Outcome([], details)
