"""The expressions in nft's JSON: what they read from a packet, and whether it matches."""

import ipaddress
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import and_, ge, gt, le, lt, or_, xor
from typing import Any, NamedTuple

from nodeproof.formats.firewall.match import Match
from nodeproof.formats.firewall.packet import DISCOVERY_HOP_LIMIT, TCP_FLAGS, Field, Leg, Packet
from nodeproof.formats.intervals import Intervals

_STATES = {"invalid": 1, "established": 2, "related": 4, "new": 8, "untracked": 64}
_STATUSES = {"expected": 1, "seen-reply": 2, "assured": 4, "confirmed": 8, "snat": 16, "dnat": 32, "dying": 512}
_ICMPV6_TYPES = {"destination-unreachable": 1, "packet-too-big": 2, "time-exceeded": 3, "parameter-problem": 4}
_ICMPV6_TYPES |= {"echo-request": 128, "echo-reply": 129, "mld-listener-query": 130, "mld-listener-report": 131}
_ICMPV6_TYPES |= {"mld-listener-done": 132, "mld-listener-reduction": 132, "nd-router-solicit": 133}
_ICMPV6_TYPES |= {"nd-router-advert": 134, "nd-neighbor-solicit": 135, "nd-neighbor-advert": 136, "nd-redirect": 137}
_ICMPV6_TYPES |= {"router-renumbering": 138, "ind-neighbor-solicit": 141, "ind-neighbor-advert": 142}
_ICMPV6_TYPES |= {"mld2-listener-report": 143}
_TRANSPORTS = frozenset({"tcp", "udp", "udplite", "sctp", "dccp", "icmp", "icmpv6", "igmp", "esp", "ah", "comp", "gre"})
_NETWORKS = frozenset({"ip", "ip6", "arp"})
_ORDERS = {"<": lt, "<=": le, ">": gt, ">=": ge}
_BITWISE = {"&": and_, "|": or_, "^": xor}


class Unmodelled(Exception):
    pass


@dataclass
class Sets:
    """A table's sets and maps."""

    table: str
    elements: dict[str, list[Any]] = field(default_factory=dict)
    _numbers: dict[str, Intervals] = field(default_factory=dict)

    def numbers(self, reference: str) -> Intervals:
        """A named set's addresses or ports. A list of bans is long, and each packet of a connection meets it."""
        if reference not in self._numbers:
            self._numbers[reference] = Intervals.of(_numbers(_bare(element)) for element in self.listed(reference))
        return self._numbers[reference]

    def full_name(self, reference: str) -> str:
        return f"{self.table} {reference.removeprefix('@')}"

    def listed(self, right: Any) -> list[Any]:
        """The elements of a named set, an anonymous one or a single value."""
        if _is_named(right):
            if right[1:] not in self.elements:
                raise Unmodelled(f"the set {right}")
            return self.elements[right[1:]]
        if isinstance(right, dict) and "set" in right:
            return right["set"] if isinstance(right["set"], list) else [right["set"]]
        return [right]


class _Bits(NamedTuple):
    values: tuple[int, ...]
    """Each that the field may have."""
    names: Mapping[str, int] = {}


class _Word(NamedTuple):
    spellings: tuple[Any, ...]


class _Interface(NamedTuple):
    name: str


_Read = Field | _Bits | _Word | _Interface


def _is_named(right: Any) -> bool:
    return isinstance(right, str) and right.startswith("@")


def words(expression: Any) -> str:
    """`ct count`, `meta mark`: enough of an expression to name it."""
    if isinstance(expression, dict):
        inner = next(iter(expression.values()))
        named = [part for part in inner.values() if isinstance(part, str)] if isinstance(inner, dict) else []
        return words(inner[0]) if isinstance(inner, list) else " ".join([*expression, *named]).removeprefix("payload ")
    return str(expression)


def _network(packet: Packet) -> str:
    return "arp" if packet.protocol == "arp" else "ip" if packet.version == 4 else "ip6"


def _transport(packet: Packet) -> _Word | None:
    names = packet.protocol_names
    return _Word(tuple(int(name) if name.isdigit() else name for name in names)) if names else None


def _mark(mark: int | None, what: str) -> _Bits:
    if mark is None:
        raise Unmodelled(what)
    return _Bits((mark,))


def _arp(name: str, packet: Packet) -> _Read:
    if name in ("saddr ip", "daddr ip"):
        if (name == "saddr ip") != packet.leg.is_inbound:
            return Field.NODE
        if not packet.with_router:
            return Field.PEER
    fixed = {"ptype": ("ip",), "plen": (4,), "operation": ("request" if packet.leg.is_solicitation else "reply",)}
    if packet.link_type == "ether":
        fixed |= {"htype": (1,), "hlen": (6,)}
    if name not in fixed:
        raise Unmodelled(f"arp {name}")
    return _Word(fixed[name])


