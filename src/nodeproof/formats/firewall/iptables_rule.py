"""What one line of iptables-save does to a packet."""

import ipaddress
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import eq, gt, lt
from typing import NamedTuple

from nodeproof.formats import FormatError
from nodeproof.formats.firewall.chains import Action, Branch, Chain
from nodeproof.formats.firewall.match import Match
from nodeproof.formats.firewall.packet import DISCOVERY_HOP_LIMIT, TCP_FLAGS, Field, Packet
from nodeproof.formats.intervals import Intervals

_VERDICTS = {"ACCEPT": Action.ACCEPT, "DROP": Action.BLOCK, "REJECT": Action.BLOCK, "RETURN": Action.RETURN}
_TRANSLATIONS = ("DNAT", "REDIRECT")
_NO_EFFECT = frozenset(
    {"LOG", "NFLOG", "ULOG", "AUDIT", "TRACE", "SECMARK", "CONNSECMARK", "CHECKSUM", "CLASSIFY"}
    | {"TCPMSS", "DSCP", "TOS", "TTL", "HL", "TEE", "CT"}
)
# Modules that do nothing but through their options, which are judged one by one.
_PLAIN_MODULES = frozenset({"", "tcp", "udp", "multiport", "state", "conntrack", "comment", "iprange", "addrtype"})
_PLAIN_MODULES |= {"set", "pkttype", "mark", "connmark", "icmp6", "hl", "owner"}
_EXTENSION_HEADERS = ("rt", "hbh", "dst", "frag")  # an ordinary IPv6 packet has none
_ALIASES = {"--source": "-s", "--destination": "-d", "--protocol": "-p", "--in-interface": "-i", "--match": "-m"}
_ALIASES |= {"--jump": "-j", "--goto": "-g", "--dports": "--dport", "--sports": "--sport", "--state": "--ctstate"}
_ALIASES |= {"--destination-port": "--dport", "--source-port": "--sport", "--src-range": "-s", "--dst-range": "-d"}
_HOP_LIMITS = {"--hl-eq": eq, "--hl-lt": lt, "--hl-gt": gt}
_FLAGS = {name.upper(): bit for name, bit in TCP_FLAGS.items()} | {"ALL": 63, "NONE": 0}
_ALL_BITS = 0xFFFFFFFF

IpSets = Mapping[str, Intervals]


class _Option(NamedTuple):
    name: str
    arguments: list[str]
    negated: bool


class _Part(NamedTuple):
    """A match or a target with its options. The rule's own options are the match with no name."""

    kind: str
    name: str
    options: list[_Option]

    def has(self, option: str) -> bool:
        return any(given.name == option for given in self.options)

    def value(self, option: str, default: str = "") -> str:
        return next((given.arguments[0] for given in self.options if given.name == option and given.arguments), default)


def addresses(text: str) -> Intervals:
    spans = []
    for item in text.split(","):
        if "-" in item:
            low, high = item.split("-")
            spans.append((int(ipaddress.ip_address(low)), int(ipaddress.ip_address(high))))
        else:
            spans += Intervals.network(ipaddress.ip_network(item, strict=False)).spans
    return Intervals.of(spans)


def _ports(text: str) -> Intervals:
    ranges = (item.partition(":") for item in text.split(","))
    return Intervals.of((int(low or 0), int(high or 65535) if colon else int(low)) for low, colon, high in ranges)


def _flags(examined: str, wanted: str, packet: Packet) -> Match:
    mask, value = (sum({_FLAGS[name] for name in names.split(",")}) for names in (examined, wanted))
    return Match.agreed(
        (flags & mask == value for flags in packet.tcp_flags), "flags that differ from packet to packet"
    )


def _value_and_mask(text: str) -> tuple[int, int]:
    value, _, mask = text.partition("/")
    return int(value, 0), int(mask, 0) if mask else _ALL_BITS


def _has_mark(mark: int | None, text: str) -> Match:
    value, mask = _value_and_mask(text)
    return Match.unmodelled("a mark") if mark is None else Match.exactly(mark & mask == value)


def _mixed(old: int | None, cleared: int, other: int | None, taken: int = _ALL_BITS) -> int | None:
    """How every target makes a mark: it clears some bits, and flips those that it takes from another value."""
    if other is None or (old is None and cleared != _ALL_BITS):
        return None
    return (old or 0) & ~cleared ^ other & taken


