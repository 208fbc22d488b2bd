"""Which addresses and ports of a node are dialled."""

import contextlib
import ipaddress
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nodeproof.facts import NoEvidence
from nodeproof.formats import FormatError
from nodeproof.formats.firewall.chains import Action
from nodeproof.formats.firewall.region import Region
from nodeproof.formats.firewall.ruleset import Outcome
from nodeproof.formats.intervals import Intervals, Network
from nodeproof.live.readiness import NotReady, reading_facts
from nodeproof.resources.firewall import kernel
from nodeproof.resources.firewall.view import FirewallView
from nodeproof.resources.interfaces import interfaces_of
from nodeproof.resources.kind import Node, Rounds
from nodeproof.resources.ports import job_ports, needs
from nodeproof.results import Status

_TORCHRUN = Intervals.of([(29400, 29400), (29500, 29500)])
_DAEMONS = ("slurmctld", "slurmd", "slurmdbd")
_MOST_FIXED = 32
_MOST_BOUNDARIES = 48


@dataclass(frozen=True)
class Address:
    ip: str
    network: Network
    interface: str
    mtu: int


@dataclass(frozen=True, eq=False)
class Target:
    node: Node
    addresses: tuple[Address, ...]
    needed: Intervals
    """Every port that must get through."""
    extent: Intervals
    """The same, and the reserved ports between them, which are not dialled."""
    services: Intervals
    """Dialled even if another program has them. Any other that is in use may be a job's, and is left alone."""
    daemons: Intervals
    """Never listened on, even while free: the daemon may be restarting."""
    sample: tuple[int, ...]
    view: FirewallView | None

    @property
    def networks(self) -> set[Network]:
        return {address.network for address in self.addresses}

    def addresses_for(self, dialler: "Target") -> list[Address]:
        """Those on the networks that both are on. Nodes that share none must be routed to each other."""
        return [address for address in self.addresses if address.network in dialler.networks] or list(self.addresses)

    def blocking_rules(self, source: str, address: Address, ports: Intervals) -> list[str]:
        outcomes = _outcomes(self.view, ipaddress.ip_network(source), ports, address.ip)
        return list(
            dict.fromkeys(str(hit) for outcome in outcomes for hit in outcome.deciding(Action.BLOCK, outcome.blocked))
        )


def rounds(node: Node) -> Rounds:
    if node.facts.is_root:
        yield kernel.FIRST_ROUND
        yield from node.facts.needs(lambda: FirewallView(node.facts).running)
    yield from needs.rounds(node)


def _outcomes(view: FirewallView | None, sources: Network, ports: Intervals, to: str = "") -> list[Outcome]:
    """The rules only suggest ports and explain failures, so those that cannot be read cost nothing else."""
    with contextlib.suppress(NoEvidence, FormatError):
        if view:
            found = view.outcomes(view.running, sources.version, "tcp", Region.box(Intervals.network(sources), ports))
            wanted = int(ipaddress.ip_address(to)) if to else None
            return [outcome for packet, outcome in found.items() if wanted in (None, packet.address)]
    return []


def _boundaries(view: FirewallView | None, networks: Sequence[Network], needed: Intervals) -> Iterator[int]:
    outcomes = [outcome for network in networks for outcome in _outcomes(view, network, needed)]
    regions = [region for outcome in outcomes for region in (outcome.blocked, outcome.undecided)]
    regions += [hit.region for outcome in outcomes for hit in outcome.hits]
    for _, ports in (box for region in regions for box in region.boxes):
        if ports != needed:
            yield from (port for low, high in ports.spans for port in (low, high, low - 1, high + 1) if port in needed)


def spread(ports: Intervals, count: int, draw: random.Random | None = None) -> list[int]:
    """One from each of `count` equal parts: the middle one, or one drawn."""
    total, picked = sum(high - low + 1 for low, high in ports.spans), []
    for part in range(count := min(count, total)):
        first, beyond = part * total // count, (part + 1) * total // count
        index = draw.randrange(first, beyond) if draw else (first + beyond) // 2
        for low, high in ports.spans:
            if index <= high - low:
                picked.append(low + index)
                break
            index -= high - low + 1
    return picked


def _ends(ports: Intervals) -> tuple[int, ...]:
    return (ports.spans[0][0], ports.spans[-1][1]) if ports else ()


def _addresses(node: Node, networks: Sequence[Network]) -> tuple[Address, ...]:
    found = {
        (network, link.name): Address(str(address.ip), network, link.name, link.mtu)
        for network in networks
        for link in interfaces_of(node.facts)
        for address in reversed(link.addresses)
        if address.ip in network and not address.is_loopback and not address.is_link_local
    }
    if found:
        return tuple({address.ip: address for address in found.values()}.values())
    if needs.declared_networks(node.name, node.fleet):
        why = f"it has no address in {' or '.join(map(str, networks))}"
        raise NotReady(Status.FAIL, why, "bring its interface up, or correct network.cluster_subnet")
    why = "it shares no network with another of these nodes"
    raise NotReady(Status.UNKNOWN, why, "choose more nodes, or name the job networks in network.cluster_subnet")


@reading_facts()
def target(node: Node, also: Intervals, samples: int, seed: int) -> Target:
    wanted = job_ports(node)
    addresses = _addresses(node, wanted.networks)
    srun, draw = wanted.fixed.get("srun", Intervals()), random.Random(f"{seed} {node.name}")
    daemons = Intervals.of(span for name in _DAEMONS for span in wanted.fixed.get(name, Intervals()).spans)
    services = daemons | _TORCHRUN | wanted.fixed.get("fixed", Intervals()) | also
    needed = wanted.ephemeral | srun | services
    view = FirewallView(node.facts) if node.facts.is_root else None
    sample = {*_ends(wanted.ephemeral), *spread(wanted.ephemeral, samples, draw), *_ends(srun), *spread(srun, 2, draw)}
    sample.update(spread(services, _MOST_FIXED, draw), (port for span in services.spans for port in span))
    sample.update(list(dict.fromkeys(_boundaries(view, wanted.networks, needed)))[:_MOST_BOUNDARIES])
    extent = needed | needs.ephemeral_range(node)
    return Target(node, addresses, needed, extent, services, daemons, tuple(sorted(sample)), view)
