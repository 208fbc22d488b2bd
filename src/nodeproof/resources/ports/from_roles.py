"""Whether the roles' ports and firewalls agree, before any node is asked."""

from collections.abc import Iterator, Sequence

from nodeproof.formats.firewall.region import Region
from nodeproof.formats.intervals import Intervals, Network, parse_ports
from nodeproof.resources.firewall.spec import FirewallSpec
from nodeproof.resources.kind import Fleet
from nodeproof.resources.ports import needs
from nodeproof.resources.ports.needs import PortsSpec
from nodeproof.resources.sysctl import RESERVED_PORTS
from nodeproof.resources.verdict import Finding, failed, warned
from nodeproof.results import Status

_KERNEL_DEFAULT = Intervals.span(32768, 60999)


def _union(parts: Iterator[Intervals]) -> Intervals:
    return Intervals.of(span for part in parts for span in part.spans)


def not_allowed(ports: Intervals, networks: Sequence[Network], firewall: FirewallSpec) -> Intervals:
    """With no network to go by, a port counts as allowed if it is from anywhere at all."""
    if not networks:
        return ports - _union(entry.ports for entry in firewall.allow if entry.proto == "tcp")
    left = (
        Region.box(Intervals.network(network), ports) - firewall.allowed("tcp", network.version) for network in networks
    )
    return _union(region.ports for region in left)


def _denied(ports: Intervals, networks: Sequence[Network], firewall: FirewallSpec) -> Intervals:
    entries = [entry for entry in firewall.deny if entry.proto == "tcp"]
    if not networks:
        from_all = (entry.ports for entry in entries if any(not source.prefixlen for source in entry.sources))
        return not_allowed(ports, (), firewall) & _union(from_all)
    left = (
        (Region.box(Intervals.network(network), ports) & entry.region(network.version))
        - firewall.allowed("tcp", network.version)
        for network in networks
        for entry in entries
    )
    return _union(region.ports for region in left)


def _firewalls(fleet: Fleet) -> set[FirewallSpec]:
    return {needs.firewall_of(role) for role in fleet.roles.values()}


def findings(spec: PortsSpec, host: str, fleet: Fleet) -> Iterator[Finding]:
    role, networks = fleet.roles[host], needs.declared_networks(host, fleet)
    firewall, everyones, is_cluster = needs.firewall_of(role), fleet.once(_firewalls), fleet.once(needs.is_cluster)
    ephemeral = needs.declared_range(role) or _KERNEL_DEFAULT
    reserved = parse_ports(role.specs.get("sysctl", {}).get(RESERVED_PORTS, ""))
    source = f" from {', '.join(map(str, networks))}" if networks else ""

    def gaps(name: str, what: str, ports: Intervals, needed: Intervals, certain: bool) -> Iterator[Finding]:
        fix = needs.allow_line(ports, networks)
        if denied := _denied(needed, networks, firewall):
            verdict = failed(f"{denied} denied", f"firewall.deny shuts {denied} of {what}", fix)
        elif not (missing := not_allowed(needed, networks, firewall)) or not any(target.allow for target in everyones):
            return
        elif firewall.allow:
            message = f"firewall.allow does not admit {missing} of {what}{source}"
            verdict = (failed if certain else warned)(f"{missing} not allowed", message, fix)
        else:
            message = f"other hosts' roles open ports, and this one's does not say that it admits {what}{source}"
            verdict = warned("no firewall.allow", message, fix)
        yield Finding(f"ports.{name}", f"{ports} open", verdict)

    if is_cluster or networks:
        what = "the ephemeral range" if needs.declared_range(role) else "the kernel's default ephemeral range"
        yield from gaps("ephemeral", what, ephemeral, ephemeral - reserved, is_cluster)
    if srun := needs.declared_srun_range(role):
        yield from gaps("srun", "SrunPortRange", srun, srun, True)
    services = {"ports.fixed": spec.fixed} if spec.fixed else {}
    if spec.fixed:
        yield from gaps("fixed", "ports.fixed", spec.fixed, spec.fixed, True)
    if "slurm" in role.specs:
        services["Slurm"] = spec.slurm
        # Roles do not say which host runs which daemon, so only a port that every host shuts is surely wrong.
        nowhere = spec.slurm
        for target in everyones:
            nowhere &= (not_allowed if target.allow else _denied)(spec.slurm, networks, target)
        if nowhere or not_allowed(spec.slurm, networks, firewall) == spec.slurm:
            yield from gaps("slurm", "Slurm's daemon ports", spec.slurm, nowhere or spec.slurm, bool(nowhere))
    if (verdict := needs.judge_reserved(services, ephemeral, reserved)).status is not Status.PASS:
        yield Finding("ports.reserved", "none exposed", verdict)
