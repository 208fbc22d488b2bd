"""The output of `nft --json list ruleset`, with each rule's wording taken from `nft --handle list ruleset`."""

import ipaddress
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from operator import ge, gt, le, lt, or_
from typing import Any

from nodeproof.formats import FormatError
from nodeproof.formats.firewall.region import Region
from nodeproof.formats.firewall.ruleset import Action, Branch, Chain, Match, Packet, connection_state
from nodeproof.formats.intervals import Intervals

_NO_EFFECT = frozenset(
    {"counter", "log", "set", "map", "comment", "ct helper", "ct timeout", "secmark", "flow", "last"}
)
_RATES = frozenset({"limit", "meter", "quota", "ct count"})
_VERDICTS = {"accept": Action.ACCEPT, "drop": Action.BLOCK, "reject": Action.BLOCK, "return": Action.RETURN}
_TCP_FLAGS = {"fin": 1, "syn": 2, "rst": 4, "psh": 8, "ack": 16, "urg": 32, "ecn": 64, "cwr": 128}
_STATES = {"invalid": 1, "established": 2, "related": 4, "new": 8, "untracked": 64}
_STATUSES = {"expected": 1, "seen-reply": 2, "assured": 4, "confirmed": 8, "snat": 16, "dnat": 32, "dying": 512}
_PROTOCOL_NUMBERS = {"tcp": 6, "udp": 17}
_TRANSPORTS = frozenset({"tcp", "udp", "udplite", "sctp", "dccp", "icmp", "icmpv6", "igmp", "esp", "ah", "comp", "gre"})
_ORDERS = {"<": lt, "<=": le, ">": gt, ">=": ge}
_NUMERIC = frozenset({"source", "port", "client port", "destination"})


class _Unmodelled(Exception):
    pass


@dataclass
class _Table:
    sets: dict[str, list[Any]] = field(default_factory=dict)
    chains: dict[str, Chain] = field(default_factory=dict)
    dormant: bool = False
    marks_are_set: bool = False


def _words(expression: Any) -> str:
    """`ct count`, `meta mark`: enough of an expression to name it."""
    if isinstance(expression, dict):
        inner = next(iter(expression.values()))
        named = [part for part in inner.values() if isinstance(part, str)] if isinstance(inner, dict) else []
        return _words(inner[0]) if isinstance(inner, list) else " ".join([*expression, *named]).removeprefix("payload ")
    return str(expression)


def _field(expression: Any, packet: Packet, table: _Table) -> tuple[str, Any] | None:
    """What an expression reads, and its value where the packet fixes one. None if the packet lacks that header."""
    if "&" in expression:
        inner, mask = expression["&"]
        read = _field(inner, packet, table)
        if read and read[0] == "bits":
            return "bits", (read[1][0] & _bits(mask, read[1][1]), read[1][1])
        if read and read[0] == "state":
            return "state", read[1] & _bits(mask, _STATES)
        if read is None:
            return None
    elif payload := expression.get("payload"):
        protocol, name = payload.get("protocol"), payload.get("field")
        if protocol in _TRANSPORTS - {packet.protocol} or protocol in ("ip6" if packet.version == 4 else "ip", "arp"):
            return None
        if protocol in ("ip", "ip6") and name in ("saddr", "daddr"):
            return ("source", None) if name == "saddr" else ("destination", packet.destination)
        if protocol in ("ip", "ip6") and name in ("protocol", "nexthdr"):
            return "word", (packet.protocol, _PROTOCOL_NUMBERS[packet.protocol])
        if (protocol, name) == ("ip", "frag-off") and packet.protocol == "tcp":
            return "bits", (0x4000, {})
        if protocol in (packet.protocol, "th") and name in ("dport", "sport", "flags"):
            return {"dport": ("port", None), "sport": ("client port", None), "flags": ("bits", (2, _TCP_FLAGS))}[name]
    elif "field" in expression.get("exthdr", ()):
        return None  # an ordinary IPv6 packet has no extension headers
    elif meta := expression.get("meta"):
        words = {
            "l4proto": (packet.protocol, _PROTOCOL_NUMBERS[packet.protocol]),
            "nfproto": (f"ipv{packet.version}",),
            "protocol": ("ip" if packet.version == 4 else "ip6",),
            "iiftype": (packet.link_type,),
            "pkttype": ("host", "unicast"),
        }
        if meta["key"] in words:
            return "word", words[meta["key"]]
        if meta["key"] in ("iif", "iifname", "oifname"):
            return "interface", "" if meta["key"] == "oifname" else packet.interface
        if meta["key"] == "mark" and not table.marks_are_set:
            return "bits", (0, {})
    elif tracking := expression.get("ct"):
        if tracking["key"] == "state":
            return "state", -1
        if tracking["key"] == "status":
            return "bits", (0, _STATUSES)  # a connection that was translated counts as diverted
        if tracking["key"] == "helper":
            return "word", ("",)
    elif route := expression.get("fib"):
        flags = route["flags"] if isinstance(route["flags"], list) else [route["flags"]]
        if route["result"] == "type":
            return "word", ("local" if "daddr" in flags else "unicast",)
        if "saddr" in flags and route["result"] in ("oif", "check"):
            return "word", (True, packet.interface)  # the packet arrives where its source is routed
    raise _Unmodelled(_words(expression))


