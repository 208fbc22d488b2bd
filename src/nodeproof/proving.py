"""Live tests on a site's nodes: launching them, and following a failure with the role checks that could explain it."""

import importlib
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nodeproof.engine.judge import judge
from nodeproof.errors import InputError, did_you_mean
from nodeproof.history.figures import earlier_figures
from nodeproof.live.launch import Launch, Launched, launched, submit_host
from nodeproof.live.outcome import Outcome
from nodeproof.live.participants import participant
from nodeproof.live.readiness import NotReady
from nodeproof.live.slurm_jobs import SubmitHost
from nodeproof.results import Result, Status, kind_of, unreachable
from nodeproof.surveying import Surveyor
from nodeproof.transport.endpoint import Endpoint

# The likeliest explanation first.
_EXPLAINING = {
    "ports": ("firewall", "ports", "network", "sysctl"),
    "rdma": ("limits", "rdma", "nccl", "network"),
    "collective": ("gpu", "nccl", "firewall", "ports", "network", "rdma", "limits"),
}
_NAMES_ITS_CAUSE = re.compile(" by (rule `|the drop policy of )")
_MOST_EXPLAINED = 64
_HOSTS_TRIED = 3


def default_settings(test: str, **given: Any) -> Any:
    return importlib.import_module(f"nodeproof.live.{test}").Settings(**given)


def find_submit_host(cluster: Surveyor, named: str | None = None) -> SubmitHost:
    """This machine if it has Slurm's commands; then the hosts without GPUs, which login and head nodes are."""
    everyone = cluster.site.everyone
    if named and named not in everyone:
        raise InputError(f"--submit-from: no play has a host called '{named}'{did_you_mean(named, everyone)}")
    likeliest = [named] if named else sorted(everyone, key=lambda host: "gpu" in everyone[host].role.specs)
    here = [Endpoint("this machine", local=True)] if shutil.which("sbatch") and not named else []
    conf = getattr(next(iter(everyone.values())).role.specs.get("slurm"), "conf_path", None)
    candidates = [*here, *(everyone[host].endpoint for host in likeliest[:_HOSTS_TRIED])]
    env = {"SLURM_CONF": conf} if conf else {}
    return submit_host(candidates, cluster.connector, env, cluster.options.as_user, list(everyone))


def _left_out(test: str, how: Launched) -> list[Result]:
    return [
        Result(host, f"live.{test}", why.status, "", "not tested", str(why), why.fix)
        if isinstance(why, NotReady)
        else unreachable(host, str(why), why.fix)
        for host, why in how.left_out.items()
    ]


def _explained(cluster: Surveyor, test: str, outcome: Outcome, env: dict[str, str]) -> list[Result]:
    failing = [each.host for each in outcome.results if each.status is Status.FAIL and "lost" not in each.actual]
    blamed = outcome.details["blamed"]
    suspects = {*blamed["nodes"], *(node for link in blamed["links"] for node in link)} or set(failing)
    hosts = [host for host in dict.fromkeys(failing) if host in suspects][:_MOST_EXPLAINED]
    kinds = _EXPLAINING[test]
    checks = (each.result for each in judge(cluster.survey(hosts, only=kinds, skip=(), job_env=env)))
    causes = sorted(
        (each for each in checks if each.status is Status.FAIL), key=lambda each: kinds.index(kind_of(each.check))
    )
    likeliest = {cause.host: cause for cause in reversed(causes)}

    def with_cause(result: Result) -> Result:
        if result.status is not Status.FAIL or not (cause := likeliest.get(result.host)):
            return result
        if _NAMES_ITS_CAUSE.search(result.message) or result.check == "live.ports.names":
            return result
        return replace(result, message=f"{result.message}; likely because {cause.message}", fix=result.fix or cause.fix)

    return [*map(with_cause, outcome.results), *causes]


def live_test(
    cluster: Surveyor, test: str, hosts: Sequence[str], settings: Any, launch: Launch, explain: bool = True
) -> Outcome:
    site = cluster.site
    if test == "collective":
        settings = replace(settings, earlier=earlier_figures(cluster.history))
    nodes = [participant(site.everyone[host], cluster.options.as_user) for host in hosts]
    has_slurm = any("slurm" in site.everyone[host].role.specs for host in hosts)
    asks_slurm = launch.launcher == "slurm" or (has_slurm and not (launch.launcher == "ssh" and launch.force))
    find_desk = (lambda: find_submit_host(cluster, launch.submit_from)) if asks_slurm else None
    with launched(nodes, launch, cluster.connector, find_desk, cluster.say) as how:
        outcome = Outcome(_left_out(test, how), {"blamed": {"nodes": [], "links": []}, "launcher": how.launcher})
        if how.left_out and len(how.nodes) == 1 and not how.nodes[0].has_gpus and test == "collective":
            # Its summing with itself would pass for a test of the nodes that were asked for.
            how.left_out[how.nodes.pop().name] = NotReady(Status.SKIP, "no other node could take part")
            outcome.results = _left_out(test, how)
        if how.nodes:
            outcome += importlib.import_module(f"nodeproof.live.{test}").run(
                how.nodes, settings, how.connector, cluster.say
            )
    order = {host: place for place, host in enumerate(hosts)}
    outcome.results.sort(key=lambda result: order[result.host])
    if explain and any(result.status is Status.FAIL for result in outcome.results):
        cluster.say("Looking for the cause")
        outcome.results = _explained(cluster, test, outcome, getattr(settings, "env", {}))
    return outcome


def verification(cluster: Surveyor, test: str, hosts: Sequence[str]) -> list[Result]:
    """Over SSH, since the nodes may be drained. A few connections disturb no job, so `ports` runs beside them."""
    launch = Launch("ssh", force=test == "ports")
    return live_test(cluster, test, hosts, default_settings(test), launch, explain=False).results
