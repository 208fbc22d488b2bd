"""Whether the ports that jobs and Slurm listen on agree with each host's firewall. It only reports."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodeproof.facts import NoEvidence
from nodeproof.formats import FormatError
from nodeproof.formats.intervals import Intervals, Network
from nodeproof.resources.descriptions import described_in
from nodeproof.resources.firewall.spec import Connections
from nodeproof.resources.firewall.verdicts import judge_allowed
from nodeproof.resources.firewall.view import FirewallView
from nodeproof.resources.kind import Fleet, Kind, Node, Role, Rounds
from nodeproof.resources.ports import from_roles, needs
from nodeproof.resources.ports.needs import JobPorts, PortsSpec, job_ports
from nodeproof.resources.remedy import Remedy
from nodeproof.resources.verdict import Finding, Verdict, attempt, no_evidence, passed
from nodeproof.results import Status

__all__ = ["JobPorts", "Ports", "PortsSpec", "job_ports"]
_IMPLIED = PortsSpec.model_construct()
_FINE = (Status.PASS, Status.SKIP)


def _has_a_subject(fleet: Fleet) -> bool:
    """`implied` sees only keys, and a site whose `sysctl` has no port range has not asked about ports."""
    declared = (role.specs.get("ports") is not _IMPLIED or "firewall" in role.specs for role in fleet.roles.values())
    return any(declared) or fleet.once(needs.is_cluster)


def _view(node: Node) -> FirewallView:
    return FirewallView(node.facts, needs.firewall_of(node.role).manage)


class Ports(Kind[PortsSpec]):
    """That firewalls admit the ports which jobs and Slurm use; needs no declaring."""

    key = "ports"
    check_descriptions = described_in(__file__, "checks.yml")
    schema = PortsSpec
    accumulating = (("fixed",),)

    def implied(self, role: Role, declared: frozenset[str]) -> PortsSpec | None:
        return _IMPLIED if declared & {"firewall", "slurm", "network", "sysctl", "ports"} else None

    def lint(self, spec: PortsSpec, host: str, fleet: Fleet) -> Iterator[Finding]:
        return from_roles.findings(spec, host, fleet) if fleet.once(_has_a_subject) else iter(())

    def collect(self, spec: PortsSpec, node: Node) -> Rounds:
        if node.fleet.once(_has_a_subject):
            for for_ports, firewall in itertools.zip_longest(needs.rounds(node), _view(node).rounds(), fillvalue=()):
                yield [*for_ports, *firewall]

    def judge(self, spec: PortsSpec, node: Node) -> Iterator[Finding]:
        if not node.fleet.once(_has_a_subject):
            return
        running, reserved = needs.ephemeral_range(node), needs.reserved_ports(node)
        fixed = {"fixed": spec.fixed} if spec.fixed else {}
        try:
            fixed |= needs.slurm_ports(node)
        except (NoEvidence, FormatError) as error:
            yield Finding("ports.slurm", "open", no_evidence(error))
        view, networks = _view(node), needs.job_networks(node)
        # The role's range counts too: apply is about to set it.
        ephemeral = running | needs.declared_range(node.role)
        if networks:
            for name, ports in {"ephemeral": ephemeral, **fixed}.items():
                needed = ports - reserved if name == "ephemeral" else ports
                yield Finding(f"ports.{name}", f"{ports} open", _admitted(ports, needed, networks, node, view))
        # srun moves on from a port that is taken.
        services = {name.replace("fixed", "ports.fixed"): ports for name, ports in fixed.items() if name != "srun"}
        yield Finding("ports.reserved", "none exposed", needs.judge_reserved(services, running, reserved))


def _verdict(ports: Intervals, networks: Sequence[Network], view: FirewallView) -> Verdict:
    if not ports:
        return passed("open")
    return attempt(judge_allowed, Connections.model_construct(ports=ports, sources=tuple(networks)), view)


def _admitted(
    ports: Intervals, needed: Intervals, networks: Sequence[Network], node: Node, view: FirewallView
) -> Verdict:
    if (verdict := _verdict(needed, networks, view)).status in _FINE:
        return verdict
    firewall = needs.firewall_of(node.role)
    judged = tuple(entry for entry in firewall.allow if node.fleet.wants(f"firewall.allow.{entry.name}"))
    firewall = firewall.model_copy(update={"allow": judged})
    rest = {
        network: _verdict(from_roles.not_allowed(needed, [network], firewall), [network], view) for network in networks
    }
    if not (shut := [network for network, its in rest.items() if its.status not in _FINE]):
        return Verdict(Status.SKIP, message="this node's firewall.allow check reports it")
    if verdict.status is not Status.FAIL:
        return replace(verdict, remedy=Remedy())
    fix = needs.allow_line(ports, shut) + ("" if verdict.remedy else f"; {verdict.fix}")
    if verdict.remedy and not from_roles.not_allowed(needed, shut, needs.firewall_of(node.role)):
        fix = "apply the role's firewall.allow"
    verdict = replace(verdict, fix=fix, remedy=Remedy())
    surely = needs.declared_networks(node.name, node.fleet) or (
        len(shut) == len(networks) and node.fleet.once(needs.is_cluster)
    )
    if surely:
        return verdict
    return replace(verdict, status=Status.WARN, fix=f"if jobs use this network, {fix}; else set network.cluster_subnet")