def _set_mark(old: int | None, target: _Part) -> int | None:
    if target.has("--set-xmark"):
        value, mask = _value_and_mask(target.value("--set-xmark"))
        return _mixed(old, mask, value)
    if target.has("--set-mark"):
        value, mask = _value_and_mask(target.value("--set-mark"))
        return _mixed(old, mask | value, value)
    return None


def _after_connmark(target: _Part, packet: Packet) -> Packet:
    state = packet.state
    both = target.value("--mask", str(_ALL_BITS))
    packet_mask, connection_mask = (int(target.value(name, both), 0) for name in ("--nfmask", "--ctmask"))
    is_shifted = target.has("--left-shift-mark") or target.has("--right-shift-mark")
    if target.has("--restore-mark"):
        mark = _mixed(state.mark, packet_mask, state.connection_mark, connection_mask)
        return packet.noting(mark=None if is_shifted else mark) if packet.is_tracked else packet
    if target.has("--save-mark"):
        mark = _mixed(state.connection_mark, connection_mask, state.mark, packet_mask)
    else:
        mark = _set_mark(state.connection_mark, target)
    return packet.with_connection_mark(None if is_shifted else mark)


def _set_key(directions: str, packet: Packet) -> tuple[Field] | None:
    return (packet.address_field(directions == "src"),) if directions in ("src", "dst") else None


def _noted(target: _Part, packet: Packet, ipsets: IpSets) -> Packet | None:
    """The packet after a target that changes its state. None for any other target."""
    if target.name == "NOTRACK" or target.has("--notrack"):
        return packet.untracked()
    if target.name in ("MARK", "HMARK"):
        return packet.noting(mark=_set_mark(packet.state.mark, target))
    if target.name == "CONNMARK":
        return _after_connmark(target, packet)
    if target.name != "SET":
        return None
    for name, arguments, _ in target.options:
        if name in ("--add-set", "--del-set"):
            is_modelled = name == "--add-set" and arguments[0] in ipsets
            key = _set_key(arguments[1], packet) if is_modelled else None
            packet = packet.with_member(f"ipset {arguments[0]}", key)
        elif name == "--map-mark":
            packet = packet.noting(mark=None)
    return packet


def _recent(module: _Part, packet: Packet) -> tuple[Match, Packet]:
    """The list is not read, so it is known to hold only what this connection has put there."""
    name, key = f"recent {module.value('--name', 'DEFAULT')}", (packet.address_field(not module.has("--rdest")),)
    found = Match.unmodelled("the recent match")
    if module.has("--set"):
        found, packet = Match.exactly(True), packet.with_member(name, key)
    elif module.has("--remove"):
        packet = packet.with_member(name, None)
    elif module.value("--hitcount", "1") in ("0", "1") and not module.has("--rttl"):
        found = packet.in_set(name, key, found)
    return found.negated() if any(option.negated for option in module.options) else found, packet


def _whole_module(module: _Part, packet: Packet) -> Match:
    """For those whose options are not judged one by one."""
    if module.name == "rpfilter":
        return Match.exactly(not module.has("--invert"))
    if module.name in _EXTENSION_HEADERS:
        return Match.exactly(False)
    if module.name == "limit" and packet.leg.is_discovery:
        return Match.exactly(True)  # such packets are few, and are sent again
    return Match.unmodelled(f"the {module.name} match")


