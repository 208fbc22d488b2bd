"""Live tests on a site's nodes: launching them, and following a failure with the role checks that could explain it."""

import importlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nodeproof.check.judge import judge
from nodeproof.commands.context import RunContext
from nodeproof.errors import InputError, did_you_mean
from nodeproof.history.figures import earlier_figures
from nodeproof.live import job
from nodeproof.live.launch import Launch, Launched, launched
from nodeproof.live.outcome import Outcome
from nodeproof.live.participants import participant
from nodeproof.live.readiness import NotReady, Participant
from nodeproof.resources.kind import matches_any
from nodeproof.results import Result, Status, kind_of, unreachable
from nodeproof.slurm import submit_host
from nodeproof.slurm.client import NoSlurm, SubmitHost
from nodeproof.slurm.drains import APPLY

# The likeliest explanation first.
_EXPLAINING = {
    "ports": ("firewall", "ports", "network", "sysctl"),
    "rdma": ("limits", "rdma", "nccl", "network"),
    "collective": ("gpu", "nccl", "firewall", "ports", "network", "rdma", "limits"),
    "job": ("slurm", "limits", "gpu", "mounts", "network", "firewall", "ports"),
}
# A failing limit is no likely cause of a home that cannot be written.
_EXPLAINING_A_STAGE = {
    "user": ("slurm.uids",),
    "gpus": ("gpu", "slurm.gres"),
    "limits": ("limits",),
    "pair": ("firewall", "ports", "network"),
    "home": ("mounts", "slurm.uids"),
    "scratch": ("mounts", "slurm.uids"),
}
_EXPLAINING_A_LAUNCH = (
    *(f"slurm.{subject}" for subject in ("auth", "conf", "files", "gres", "hardware", "slurmd", "uids", "version")),
    *("ports.slurm*", "ports.srun", "network.hostname", "network.peer_names", "mounts"),
)
_NAMES_ITS_CAUSE = re.compile(" by (rule `|the drop policy of )")
_MOST_EXPLAINED = 64
_HOSTS_TRIED = 3


def default_settings(test: str, **given: Any) -> Any:
    return importlib.import_module(f"nodeproof.live.{test}").Settings(**given)


def _likeliest_controllers(cluster: RunContext) -> list[str]:
    everyone = cluster.site.everyone
    return sorted(everyone, key=lambda host: "gpu" in everyone[host].role.specs)


def find_submit_host(cluster: RunContext, named: str | None = None, as_root: bool = False) -> SubmitHost:
    """This machine if its Slurm is the inventory's; then the hosts without GPUs, which login and head nodes are."""
    everyone = cluster.site.everyone
    if named and named not in everyone:
        raise InputError(f"--submit-from: no play has a host called '{named}'{did_you_mean(named, everyone)}")
    likeliest = [named] if named else _likeliest_controllers(cluster)
    endpoints = [target.endpoint for target in everyone.values()]
    tries_here = not named and submit_host.may_be_in_the_cluster(endpoints, cluster.connector.timeout)
    here = [submit_host.THIS_MACHINE] if tries_here else []
    conf = getattr(next(iter(everyone.values())).role.specs.get("slurm"), "conf_path", None)
    hosts = [everyone[host].endpoint for host in likeliest[:_HOSTS_TRIED]]
    # Only the site's hosts are entered with -b.
    candidates = [*hosts, *here] if as_root and os.geteuid() else [*here, *hosts]
    env = {"SLURM_CONF": conf} if conf else {}
    return submit_host.first_that_answers(candidates, endpoints, cluster.connector, env, cluster.options.as_user)


def _left_out(test: str, how: Launched) -> list[Result]:
    return [
        Result(host, f"live.{test}", why.status, "", "not tested", str(why), why.fix)
        if isinstance(why, NotReady)
        else unreachable(host, str(why), why.fix)
        for host, why in how.left_out.items()
    ]


def _could_explain(cause: Result, stage: str | None) -> bool:
    """`stage` is where the node's test job stopped, if the test was that."""
    return stage is None or matches_any(cause.check, _EXPLAINING_A_STAGE.get(stage, _EXPLAINING_A_LAUNCH))


def _explained(cluster: RunContext, test: str, outcome: Outcome, env: dict[str, str]) -> list[Result]:
    failing = [each.host for each in outcome.results if each.status is Status.FAIL and "lost" not in each.actual]
    blamed = outcome.details["blamed"]
    suspects = {*blamed["nodes"], *(node for link in blamed["links"] for node in link)} or set(failing)
    hosts = [host for host in dict.fromkeys(failing) if host in suspects][:_MOST_EXPLAINED]
    kinds = _EXPLAINING[test]
    stages = {each["host"]: each["stage"] for each in outcome.details.get("jobs", ())}
    if stages:  # a node's key, uids and propagated limits are judged against the controller's
        hosts = list(dict.fromkeys([*hosts, *_likeliest_controllers(cluster)[:1]]))
    checks = (each.result for each in judge(cluster.survey(hosts, only=kinds, skip=(), job_env=env)))
    causes = sorted(
        (each for each in checks if each.status is Status.FAIL), key=lambda each: kinds.index(kind_of(each.check))
    )
    likeliest = {cause.host: cause for cause in reversed(causes) if _could_explain(cause, stages.get(cause.host))}

    def with_cause(result: Result) -> Result:
        if result.status is not Status.FAIL or not (cause := likeliest.get(result.host)):
            return result
        if _NAMES_ITS_CAUSE.search(result.message) or result.check == "live.ports.names":
            return result
        return replace(result, message=f"{result.message}; likely because {cause.message}", fix=result.fix or cause.fix)

    return [*map(with_cause, outcome.results), *causes]