def _payload(payload: Any, packet: Packet) -> _Read | None:
    protocol, name = payload.get("protocol"), payload.get("field")
    if protocol in (_TRANSPORTS | _NETWORKS) - {packet.protocol, _network(packet)}:
        return None
    if protocol == "th" and packet.leg.is_discovery:
        return None
    match protocol, name:
        case "arp", _:
            return _arp(name, packet)
        case "ether", "type":
            return _Word((_network(packet),))
        case "ip" | "ip6", "saddr" | "daddr":
            return packet.address_field(name == "saddr")
        case "ip" | "ip6", "protocol" | "nexthdr":
            return _transport(packet)
        case "ip", "frag-off" if packet.protocol == "tcp":
            return _Bits((0x4000,))
        case "ip6", "hoplimit" if packet.leg.is_discovery:
            return _Bits((DISCOVERY_HOP_LIMIT,))
        case "icmpv6", "type":
            return _Bits((packet.icmpv6_type,), _ICMPV6_TYPES)
        case "icmpv6", "code":
            return _Word((0, "no-route"))
        case "tcp" | "udp" | "th", "sport" | "dport":
            return packet.port_field(name == "sport")
        case "tcp", "flags":
            return _Bits(packet.tcp_flags, TCP_FLAGS)
    raise Unmodelled(words({"payload": payload}))


def _meta(key: str, packet: Packet) -> _Read | None:
    match key:
        case "l4proto":
            return _transport(packet)
        case "nfproto":
            return None if packet.protocol == "arp" else _Word((f"ipv{packet.version}",))
        case "protocol":
            return _Word((_network(packet),))
        case "iiftype" | "oiftype":
            return _Word((packet.link_type,)) if packet.device(key == "iiftype") else None
        case "pkttype" if packet.is_multicast and packet.leg.is_inbound:
            return _Word(("broadcast" if packet.protocol == "arp" else "multicast",))
        case "pkttype":
            return _Word(("host", "unicast"))
        case "iif" | "iifname" | "oif" | "oifname":
            return _Interface(packet.device(key.startswith("iif")))
        case "mark":
            return _mark(packet.state.mark, "meta mark")
        case "skuid" | "skgid" if packet.leg.is_discovery:
            return None  # the kernel sends it
    raise Unmodelled(f"meta {key}")


def _tracking(key: str, packet: Packet) -> _Read | None:
    if key == "state":
        return _Bits((_STATES[packet.state.tracking.value],), _STATES)
    if not packet.is_tracked:
        return None
    match key:
        case "mark":
            return _mark(packet.state.connection_mark, "ct mark")
        case "helper":
            return _Word(("",))
        # A connection that was translated is not followed this far.
        case "status" if packet.leg is Leg.REQUEST:
            return _Bits((0,), _STATUSES)
        case "status" if packet.state.all_tracked:
            answered = _STATUSES["confirmed"] | _STATUSES["seen-reply"]
            return _Bits((answered, answered | _STATUSES["assured"]), _STATUSES)
        case "direction" if packet.state.all_tracked:
            return _Word(("original" if packet.leg.is_inbound else "reply",))
    raise Unmodelled(f"ct {key}")


def _read(expression: Any, packet: Packet) -> _Read | None:
    """What an expression reads. None if the packet lacks that header."""
    if operator := next((name for name in _BITWISE if name in expression), None):
        inner, *operands = expression[operator]
        read = _read(inner, packet)
        if read is None:
            return None
        if isinstance(read, _Bits):
            numbers = [_bits(operand, read.names) for operand in operands]
            return read._replace(values=tuple(reduce(_BITWISE[operator], numbers, value) for value in read.values))
    elif payload := expression.get("payload"):
        return _payload(payload, packet)
    elif "field" in expression.get("exthdr", ()):
        return None  # an ordinary IPv6 packet has no extension headers
    elif "tcp option" in expression and packet.protocol != "tcp":
        return None
    elif meta := expression.get("meta"):
        return _meta(meta["key"], packet)
    elif tracking := expression.get("ct"):
        return _tracking(tracking["key"], packet)
    elif route := expression.get("fib"):
        flags = route["flags"] if isinstance(route["flags"], list) else [route["flags"]]
        if route["result"] == "type":
            return _Word((packet.address_type("daddr" not in flags),))
        if "saddr" in flags and route["result"] in ("oif", "check") and packet.leg.is_inbound:
            return _Word((True, packet.interface))  # the packet arrives where its source is routed
    raise Unmodelled(words(expression))


def _bits(value: Any, names: Mapping[str, int]) -> int:
    if isinstance(value, dict) and "|" in value:
        value = value["|"]
    if isinstance(value, list):
        return reduce(or_, (_bits(item, names) for item in value), 0)
    if isinstance(value, int) or (isinstance(value, str) and value in names):
        return value if isinstance(value, int) else names[value]
    raise Unmodelled(words(value))


