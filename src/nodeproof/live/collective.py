"""An all-reduce over the chosen nodes, with every sum checked."""

import secrets
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from nodeproof.formats import nvidia
from nodeproof.formats.intervals import Intervals
from nodeproof.live.crew import Crew, Worker
from nodeproof.live.outcome import Outcome
from nodeproof.live.readiness import NotReady, Participant, idle_gpus, require_user
from nodeproof.results import Result, Status, unreachable
from nodeproof.transport.connector import Connector
from nodeproof.transport.endpoint import AgentError, TransportError
from nodeproof.transport.session import Session

DEFAULT_BYTES = {"nccl": 64 << 20, "tcp": 4 << 20}
_STAGES = ("start", "set-up", "init", "warm-up", "all-reduce", "clean-up")
_EXPECTED = "every rank gets the right sum"
_LOOK_FURTHER = "run `nodeproof check` on these nodes"
_LEAVING_SECONDS = 30


@dataclass(frozen=True)
class Settings:
    backend: str | None = None
    """Left out, nccl if any role has GPUs, else tcp."""
    size: int | None = None
    iterations: int = 5
    deadline: float = 120
    force: bool = False
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Seat:
    node: Participant
    session: Session
    ranks: int


def bus_bandwidth(size: int, seconds: float, ranks: int) -> float | None:
    """In GB/s, as nccl-tests defines it. One rank only copies, which says nothing of any link."""
    return size / seconds / 1e9 * 2 * (ranks - 1) / ranks if ranks > 1 else None


def _named(workers: Sequence[Worker]) -> str:
    hosts = list(dict.fromkeys(worker.host for worker in workers))
    ranks = Intervals.of((int(worker.name), int(worker.name)) for worker in workers)
    return f"rank{'s' * (len(workers) > 1)} {ranks} ({', '.join(hosts[:4])}{', ...' * (len(hosts) > 4)})"


def _first_warning(workers: Sequence[Worker], unless_in: str = "") -> str:
    lines = (line for worker in workers for line in worker.log.splitlines() if "NCCL WARN " in line)
    warning = next(lines, "").partition("NCCL WARN ")[2].strip()
    return f" (NCCL: {warning})" if warning not in unless_in else ""


def _what_went_wrong(workers: Sequence[Worker], deadline: float) -> str:
    # A death comes first: its peers' errors are echoes, and may be heard sooner.
    if failed := sorted((each for each in workers if each.error), key=lambda each: (not each.died, each.failed_at)):
        first = failed[0]
        alike = [worker for worker in failed if (worker.error, worker.stage) == (first.error, first.stage)]
        return f"{_named(alike)} failed in {first.stage}: {first.error}{_first_warning([first], first.error)}"
    stuck: dict[tuple[str, str], list[Worker]] = defaultdict(list)
    for worker in (worker for worker in workers if worker.pending):
        stuck[worker.stage, worker.doing].append(worker)
    # Whoever is furthest behind, or cannot connect, holds up the rest.
    order = sorted(stuck, key=lambda key: (_STAGES.index(key[0]) if key[0] in _STAGES else 0, "waiting" in key[1]))
    told = (f"{_named(stuck[key])} stuck in {', '.join(filter(None, key))}" for key in order[:3])
    return f"not done after {deadline:g} s: {'; '.join(told)}{_first_warning(workers)}"