def _bits(value: Any, names: dict[str, int]) -> int:
    if isinstance(value, dict) and "|" in value:
        value = value["|"]
    if isinstance(value, list):
        return reduce(or_, (_bits(item, names) for item in value), 0)
    if isinstance(value, int) or (isinstance(value, str) and value in names):
        return value if isinstance(value, int) else names[value]
    raise _Unmodelled(_words(value))


def _numbers(element: Any) -> tuple[int, int]:
    if isinstance(element, dict) and "prefix" in element:
        network = ipaddress.ip_network((element["prefix"]["addr"], element["prefix"]["len"]), strict=False)
        return int(network.network_address), int(network.broadcast_address)
    if isinstance(element, dict) and "range" in element:
        return _numbers(element["range"][0])[0], _numbers(element["range"][1])[0]
    try:
        number = element if isinstance(element, int) else int(ipaddress.ip_address(element))
    except ValueError:
        raise _Unmodelled(_words(element)) from None
    return number, number


def _among_numbers(kind: str, value: Any, numbers: Intervals) -> Match:
    if kind == "client port":
        return Match.client_port(numbers)
    if kind == "destination":
        return Match.exactly(value in numbers)
    return Match.exactly(Region.box(sources=numbers) if kind == "source" else Region.box(ports=numbers))


def _on_bits(kind: str, value: Any, packet: Packet, test: Callable[[int, dict[str, int]], bool]) -> Match:
    if kind == "state":
        return connection_state(packet, *(test(value & _STATES[state], _STATES) for state in ("new", "untracked")))
    return Match.exactly(test(*value))


def _among(read: tuple[str, Any], elements: list[Any], packet: Packet) -> Match:
    kind, value = read
    if kind in _NUMERIC:
        return _among_numbers(kind, value, Intervals.of(map(_numbers, elements)))
    if kind in ("bits", "state"):
        return _on_bits(kind, value, packet, lambda bits, names: any(bits == _bits(e, names) for e in elements))
    if any(isinstance(element, dict) for element in elements):
        raise _Unmodelled(_words(elements[0]))
    if kind == "interface":
        names = list(map(str, elements))
        return Match.exactly(any(value.startswith(name[:-1]) if name[-1:] == "*" else value == name for name in names))
    return Match.exactly(any(element in value for element in elements))


def _elements(right: Any, table: _Table) -> list[Any]:
    if isinstance(right, str) and right.startswith("@"):
        if right[1:] not in table.sets:
            raise _Unmodelled(f"the set {right}")
        return table.sets[right[1:]]
    if isinstance(right, dict) and "set" in right:
        return right["set"] if isinstance(right["set"], list) else [right["set"]]
    return [right]


def _bare(element: Any) -> Any:
    return element["elem"]["val"] if isinstance(element, dict) and "elem" in element else element


def _lookup(left: Any, elements: list[Any], packet: Packet, table: _Table) -> Match | None:
    """None if the packet lacks a header that is read: such a rule matches neither with == nor with !=."""
    reads = [_field(part, packet, table) for part in left.get("concat", [left])]
    if not all(reads):
        return None
    present = [read for read in reads if read]
    elements = [_bare(element) for element in elements]
    if "concat" not in left:
        return _among(present[0], elements, packet)
    rows = (zip(present, element["concat"], strict=True) for element in elements)
    return Match.any_of(reduce(Match.both, (_among(read, [part], packet) for read, part in row)) for row in rows)


