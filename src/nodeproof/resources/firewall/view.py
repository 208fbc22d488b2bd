"""A node's firewall as a whole: its running and saved rules, who owns them, and their verdict on each interface."""

import ipaddress
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from nodeproof import probe
from nodeproof.facts import Facts, NoEvidence
from nodeproof.formats import FormatError
from nodeproof.formats.firewall.region import Region
from nodeproof.formats.firewall.ruleset import Chain, Outcome, Packet, evaluate
from nodeproof.formats.intervals import Intervals
from nodeproof.resources import interfaces
from nodeproof.resources.firewall import kernel, wide_open
from nodeproof.resources.firewall.firewalld import Firewalld
from nodeproof.resources.firewall.iptables import Iptables
from nodeproof.resources.firewall.nftables import Nftables
from nodeproof.resources.firewall.owner import ENABLED_UNITS, Owner, Saved
from nodeproof.resources.firewall.ufw import Ufw
from nodeproof.resources.kind import Node, Rounds

_OWNERS: tuple[type[Owner], ...] = (Firewalld, Ufw, Iptables, Nftables)
"""Those that build on another come first."""
_NEVER_A_SOURCE = {
    version: Intervals.of(span for name in names for span in Intervals.network(ipaddress.ip_network(name)).spans)
    for version, names in ((4, ("0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/3")), (6, ("::/127", "ff00::/8")))
}


class FirewallView:
    def __init__(self, facts: Facts, manage: Sequence[str] = (), node: Node | None = None) -> None:
        """Without `node`, saved rules are judged as if its files lasted."""
        self.facts, self.node = facts, node
        self._manage = manage

    def rounds(self) -> Rounds:
        of_owners = (asked for owner in _OWNERS for asked in owner.first_round)
        network = (interfaces.ADDRESSES, *interfaces.ROUTES.values())
        yield [*kernel.FIRST_ROUND, *network, probe.stat_all(ENABLED_UNITS), *of_owners]
        yield from self.facts.needs(lambda: self.owners)
        for index in range(len(_OWNERS)):
            with suppress(NoEvidence, FormatError):  # judging meets it again, and reports it
                yield from self.owners[index].rounds()

    @cached_property
    def running(self) -> list[Chain]:
        return kernel.running_chains(self.facts)

    @cached_property
    def owners(self) -> list[Owner]:
        return [owner(self.facts, self.running, self._manage) for owner in _OWNERS]

    def saved_for(self, version: int) -> list[tuple[Owner, Saved]]:
        return [(owner, saved) for owner in self.owners if (saved := owner.saved(version))]

    def _arrivals(self, version: int, protocol: str, region: Region) -> Iterator[tuple[Packet, Region]]:
        """Split a region by the interface that routes to its sources. What none routes to may come in anywhere."""
        links = interfaces.interfaces_of(self.facts)
        own = Intervals.of((int(a.ip), int(a.ip)) for link in links for a in link.addresses if a.version == version)
        region -= Region.box(own | _NEVER_A_SOURCE[version])
        routed = interfaces.routed_sources(self.facts, version)
        unrouted = region.sources - Intervals.of(span for sources in routed.values() for span in sources.spans)
        for link in (link for link in links if not link.is_loopback):
            arriving = region & Region.box(routed.get(link.name, Intervals()) | unrouted)
            addresses = [address for address in link.addresses if address.version == version]
            nearby = [address for address in addresses if Intervals.network(address.network) & arriving.sources]
            for address in (nearby or [a for a in addresses if not a.is_link_local]) if arriving else ():
                yield Packet(version, protocol, link.name, int(address.ip), link.link_type), arriving

    def surely_admits(self, chains: Sequence[Chain], version: int, protocol: str, region: Region) -> bool:
        """True only if `outcomes` would have some, and accept all. Much quicker where nodes have the same rules."""
        every_link = interfaces.interfaces_of(self.facts)
        links = [link for link in every_link if not link.is_loopback]
        routed = tuple(interfaces.routed_sources(self.facts, version).items())
        arrivals = wide_open.Arrivals(
            tuple((link.name, link.link_type) for link in links), routed, _NEVER_A_SOURCE[version]
        )
        counts = wide_open.admitted(wide_open.Ruleset(chains), version, protocol, region, arrivals)
        own = sum(len(link.addresses) for link in every_link)  # these are no sources, so there must be more
        reached = (address for link in links if counts.get(link.name, 0) > own for address in link.addresses)
        return any(address.version == version and not address.is_link_local for address in reached)

    def outcomes(self, chains: Sequence[Chain], version: int, protocol: str, region: Region) -> dict[Packet, Outcome]:
        arrivals = self._arrivals(version, protocol, region) if region else ()
        return {packet: evaluate(chains, packet, arriving) for packet, arriving in arrivals}