def _all_reduce(seats: Sequence[_Seat], backend: str, settings: Settings, connector: Connector) -> dict[str, Any]:
    places = [(seat, device) for seat in seats for device in range(seat.ranks)]
    size = max(4, (settings.size or DEFAULT_BYTES[backend]) // 4 * 4)
    common = {
        "backend": backend,
        "nodes": len(seats),
        "ranks": len(places),
        "bytes": size,
        "iterations": settings.iterations,
    }
    token = secrets.token_hex(16)
    jobs = {
        Worker(seat.session, str(rank), seat.node.env | settings.env): common
        | {"rank": rank, "device": device, "library": seat.node.library, "token": token}
        for rank, (seat, device) in enumerate(places)
    }
    workers, deadline = list(jobs), time.monotonic() + settings.deadline
    measured, leaving = None, min(_LEAVING_SECONDS, settings.deadline)
    with Crew("collective", workers, seats[0].node.user, connector) as crew:
        ready = crew.phase(jobs.get, deadline)
        prepared = [worker.answer for worker in workers]
        if ready and crew.phase(lambda _: prepared[0]["meeting"], deadline) and crew.phase(lambda _: "go", deadline):
            seconds = statistics.fmean(float(worker.answer["seconds"]) for worker in workers)
            measured = common | {
                "seconds": seconds,
                "bus_bandwidth_gbs": bus_bandwidth(size, seconds, len(workers)),
                "devices": sorted({str(each["device"]) for each in prepared if "device" in each}),
                "nccl": sorted({nvidia.nccl_version(int(each["nccl"])) for each in prepared if "nccl" in each}),
                "interfaces": sorted({str(each["interface"]) for each in prepared if "interface" in each}),
            }
            if crew.phase(lambda _: "leave", time.monotonic() + leaving):
                return measured
    # Only now, with the crew stopped, are the logs in.
    if measured:
        return measured | {"warning": _what_went_wrong(workers, leaving)}
    return common | {"error": _what_went_wrong(workers, settings.deadline)}


def _result(host: str, check: str, measured: dict[str, Any]) -> Result:
    if "error" in measured:
        fix = _LOOK_FURTHER
        if "connecting to rank" in measured["error"]:
            fix = f"let these nodes reach each other's ephemeral ports on that address; {fix}"
        return Result(host, check, Status.FAIL, _EXPECTED, "the all-reduce failed", measured["error"], fix)
    bandwidth, ranks = measured["bus_bandwidth_gbs"], measured["ranks"]
    actual = f"right on {ranks} ranks; bus bandwidth {bandwidth:.3g} GB/s" if ranks > 1 else "right on a single rank"
    means = f"TCP on {', '.join(measured['interfaces'])}; no GPU or RDMA card was tested"
    if measured["backend"] == "nccl":
        means = f"NCCL {', '.join(measured['nccl'])} on {', '.join(measured['devices'])}"
    size = measured["bytes"]
    shown = f"{size >> 20} MiB" if size % (1 << 20) == 0 else f"{size} bytes"
    alone = "; on one node, so no link between nodes was tested" if measured["nodes"] == 1 else ""
    if "warning" in measured:
        message = f"the sums were right, but then {measured['warning']}"
        return Result(host, check, Status.WARN, _EXPECTED, actual, message, _LOOK_FURTHER)
    return Result(host, check, Status.PASS, _EXPECTED, actual, f"{shown} all-reduce over {means}{alone}")


def run(
    nodes: Sequence[Participant],
    settings: Settings,
    connector: Connector,
    say: Callable[[str], None] = lambda progress: None,
) -> Outcome:
    some_have_gpus = any(node.has_gpus for node in nodes)
    backend = settings.backend or ("nccl" if some_have_gpus else "tcp")
    check = f"live.collective.{backend}"
    sessions: list[Session] = []

    def seat(node: Participant) -> _Seat | Result:
        if backend == "nccl" and some_have_gpus and not node.has_gpus:
            return Result(node.name, check, Status.SKIP, message="its role has no GPUs")
        deadline, env = connector.deadline(), node.env | settings.env
        try:
            sessions.append(session := connector.acquire(node.endpoint, deadline))
            require_user(node, session, deadline)
            ranks = idle_gpus(node, session, env, settings.force, deadline) if backend == "nccl" else 1
        except (TransportError, AgentError) as error:
            return unreachable(node.name, str(error), getattr(error, "fix", ""))
        except NotReady as error:
            return Result(node.name, check, error.status, _EXPECTED, "not tested", str(error), error.fix)
        return _Seat(node, session, ranks)

    try:
        found = connector.each(seat, nodes)
        measured = None
        if seats := [each for each in found if isinstance(each, _Seat)]:
            say(f"All-reduce over {sum(each.ranks for each in seats)} ranks on {len(seats)} nodes ({backend})")
            measured = _all_reduce(seats, backend, settings, connector)
    finally:
        for session in sessions:
            connector.release(session)
    results = [each if isinstance(each, Result) else _result(each.node.name, check, measured or {}) for each in found]
    # A failed collective fails every node in it. Only one that fails by itself is known to be at fault.
    blamed = [each.host for each in found if isinstance(each, Result) and each.status is Status.FAIL]
    return Outcome(results, {"blamed": {"nodes": blamed, "links": []}, "collectives": [measured] if measured else []})