def _match(statement: Any, packet: Packet, table: _Table) -> Match:
    operator, left, right = statement["op"], statement["left"], statement["right"]
    if "concat" not in left and (read := _field(left, packet, table)):
        kind, value = read
        if operator in ("in", "!") and kind in ("bits", "state") and not (isinstance(right, dict) and "set" in right):
            return _on_bits(
                kind, value, packet, lambda bits, names: bool(bits & _bits(right, names)) != (operator == "!")
            )
        if operator in _ORDERS and kind == "bits":
            return Match.exactly(_ORDERS[operator](value[0], _bits(right, value[1])))
        if operator in _ORDERS and kind in _NUMERIC:
            bound = _numbers(right)[0]
            spans = {"<": (0, bound - 1), "<=": (0, bound), ">": (bound + 1, 1 << 128), ">=": (bound, 1 << 128)}
            return _among_numbers(kind, value, Intervals.of([spans[operator]]))
    if (found := _lookup(left, _elements(right, table), packet, table)) is None:
        return Match.exactly(False)
    if operator not in ("==", "in", "!="):
        raise _Unmodelled(f"{_words(left)} {operator}")
    return found.negated() if operator == "!=" else found


def _implied_by_reject(argument: Any, packet: Packet) -> Match:
    """nft leaves a match on the family or the protocol out of its listing where the kind of reply implies it."""
    fits = {"icmp": packet.version == 4, "icmpv6": packet.version == 6, "tcp reset": packet.protocol == "tcp"}
    return Match.exactly(fits.get((argument or {}).get("type", ""), True))


def _verdict(match: Match, statement: dict[str, Any]) -> Iterator[Branch]:
    name, argument = next(iter(statement.items()))
    if name in _VERDICTS:
        yield Branch(match, _VERDICTS[name])
    elif name in ("jump", "goto"):
        yield Branch(match, Action(name), str(argument["target"]))
    elif name != "continue":
        yield Branch(match, Action.DIVERT, _words(statement))


@dataclass(frozen=True)
class NftRule:
    text: str
    statements: list[Any]
    table: _Table = field(repr=False)

    @property
    def uses_iptables(self) -> bool:
        return any("xt" in statement for statement in self.statements)

    @property
    def is_beyond_iptables(self) -> bool:
        """iptables gives every rule a counter, and never writes a set or a map."""
        counted = any("counter" in statement for statement in self.statements)
        return not self.uses_iptables and (
            not counted or bool(re.search(r'"(set"|vmap"|@)', json.dumps(self.statements)))
        )

    def branches(self, packet: Packet) -> Iterator[Branch]:
        try:
            yield from self._branches(packet)
        # RuntimeError is what a generator makes of `next` on an empty object.
        except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            raise FormatError(f"nft's JSON for `{self.text}` ({type(error).__name__}: {error})") from None

    def _branches(self, packet: Packet) -> Iterator[Branch]:
        match = Match.exactly(True)
        for statement in self.statements:
            name, argument = next(iter((statement if isinstance(statement, dict) else {statement: {}}).items()))
            if not match.possibly:
                return
            if name == "match":
                match = match.both(self._guarded(lambda: _match(argument, packet, self.table)))  # noqa: B023
            elif name in _RATES or (name == "set" and "stmt" in argument):
                match = match.both(Match.unmodelled("a rate or connection limit"))
            elif name == "notrack":
                yield Branch(match, Action.UNTRACK)
            elif name == "vmap":
                yield from self._map(match, argument, packet)
                return
            elif name == "reject":
                yield Branch(match.both(_implied_by_reject(argument, packet)), Action.BLOCK)
                return
            elif name not in _NO_EFFECT and not (name == "mangle" and _is_harmless(argument["key"])):
                yield from _verdict(match, {name: argument})
                return

    def _guarded(self, work: Callable[[], Match | None]) -> Match:
        try:
            return work() or Match.exactly(False)
        except _Unmodelled as error:
            return Match.unmodelled(str(error))
        except (KeyError, TypeError, ValueError, AttributeError):
            return Match.unmodelled("an expression that nodeproof does not know")

    def _map(self, match: Match, argument: Any, packet: Packet) -> Iterator[Branch]:
        try:
            entries = _elements(argument["data"], self.table)
        except _Unmodelled as error:
            yield Branch(match, Action.DIVERT, str(error))
            return
        keys_by_verdict: dict[str, list[Any]] = {}
        for key, verdict in entries:
            keys_by_verdict.setdefault(json.dumps(verdict), []).append(key)
        for verdict, keys in keys_by_verdict.items():
            found = self._guarded(lambda: _lookup(argument["key"], keys, packet, self.table))  # noqa: B023
            yield from _verdict(match.both(found), json.loads(verdict))


