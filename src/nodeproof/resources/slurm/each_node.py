"""The checks that every node of a Slurm cluster gets, with nothing declared."""

import contextlib
from collections.abc import Iterator

from nodeproof.facts import NoEvidence
from nodeproof.formats import FormatError
from nodeproof.formats.slurm_conf import Settings
from nodeproof.probe import Probe
from nodeproof.resources.kind import Fleet, Node, Rounds
from nodeproof.resources.slurm import daemons, identity, job_files, nodes, state
from nodeproof.resources.slurm.cluster import Cluster, Member
from nodeproof.resources.slurm.nodes import Nodes
from nodeproof.resources.verdict import Finding, attempt, failed, no_evidence, warned
from nodeproof.slurm.names import Host

FIRST_PROBES = (daemons.RUNNING_SLURMDBD, identity.RUNNING_MUNGED)


def probes(member: Member) -> list[Probe]:
    """For the round in which the controller is asked, so that a dead one costs one wait."""
    queries: list[Probe] = []
    with contextlib.suppress(NoEvidence, FormatError):  # judging meets it again, and reports it
        if member.conf:
            queries += [*daemons.probes(member), *identity.probes(member), *job_files.probes(member)]
    return queries


def later_rounds(member: Member) -> Rounds:
    with contextlib.suppress(NoEvidence, FormatError):
        if member.conf:
            yield from identity.later_rounds(member)
    yield from daemons.settling_rounds(member)
    yield from nodes.settling_rounds(member)


def _has_gpus(host: str, fleet: Fleet) -> bool:
    spec = fleet.roles[host].specs.get("gpu")
    return spec is not None and spec.count != 0


def _by_the_controller(host: str, name: str, record: Settings, fleet: Fleet) -> Iterator[Finding]:
    known = fleet.once(Nodes)
    yield Finding("slurm.state", "up", attempt(state.judge_state, name, record, known), host)
    yield Finding("slurm.drain", "in service", attempt(state.judge_drain, name, _has_gpus(host, fleet), known), host)


def _of_a_compute_node(node: Node) -> Iterator[Finding]:
    known, member, host = node.fleet.once(Nodes), Member(node), node.name
    try:
        found = known.find(member)
    except NoEvidence as error:
        yield Finding("slurm.slurmd", "running", no_evidence(error), host)
        return
    named = known.listed(Host(host))
    if found and named and named[0] != found[0]:
        message = f"SSH to {host} reaches Slurm's node {found[0]}, so nothing here is about {named[0]}"
        fix = "correct its address in the inventory, or its host name"
        yield Finding("slurm.slurmd", "running", failed("another node", message, fix), host)
    elif found:
        yield from _by_the_controller(host, *found, node.fleet)
        yield Finding("slurm.slurmd", "running", attempt(daemons.judge_slurmd, *found, member, known), host)
        verdict = attempt(daemons.judge_hardware, *found, member, known)
        yield Finding("slurm.hardware", "what its NodeName line says", verdict, host)
    elif _has_gpus(host, node.fleet):
        message = "its role has GPUs, but slurm.conf does not list it and no slurmd runs here"
        yield Finding("slurm.slurmd", "running", warned("not a node", message, "add it, if it is to run jobs"), host)


def findings(cluster: Cluster) -> Iterator[Finding]:
    fleet = cluster.fleet
    if not cluster.members:
        return  # slurm.conf's own check says why
    if cluster.leader.is_primary:
        yield Finding("slurm.slurmctld", "running", attempt(daemons.judge_slurmctld, cluster), cluster.leader.node.name)
        yield Finding(
            "slurm.default_partition", "up", attempt(state.judge_default_partition, cluster), cluster.leader.node.name
        )
    for host in fleet.selected:
        if host in fleet.nodes:
            yield from _of_a_compute_node(fleet.nodes[host])
        elif found := fleet.once(Nodes).listed(fleet.host(host)):
            # Slurm often knows why a node cannot be reached.
            yield from _by_the_controller(host, *found, fleet)
    for member in cluster.members:
        host = member.node.name
        yield Finding("slurm.auth", "accepted by the controller", attempt(identity.judge_auth, member, cluster), host)
        yield Finding("slurm.uids", "as on the controller", attempt(identity.judge_uids, member), host)
        yield Finding("slurm.files", "usable by jobs", attempt(job_files.judge, member), host)
        verdict = attempt(daemons.judge_versions, member, cluster)
        yield Finding("slurm.version", "one that the controller serves", verdict, host)