def _has_bits(element: Any, value: int, names: Mapping[str, int]) -> bool:
    if isinstance(element, dict) and "range" in element:
        return _bits(element["range"][0], names) <= value <= _bits(element["range"][1], names)
    if isinstance(element, dict) and "prefix" in element:
        shift = 32 - element["prefix"]["len"]  # how nft lists a mask on the high bits of a mark
        return bool(value >> shift == _bits(element["prefix"]["addr"], names) >> shift)
    return value == _bits(element, names)


def _numbers(element: Any) -> tuple[int, int]:
    if isinstance(element, dict) and "prefix" in element:
        network = ipaddress.ip_network((element["prefix"]["addr"], element["prefix"]["len"]), strict=False)
        return int(network.network_address), int(network.broadcast_address)
    if isinstance(element, dict) and "range" in element:
        return _numbers(element["range"][0])[0], _numbers(element["range"][1])[0]
    try:
        number = element if isinstance(element, int) else int(ipaddress.ip_address(element))
    except ValueError:
        raise Unmodelled(words(element)) from None
    return number, number


def _on_bits(read: _Bits, test: Callable[[int], bool]) -> Match:
    return Match.agreed(map(test, read.values), "flags that differ from packet to packet")


def _among(read: _Read, elements: list[Any], packet: Packet) -> Match:
    if isinstance(read, Field):
        return packet.among(read, Intervals.of(map(_numbers, elements)))
    if isinstance(read, _Bits):
        return _on_bits(read, lambda value: any(_has_bits(element, value, read.names) for element in elements))
    if any(isinstance(element, dict) for element in elements):
        raise Unmodelled(words(elements[0]))
    if isinstance(read, _Interface):
        set_name, names = read.name, list(map(str, elements))
        return Match.exactly(
            any(set_name.startswith(name[:-1]) if name[-1:] == "*" else set_name == name for name in names)
        )
    return Match.exactly(any(element in read.spellings for element in elements))


def _bare(element: Any) -> Any:
    return element["elem"]["val"] if isinstance(element, dict) and "elem" in element else element


def _reads(key: Any, packet: Packet) -> list[_Read] | None:
    reads = [_read(part, packet) for part in key.get("concat", [key])]
    return None if None in reads else [read for read in reads if read is not None]


def set_key(element: Any, packet: Packet) -> tuple[Hashable, ...] | None:
    """What stands for the packet's element of a dynamic set. None if the packet lacks a header that is read."""
    if (reads := _reads(_bare(element), packet)) is None:
        return None
    if any(isinstance(read, _Bits) and len(read.values) > 1 for read in reads):
        raise Unmodelled(words(element))
    return tuple(read.values if isinstance(read, _Bits) else read for read in reads)


def lookup(left: Any, elements: list[Any], packet: Packet) -> Match | None:
    """None if the packet lacks a header that is read: such a rule matches neither with == nor with !=."""
    if (reads := _reads(left, packet)) is None:
        return None
    elements = [_bare(element) for element in elements]
    if "concat" not in left:
        return _among(reads[0], elements, packet)
    rows = (zip(reads, element["concat"], strict=True) for element in elements)
    return Match.any_of(reduce(Match.both, (_among(read, [part], packet) for read, part in row)) for row in rows)


def matches(statement: Any, packet: Packet, sets: Sets) -> Match:
    operator, left, right = statement["op"], statement["left"], statement["right"]
    read = None if "concat" in left else _read(left, packet)
    if isinstance(read, _Bits):
        is_set = _is_named(right) or (isinstance(right, dict) and "set" in right)
        if operator in ("in", "!") and not is_set:
            return _on_bits(read, lambda value: bool(value & _bits(right, read.names)) != (operator == "!"))
        if operator in _ORDERS:
            return _on_bits(read, lambda value: _ORDERS[operator](value, _bits(right, read.names)))
    if isinstance(read, Field) and operator in _ORDERS:
        bound = _numbers(right)[0]
        spans = {"<": (0, bound - 1), "<=": (0, bound), ">": (bound + 1, 1 << 128), ">=": (bound, 1 << 128)}
        return packet.among(read, Intervals.of([spans[operator]]))
    if isinstance(read, Field) and _is_named(right):
        found: Match | None = packet.among(read, sets.numbers(right))
    else:
        found = lookup(left, sets.listed(right), packet)
    if found is None:
        return Match.exactly(False)
    if operator not in ("==", "in", "!="):
        raise Unmodelled(f"{words(left)} {operator}")
    if _is_named(right) and packet.state.members:
        found = packet.in_set(sets.full_name(right), set_key(left, packet), found)
    return found.negated() if operator == "!=" else found


def mark_value(expression: Any, packet: Packet) -> int | None:
    """The value that a mark is set to. None if the packet lacks what is read."""
    if isinstance(expression, int):
        return expression
    if operator := next((name for name in _BITWISE if name in expression), None):
        operands = [mark_value(operand, packet) for operand in expression[operator]]
        return None if None in operands else reduce(_BITWISE[operator], operands)
    if (read := _read(expression, packet)) is None:
        return None
    if not isinstance(read, _Bits) or len(read.values) > 1:
        raise Unmodelled(words(expression))
    return read.values[0]
