"""The packets of an inbound connection, as a rule sees them."""

import ipaddress
from collections.abc import Hashable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from nodeproof.formats.firewall.match import Match
from nodeproof.formats.firewall.region import ALL_SOURCES, EVERYTHING, NOTHING, Region
from nodeproof.formats.intervals import Intervals

CLIENT_PORTS = Intervals.span(1024, 65535)
"""A client picks its own port, but not a privileged one unless it tries to."""
ANY_PORT = Intervals.span(1, 65535)
TCP_FLAGS = {"fin": 1, "syn": 2, "rst": 4, "psh": 8, "ack": 16, "urg": 32, "ecn": 64, "cwr": 128}
DISCOVERY_HOP_LIMIT = 255
_PROTOCOL_NAMES = {"tcp": ("tcp", "6"), "udp": ("udp", "17"), "icmpv6": ("icmpv6", "ipv6-icmp", "58"), "arp": ()}
_ROUTER = int(ipaddress.ip_address("fe80::1"))
_SOLICITED_NODES = Intervals.network(ipaddress.ip_network("ff02::1:ff00:0/104"))


class Leg(Enum):
    """Which of a connection's packets."""

    REQUEST = auto()
    REPLY = auto()
    LATER_IN = auto()
    LATER_OUT = auto()
    # Each end looks for the other's hardware address, by ARP or by IPv6's neighbour discovery.
    SOLICITATION_IN = auto()
    ADVERTISEMENT_OUT = auto()
    SOLICITATION_OUT = auto()
    ADVERTISEMENT_IN = auto()

    @property
    def is_inbound(self) -> bool:
        return self in (Leg.REQUEST, Leg.LATER_IN, Leg.SOLICITATION_IN, Leg.ADVERTISEMENT_IN)

    @property
    def is_discovery(self) -> bool:
        return self not in (Leg.REQUEST, Leg.REPLY, Leg.LATER_IN, Leg.LATER_OUT)

    @property
    def is_solicitation(self) -> bool:
        return self in (Leg.SOLICITATION_IN, Leg.SOLICITATION_OUT)


class Field(Enum):
    """What an address or a port in a header stands for."""

    PEER = auto()
    ROUTER = auto()
    NODE = auto()
    MULTICAST = auto()
    PORT = auto()
    CLIENT_PORT = auto()


class Tracking(Enum):
    """conntrack's state. Until conntrack has seen a packet, it is invalid."""

    INVALID = "invalid"
    UNTRACKED = "untracked"
    NEW = "new"
    ESTABLISHED = "established"


class Member(NamedTuple):
    """What a rule has put into a dynamic set."""

    set_name: str
    key: tuple[Hashable, ...] | None
    """None if the set was changed in a way that is not modelled."""


class State(NamedTuple):
    """What conntrack and earlier rules have noted. A mark of None is unknown."""

    tracking: Tracking = Tracking.INVALID
    mark: int | None = 0
    connection_mark: int | None = 0
    all_tracked: bool = True
    """Whether conntrack has followed each earlier packet of the connection."""
    members: frozenset[Member] = frozenset()


@dataclass(frozen=True)
class Packet:
    """What one packet of each connection in a region has in common."""

    version: int
    protocol: str
    interface: str
    address: int
    """The node's own."""
    link_type: str = "ether"
    on_link: Intervals = ALL_SOURCES
    """The sources that need no router."""
    client_ports: Intervals = CLIENT_PORTS
    leg: Leg = Leg.REQUEST
    with_router: bool = False
    """Discovery on behalf of the other sources. A router uses its link-local address for it."""
    state: State = State()  # noqa: RUF009 (it is a tuple)

    def noting(self, **changes: Any) -> "Packet":
        return replace(self, state=self.state._replace(**changes))

    def untracked(self) -> "Packet":
        """After a `notrack`, which comes too late for a packet that conntrack has taken."""
        return self.noting(tracking=Tracking.UNTRACKED) if self.state.tracking is Tracking.INVALID else self

    def with_member(self, set_name: str, key: tuple[Hashable, ...] | None) -> "Packet":
        return self.noting(members=self.state.members | {Member(set_name, key)})

    def with_connection_mark(self, mark: int | None) -> "Packet":
        return self.noting(connection_mark=mark) if self.is_tracked else self

    @property
    def is_tracked(self) -> bool:
        return self.state.tracking in (Tracking.NEW, Tracking.ESTABLISHED)

    @property
    def protocol_names(self) -> tuple[str, ...]:
        return _PROTOCOL_NAMES[self.protocol]

    @property
    def tcp_flags(self) -> tuple[int, ...]:
        """Each value that they take."""
        syn, ack, push = TCP_FLAGS["syn"], TCP_FLAGS["ack"], TCP_FLAGS["psh"]
        return {Leg.REQUEST: (syn,), Leg.REPLY: (syn | ack,)}.get(self.leg, (ack, ack | push))

    @property
    def icmpv6_type(self) -> int:
        return 135 if self.leg.is_solicitation else 136

    @property
    def is_multicast(self) -> bool:
        return self.leg.is_solicitation

    def device(self, inbound: bool) -> str:
        """The interface that it comes in by, or leaves by. It has only one of them."""
        return self.interface if inbound == self.leg.is_inbound else ""

    def address_field(self, source: bool) -> Field:
        if self.is_multicast and not source:
            return Field.MULTICAST
        if source != self.leg.is_inbound:
            return Field.NODE
        return Field.ROUTER if self.with_router else Field.PEER

    def address_type(self, source: bool) -> str:
        return {Field.NODE: "local", Field.MULTICAST: "multicast"}.get(self.address_field(source), "unicast")

    def port_field(self, source: bool) -> Field:
        return Field.CLIENT_PORT if source == self.leg.is_inbound else Field.PORT

    def address_in(self, addresses: Intervals, source: bool) -> Match:
        return self.among(self.address_field(source), addresses)

    def port_in(self, ports: Intervals, source: bool) -> Match:
        return self.among(self.port_field(source), ports)

    def among(self, field: Field, numbers: Intervals) -> Match:
        if field is Field.PEER:
            return Match.exactly(Region.box(sources=numbers))
        if field is Field.PORT:
            return Match.exactly(Region.box(ports=numbers))
        if field in (Field.NODE, Field.ROUTER):
            return Match.exactly((self.address if field is Field.NODE else _ROUTER) in numbers)
        possible = self.client_ports if field is Field.CLIENT_PORT else _SOLICITED_NODES
        common = possible & numbers
        if not common or common == possible:
            return Match.exactly(bool(common))
        if field is Field.MULTICAST:
            return Match.unmodelled("the multicast group")
        return Match(NOTHING, EVERYTHING, "the source port", common)

    def in_set(self, set_name: str, key: tuple[Hashable, ...] | None, listed: Match) -> Match:
        """A look-up in a set that rules may have added to. `listed` is the answer from its listing."""
        if Member(set_name, None) in self.state.members:
            return Match.unmodelled("a set that a rule changes")
        return Match.exactly(True) if Member(set_name, key) in self.state.members else listed