def _is_harmless(mangled: Any) -> bool:
    """Whether rewriting this leaves alone all that the model reads."""
    return "payload" not in mangled or mangled["payload"].get("field") in ("dscp", "ecn", "ttl", "hoplimit")


def _wording(listing: str) -> tuple[dict[tuple[str, int], str], dict[tuple[str, str], tuple[str, ...]]]:
    """Each rule's text by table and handle, and each ingress chain's devices, which older JSON leaves out."""
    rules, devices = {}, {}
    table = chain = ""
    for line in listing.splitlines():
        if header := re.match(r"table (\S+ \S+) \{", line):
            table = header[1]
        elif header := re.match(r"\tchain (\S+) \{", line):
            chain = header[1]
        elif hooked := re.match(r"\t\ttype \w+ hook \w+ devices? (?:= )?(.*) priority", line):
            devices[table, chain] = tuple(re.findall(r'[^\s",{}]+', hooked[1]))
        elif rule := re.match(r"\t\t(.*) # handle (\d+)$", line):
            rules[table, int(rule[2])] = rule[1]
    return rules, devices


def tables(listing: str) -> dict[str, bool]:
    """Whether each table is awake. nft 1.0.6 prints freed memory for a table's flags in JSON, so the text must say."""
    found = re.findall(r"^table (\S+ \S+) \{.*\n((?:\t(?:comment|flags) .*\n)*)", listing, re.MULTILINE)
    return {name: not re.search(r"^\tflags .*dormant", head, re.MULTILINE) for name, head in found}


def joined(documents: Iterable[str]) -> str:
    """The JSON of several tables as that of one ruleset."""
    try:
        return json.dumps({"nftables": [item for text in documents for item in json.loads(text)["nftables"]]})
    except (ValueError, KeyError, TypeError) as error:
        raise FormatError(f"nft's JSON ({type(error).__name__}: {error})") from None


def sets_marks(json_text: str) -> bool:
    return bool(re.search(r'"mangle":\s*\{\s*"key":\s*\{\s*"meta"|"MARK"', json_text))


def parse(json_text: str, listing: str = "", marks_are_set: bool = False) -> list[Chain]:
    """`marks_are_set` says that rules outside this ruleset may mark packets."""
    try:
        items = [next(iter(item.items())) for item in json.loads(json_text)["nftables"]]
        return _chains(items, listing, marks_are_set or sets_marks(json_text))
    except (ValueError, KeyError, TypeError, AttributeError, StopIteration) as error:
        raise FormatError(f"nft's JSON ({type(error).__name__}: {error})") from None


def _chains(items: list[tuple[str, Any]], listing: str, marks_are_set: bool) -> list[Chain]:
    wording, devices = _wording(listing)
    awake = tables(listing)
    found: dict[str, _Table] = {}
    for kind, item in items:
        if kind not in ("table", "set", "map", "chain", "rule"):
            continue
        name = f"{item['family']} {item['name' if kind == 'table' else 'table']}"
        table = found.setdefault(name, _Table(marks_are_set=marks_are_set))
        if kind == "table":
            table.dormant = not awake.get(name, "dormant" not in (item.get("flags") or ()))
        elif kind in ("set", "map"):
            table.sets[item["name"]] = item.get("elem", [])
        elif kind == "chain":
            table.chains[item["name"]] = Chain(
                item["family"],
                item["table"],
                item["name"],
                hook=item.get("hook"),
                priority=int(item.get("prio", 0)),
                accepts_by_default=item.get("policy") != "drop",
                kind=item.get("type", "filter"),
                devices=devices.get((name, item["name"]), ()),
                siblings=table.chains,
            )
        else:
            text = wording.get((name, item.get("handle")), f"handle {item.get('handle')}")
            table.chains[item["chain"]].rules.append(NftRule(text, item["expr"], table))
    return [chain for table in found.values() if not table.dormant for chain in table.chains.values()]
