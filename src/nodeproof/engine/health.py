"""Draining nodes that fail a critical check, and resuming them once they pass."""

import time
from collections import defaultdict
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from nodeproof.engine.drains import Drains, SlurmTrouble
from nodeproof.formats.hostlist import fold
from nodeproof.history.store import History
from nodeproof.resources.gpu import HARDWARE_FAULTS
from nodeproof.resources.kind import Role, matches_any
from nodeproof.results import SITE, Result, Run, Status, kind_of
from nodeproof.site.playbook import share_of

PURPOSE = "nodeproof check"
_FOR_A_PERSON = "hardware:"
_HARDWARE = (*HARDWARE_FAULTS, "rdma.*.counters", "rdma.*.pcie")
_DAY = 86400
_NEXT_BOOT_CHECK = "gpu.next_boot"
_DRAIN_CHECK = "slurm.drain"


def _reason(failing: list[Result]) -> str:
    hardware = [result for result in failing if matches_any(result.check, _HARDWARE)]
    first = (hardware or failing)[0]
    # Slurm keeps a reason on one line, and `scontrol show` cannot be read back if it holds Key=value.
    said = "".join(each if each.isprintable() and each not in '="' else " " for each in first.actual or first.message)
    return f"{_FOR_A_PERSON} " * bool(hardware) + f"{first.check} fails: {said}"[:200]


def _held_back(run: Run, hosts: list[str], why: str, fix: str) -> None:
    run.results += (Result(host, "drain", Status.WARN, "", "", why, fix, manual=True) for host in hosts)


def _doubt(cause: str, results: list[Result], critical: list[Result]) -> str:
    """Why a node that fails no critical check may not be resumed. A skipped check that did not drain it is no cause."""
    if unknown := [result.check for result in critical if result.status is Status.UNKNOWN]:
        return f"{unknown[0]} is unknown"
    again = [result for result in results if result.check == cause]
    if not again and kind_of(cause) not in ("live", "checks"):  # some checks are listed only while they fail
        again = [result for result in results if kind_of(result.check) == kind_of(cause)]
    judged = any(result.status not in (Status.SKIP, Status.UNKNOWN) for result in again)
    return "" if judged else f"{cause} was not checked again"


def _act(run: Run, roles: Mapping[str, Role], drains: Drains, history: History, max_drained: str, whole: bool) -> None:
    results: dict[str, list[Result]] = defaultdict(list)
    critical: dict[str, list[Result]] = defaultdict(list)
    for result in (result for result in run.results if result.host in run.facts):
        results[result.host].append(result)
        if result.check == _DRAIN_CHECK:  # or a drain would be its own reason to stay
            continue
        if result.check == _NEXT_BOOT_CHECK and result.check not in roles[result.host].critical:
            continue  # the node runs jobs until it is rebooted, so `gpu.*` does not drain it
        # A bare kind stands for checks that could not even be listed.
        kinds = [glob.partition(".")[0] for glob in roles[result.host].critical]
        if matches_any(result.check, roles[result.host].critical) or any(
            fnmatchcase(result.check, kind) for kind in kinds
        ):
            critical[result.host].append(result)
    if not drains.finds_slurm and any(result.status is Status.FAIL for own in critical.values() for result in own):
        raise SlurmTrouble("no node of this run has a Slurm daemon, so no failing node was drained")
    states = drains.refresh(run.facts)
    ours = {host for host, node in states.items() if drains.is_ours(node)}
    for_a_person = {host for host in ours if states[host].reason.startswith(f"{PURPOSE} {_FOR_A_PERSON}")}

    failing = {host: own for host in states if (own := [r for r in critical[host] if r.status is Status.FAIL])}
    recovered = []
    for host in (host for host in states if whole and host in ours and host not in failing):
        cause = states[host].reason.removeprefix(f"{PURPOSE} ").partition(" fails")[0]
        if host in for_a_person:
            why = f"it had a hardware fault, {cause.removeprefix(_FOR_A_PERSON).strip()}"
        else:
            why = _doubt(cause, results[host], critical[host])
        if why:
            _held_back(run, [host], f"it stays drained: {why}", "resume it by hand once it is known to be sound")
        else:
            recovered.append(host)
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

    new = [host for host in failing if not states[host].is_out]
    room = max(0, share_of(max_drained, len(drains.everyone)) - sum(map(drains.is_ours, drains.everyone)))
    _held_back(
        run,
        new[room:],
        f"it fails a critical check, but max_drained is {max_drained}",
        "look for a cause that the nodes share",
    )
    by_reason: dict[str, list[str]] = defaultdict(list)
    for host in [*new[:room], *(host for host in failing if host in ours and host not in for_a_person)]:
        if (reason := _reason(failing[host])).startswith(_FOR_A_PERSON) or host not in ours:
            by_reason[reason].append(host)
    for reason, hosts in by_reason.items():
        drains.drain(hosts, reason)
        run.details["drains"]["drained"] |= dict.fromkeys(hosts, reason)


def _as_left(result: Result, drains: dict[str, Any]) -> Result:
    """The nodes were read before this run drained or resumed them."""
    if result.check == _DRAIN_CHECK and result.host in drains["resumed"]:
        return Result(result.host, result.check, Status.PASS, result.expected, "in service", "this run resumed it")
    if result.check == _DRAIN_CHECK and result.status is Status.PASS and result.host in drains["drained"]:
        message = f"out of service, drained by this run: {drains['drained'][result.host]}"
        return Result(result.host, result.check, Status.FAIL, result.expected, "out of service", message, manual=True)
    return result


def drain_and_resume(
    run: Run, roles: Mapping[str, Role], drains: Drains, history: History, max_drained: str, whole: bool
) -> list[str]:
    """Records what it does in the run, and returns it in words. `whole` says that no check was left out."""
    run.details["drains"] = {"drained": {}, "resumed": []}
    try:
        _act(run, roles, drains, history, max_drained, whole)
    except SlurmTrouble as error:
        run.results.append(Result(SITE, "drain", Status.UNKNOWN, message=f"Slurm does not answer: {error}"))
    run.results = [_as_left(result, run.details["drains"]) for result in run.results]
    return [f"{what.capitalize()} {fold(hosts)}" for what, hosts in run.details["drains"].items() if hosts]