@dataclass(frozen=True)
class IptablesRule:
    text: str
    siblings: Mapping[str, Chain] = field(repr=False)
    ipsets: IpSets = field(repr=False)

    def _options(self) -> list[_Option]:
        options: list[_Option] = []
        negated = False
        try:
            words = shlex.split(self.text)[2:] if '"' in self.text or "'" in self.text else self.text.split()[2:]
        except ValueError as error:
            raise FormatError(f"the rule `{self.text}`: {error}") from None
        for word in words:
            free_text = options and options[-1].name in ("--comment", "--log-prefix") and not options[-1].arguments
            if word == "!" and not free_text:
                negated = True
            elif word.startswith("-") and not free_text:
                options.append(_Option(_ALIASES.get(word, word), [], negated))
                negated = False
            elif options:
                options[-1].arguments.append(word)
        return options

    @cached_property
    def _parts(self) -> list[_Part]:
        parts = [_Part("-m", "", [])]
        for option in self._options():
            if option.name in ("-m", "-j", "-g"):
                if not option.arguments:
                    raise FormatError(f"the rule `{self.text}`, which names no match or target")
                parts.append(_Part(option.name, option.arguments[0], []))
            else:
                # firewalld's direct rules are as somebody typed them, so these may stand anywhere.
                is_general = option.name in ("-s", "-d", "-p", "-i", "-o", "-f", "--dport", "--sport")
                parts[0 if is_general else -1].options.append(option)
        return parts

    def branches(self, packet: Packet) -> Iterator[Branch]:
        match = Match.exactly(True)
        for module in self._parts:
            if module.kind != "-m":
                continue
            if module.name == "recent":
                found, packet = _recent(module, packet)
                if module.has("--set") or module.has("--remove"):
                    yield Branch(match, Action.NOTE, packet)
            else:
                found = self._module(module, packet)
            if not (match := match.both(found)).possibly:
                return
        if target := next((part for part in self._parts if part.kind != "-m"), None):
            yield from self._target(target, match, packet)

    def _target(self, target: _Part, match: Match, packet: Packet) -> Iterator[Branch]:
        if target.name in _VERDICTS:
            yield Branch(match, _VERDICTS[target.name], packet)
        elif target.name in self.siblings:
            yield Branch(match, Action.JUMP if target.kind == "-j" else Action.GOTO, packet, target.name)
        elif changed := self._after(target, packet):
            yield Branch(match, Action.NOTE, changed)
        elif target.name not in _NO_EFFECT:
            action = Action.FORWARD if target.name in _TRANSLATIONS else Action.DIVERT
            yield Branch(match, action, packet, f"the target {target.name}")

    def _after(self, target: _Part, packet: Packet) -> Packet | None:
        try:
            return _noted(target, packet, self.ipsets)
        except (ValueError, IndexError):
            raise FormatError(f"the options of {target.name} in `{self.text}`") from None

    def _module(self, module: _Part, packet: Packet) -> Match:
        if module.name not in _PLAIN_MODULES:
            return _whole_module(module, packet)
        match = Match.exactly(packet.is_tracked or module.name != "connmark")
        for name, arguments, negated in module.options:
            if not match.possibly:
                break
            try:
                found = self._test(name, arguments, module.name, packet)
            except (ValueError, LookupError):
                found = Match.unmodelled(f"{name} {' '.join(arguments)}")
            match = match.both(found.negated() if negated else found)
        return match

    def _test(self, name: str, arguments: list[str], module: str, packet: Packet) -> Match:
        first = arguments[0] if arguments else ""
        match name:
            case "--comment":
                return Match.exactly(True)
            case "--pkt-type":
                is_multicast = packet.is_multicast and packet.leg.is_inbound
                return Match.exactly(first.lower() in (("multicast",) if is_multicast else ("unicast", "host")))
            case "-p":
                return Match.exactly(first.lower() in (*packet.protocol_names, "all", "0"))
            case "-s" | "-d":
                return packet.address_in(addresses(first), name == "-s")
            case "-i" | "-o":
                device = packet.device(name == "-i")
                return Match.exactly(device == first or (first.endswith("+") and device.startswith(first[:-1])))
            case "-f":
                return Match.exactly(False)
            case "--dport" | "--sport":
                return packet.port_in(_ports(first), name == "--sport")
            case "--ports":
                return Match.any_of(packet.port_in(_ports(first), source) for source in (False, True))
            case "--syn":
                return _flags("FIN,SYN,RST,ACK", "SYN", packet)
            case "--tcp-flags":
                return _flags(first, arguments[1], packet)
            case "--ctstate":
                return Match.exactly(packet.state.tracking.name in first.upper().split(","))
            case "--dst-type" | "--src-type":
                return Match.exactly(packet.address_type(name == "--src-type").upper() in first.split(","))
            case "--match-set" if first in self.ipsets and (key := _set_key(arguments[1], packet)):
                return packet.in_set(f"ipset {first}", key, packet.among(key[0], self.ipsets[first]))
            case "--mark":
                return _has_mark(packet.state.mark if module == "mark" else packet.state.connection_mark, first)
            case "--icmpv6-type":
                kind, _, code = first.partition("/")
                return Match.exactly((int(kind), int(code or 0)) == (packet.icmpv6_type, 0))
            case "--hl-eq" | "--hl-lt" | "--hl-gt" if packet.leg.is_discovery:
                return Match.exactly(_HOP_LIMITS[name](DISCOVERY_HOP_LIMIT, int(first)))
            case "--uid-owner" | "--gid-owner" if packet.leg.is_discovery:
                return Match.exactly(False)  # the kernel sends it
        return Match.unmodelled(name)