def _job_test(cluster: RunContext, nodes: list[Participant], settings: job.Settings, launch: Launch) -> Outcome:
    if launch.launcher == "ssh":
        return job.not_run(nodes, Status.SKIP, "a job needs Slurm, and the launcher is ssh")
    is_declared = launch.submit_from or any("slurm" in node.role.specs for node in nodes)
    no_slurm = job.not_run(nodes, Status.SKIP, "no role has `slurm`", "add `slurm: {}` to one, or give --submit-from")
    if not (is_declared or settings.for_apply):  # an apply drains nodes whatever the roles declare
        return no_slurm
    nodes = [node if job.user_of(node) else replace(node, user=settings.owner) for node in nodes]
    try:
        as_root = bool(settings.for_apply) or any(map(job.user_of, nodes))
        host = find_submit_host(cluster, launch.submit_from, as_root)
    except NoSlurm as error:
        if not is_declared:
            return no_slurm
        return job.not_run(nodes, Status.UNKNOWN, f"Slurm does not answer: {error}", "see `nodeproof check`")
    try:
        return job.run(nodes, settings, launch.request, host, cluster.connector, cluster.say)
    finally:
        cluster.connector.release(host.session)


def _launched_test(cluster: RunContext, test: str, nodes: list[Participant], settings: Any, launch: Launch) -> Outcome:
    if test == "collective":
        settings = replace(settings, earlier=earlier_figures(cluster.history))
    has_slurm = any("slurm" in node.role.specs for node in nodes)
    asks_slurm = launch.launcher == "slurm" or (has_slurm and not (launch.launcher == "ssh" and launch.force))
    find_host = (lambda: find_submit_host(cluster, launch.submit_from)) if asks_slurm else None
    with launched(nodes, launch, cluster.connector, find_host, cluster.say) as how:
        outcome = Outcome(_left_out(test, how), {"blamed": {"nodes": [], "links": []}, "launcher": how.launcher})
        if how.left_out and len(how.nodes) == 1 and not how.nodes[0].has_gpus and test == "collective":
            # Its summing with itself would pass for a test of the nodes that were asked for.
            how.left_out[how.nodes.pop().name] = NotReady(Status.SKIP, "no other node could take part")
            outcome.results = _left_out(test, how)
        if how.nodes:
            outcome += importlib.import_module(f"nodeproof.live.{test}").run(
                how.nodes, settings, how.connector, cluster.say
            )
    return outcome


def live_test(
    cluster: RunContext, test: str, hosts: Sequence[str], settings: Any, launch: Launch, explain: bool = True
) -> Outcome:
    nodes = [participant(cluster.site.everyone[host], cluster.options.as_user) for host in hosts]
    if test == "job":
        outcome = _job_test(cluster, nodes, settings, launch)
    else:
        outcome = _launched_test(cluster, test, nodes, settings, launch)
    order = {host: place for place, host in enumerate(hosts)}
    outcome.results.sort(key=lambda result: order[result.host])
    if explain and any(result.status is Status.FAIL for result in outcome.results):
        cluster.say("Looking for the cause")
        outcome.results = _explained(cluster, test, outcome, getattr(settings, "env", {}))
    return outcome


def _limits_wrong_anyway(before: Sequence[Result]) -> frozenset[str]:
    """Those that a batch's own changes leave wrong: waived, manual, or fixed by slurm.conf, which changes last."""
    items = set()
    for result in before:
        kind, *parts = result.check.split(".")
        if kind != "limits" or not parts or result.status not in (Status.FAIL, Status.WAIVED):
            continue
        if result.manual or result.status is Status.WAIVED or parts[-1] == "propagation":
            items.add(parts[0])
    return frozenset(items)


def verification(cluster: RunContext, test: str, hosts: Sequence[str], before: Sequence[Result] = ()) -> list[Result]:
    """A play's `verify`, on nodes that the apply may have drained. `before` are the results that its plan rests on."""
    if test == "job":
        settings = job.Settings(excused_limits=_limits_wrong_anyway(before), for_apply=f"{APPLY} ")
        return live_test(cluster, test, hosts, settings, Launch(), explain=False).results
    # A few connections disturb no job, so `ports` runs beside them.
    launch = Launch("ssh", force=test == "ports")
    return live_test(cluster, test, hosts, default_settings(test), launch, explain=False).results
