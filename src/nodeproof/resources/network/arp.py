"""Several interfaces in one subnet. By default each answers ARP for the others' addresses."""

from collections import defaultdict

from nodeproof import probe
from nodeproof.facts import Facts, NoEvidence
from nodeproof.formats.intervals import Network
from nodeproof.probe import Probe
from nodeproof.resources.kind import Node
from nodeproof.resources.network.links import on_job_networks
from nodeproof.resources.network.spec import NetworkSpec
from nodeproof.resources.verdict import Verdict, passed, warned

_OWN_ADDRESSES_ONLY = (1, 2, 8)


def _sharing(spec: NetworkSpec, node: Node) -> dict[Network, list[str]]:
    """The running interfaces of each job subnet that has more than one."""
    found = [
        (link.name, address)
        for link, address in on_job_networks(spec, node)
        if address.version == 4 and link.running and "NOARP" not in link.flags
    ]
    names: dict[Network, set[str]] = defaultdict(set)
    for name, address in found:
        for other, others_address in found:
            if other != name and others_address.ip in address.network:
                names[address.network] |= {name, other}
    return {network: sorted(sharing) for network, sharing in names.items()}


def _path(interface: str, setting: str) -> str:
    return f"/proc/sys/net/ipv4/conf/{interface}/{setting}"


def probes(spec: NetworkSpec, node: Node) -> list[Probe]:
    names = [name for sharing in _sharing(spec, node).values() for name in ("all", *sharing)]
    return [probe.value(_path(name, setting)) for name in names for setting in ("arp_ignore", "arp_filter")]


def _in_force(interface: str, setting: str, facts: Facts) -> int:
    """The kernel takes the greater of the interface's own and `all`."""
    values = [facts.value(_path(name, setting)) or "" for name in ("all", interface)]
    if not all(value.isdecimal() for value in values):
        raise NoEvidence(f"{_path(interface, setting)} holds no number")
    return max(map(int, values))


def _answers_for_others(interface: str, facts: Facts) -> bool:
    ignores = _in_force(interface, "arp_ignore", facts) in _OWN_ADDRESSES_ONLY
    return not ignores and not _in_force(interface, "arp_filter", facts)


def judge(spec: NetworkSpec, node: Node) -> Verdict:
    shared = _sharing(spec, node)
    for network, names in shared.items():
        if loose := [name for name in names if _answers_for_others(name, node.facts)]:
            message = f"{' and '.join(names)} are in {network}, and with arp_ignore=0 peers may reach the wrong one"
            fix = (
                "give each its own subnet; or set net.ipv4.conf.all.arp_ignore: 1 and arp_announce: 2 under `sysctl`, "
                "and route by source address"
            )
            return warned(f"{', '.join(loose)} for any address", message, fix)
    return passed("each for its own address" if shared else "one interface in each subnet")
