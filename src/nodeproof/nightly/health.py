"""Draining nodes that fail a critical check, and resuming them once they pass."""

import time
from collections import defaultdict
from collections.abc import Mapping
from fnmatch import fnmatchcase

from nodeproof.engine.drains import Drains, SlurmTrouble
from nodeproof.formats.hostlist import fold
from nodeproof.history.store import History
from nodeproof.resources.gpu import HARDWARE_FAULTS
from nodeproof.resources.kind import Role, matches_any
from nodeproof.results import SITE, Result, Run, Status
from nodeproof.site.playbook import share_of

PURPOSE = "nodeproof check"
_FOR_A_PERSON = "hardware:"
_HARDWARE = (*HARDWARE_FAULTS, "rdma.*.counters", "rdma.*.pcie")
_DAY = 86400


def _reason(failing: list[Result]) -> str:
    hardware = [result for result in failing if matches_any(result.check, _HARDWARE)]
    first = (hardware or failing)[0]
    # Slurm keeps a reason on one line, and `scontrol show` cannot be read back if it holds Key=value.
    said = "".join(each if each.isprintable() and each not in '="' else " " for each in first.actual or first.message)
    return f"{_FOR_A_PERSON} " * bool(hardware) + f"{first.check} fails: {said}"[:200]


def _held_back(run: Run, hosts: list[str], why: str, fix: str) -> None:
    run.results += (Result(host, "drain", Status.WARN, "", "", why, fix, manual=True) for host in hosts)


def _act(run: Run, roles: Mapping[str, Role], drains: Drains, history: History, max_drained: str, whole: bool) -> None:
    critical: dict[str, list[Result]] = defaultdict(list)
    for result in (result for result in run.results if result.host in run.facts):
        # A bare kind stands for checks that could not even be listed.
        kinds = [glob.partition(".")[0] for glob in roles[result.host].critical]
        if matches_any(result.check, roles[result.host].critical) or any(
            fnmatchcase(result.check, kind) for kind in kinds
        ):
            critical[result.host].append(result)
    states = drains.refresh(run.facts)
    ours = {host for host, node in states.items() if drains.is_ours(node)}
    for_a_person = {host for host in ours if states[host].reason.startswith(f"{PURPOSE} {_FOR_A_PERSON}")}

    def passes_again(host: str) -> bool:
        # The check that it was drained for must have run: a live test, say, may not have.
        cause = states[host].reason.removeprefix(f"{PURPOSE} ").partition(" fails")[0]
        retested = not cause.startswith(("live.", "checks.")) or any(result.check == cause for result in critical[host])
        return retested and all(result.status in (Status.PASS, Status.WARN, Status.WAIVED) for result in critical[host])

    recovered = [host for host in states if whole and host in ours - for_a_person and passes_again(host)]
    today = {
        host for each in history.details_since(time.time() - _DAY) for host in each.get("drains", {}).get("resumed", ())
    }
    _held_back(
        run,
        [host for host in recovered if host in today],
        "it stays drained: it was resumed once today already",
        "resume it by hand, or wait",
    )
    if resumed := [host for host in recovered if host not in today]:
        drains.resume(resumed)
        run.details["drains"]["resumed"] = resumed

    failing = {host: own for host in states if (own := [r for r in critical[host] if r.status is Status.FAIL])}
    new = [host for host in failing if not states[host].is_out]
    room = max(0, share_of(max_drained, len(drains.everyone)) - sum(map(drains.is_ours, drains.everyone)))
    _held_back(
        run,
        new[room:],
        f"it fails a critical check, but max_drained is {max_drained}",
        "look for a cause that the nodes share",
    )
    by_reason: dict[str, list[str]] = defaultdict(list)
    for host in [*new[:room], *(host for host in failing if host in ours - for_a_person)]:
        if (reason := _reason(failing[host])).startswith(_FOR_A_PERSON) or host not in ours:
            by_reason[reason].append(host)
    for reason, hosts in by_reason.items():
        drains.drain(hosts, reason)
        run.details["drains"]["drained"] |= dict.fromkeys(hosts, reason)


def drain_and_resume(
    run: Run, roles: Mapping[str, Role], drains: Drains, history: History, max_drained: str, whole: bool
) -> list[str]:
    """Records what it does in the run, and returns it in words. `whole` says that no check was left out."""
    run.details["drains"] = {"drained": {}, "resumed": []}
    try:
        _act(run, roles, drains, history, max_drained, whole)
    except SlurmTrouble as error:
        run.results.append(Result(SITE, "drain", Status.UNKNOWN, message=f"Slurm does not answer: {error}"))
    return [f"{what.capitalize()} {fold(hosts)}" for what, hosts in run.details["drains"].items() if hosts]
