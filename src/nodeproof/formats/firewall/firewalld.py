"""firewalld's permanent configuration, as the chains that a reload would make of it."""

import ipaddress
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from nodeproof.formats import FormatError
from nodeproof.formats.firewall import iptables
from nodeproof.formats.firewall.chains import Action, Branch, Chain
from nodeproof.formats.firewall.match import Match
from nodeproof.formats.firewall.packet import Packet, Tracking
from nodeproof.formats.intervals import Intervals, parse_ports

Test = Callable[[Packet], Match]
_ACTIONS = {"accept": Action.ACCEPT, "drop": Action.BLOCK, "reject": Action.BLOCK}
_TARGETS = {"ACCEPT": Action.ACCEPT, "DROP": Action.BLOCK, "REJECT": Action.BLOCK, "%%REJECT%%": Action.BLOCK}
_OPENINGS = ("service", "port", "protocol", "source-port")
_ICMP = ("icmp-block", "icmp-type")
_DISCOVERY_TYPES = {"neighbour-solicitation": 135, "neighbour-advertisement": 136}
_ABOUT_NO_CONNECTION = ("masquerade", "tcp-mss-clamp")
_BUILT_IN = ("PREROUTING", "INPUT", "OUTPUT", "POSTROUTING")
_PARTS = ("pre", "deny", "allow", "post")
_MAC = re.compile(r"(?:[0-9a-f]{2}:){5}[0-9a-f]{2}", re.IGNORECASE)


def parse(text: str, name: str) -> Element:
    try:
        return ElementTree.fromstring(text.encode(errors="surrogateescape"))
    except (ElementTree.ParseError, LookupError, ValueError) as error:  # the last two for its encoding
        raise FormatError(f"{name} ({error})") from None


def priority(element: Element, attribute: str = "priority", default: int = 0) -> int:
    try:
        return int(element.get(attribute, default))
    except ValueError:
        raise FormatError(f"the {attribute} of {_worded(element)}") from None


def with_rules(text: str, rules: list[str]) -> str:
    """A zone's file with more rules, and every other byte as it was."""
    if empty := re.search(r"<zone\b[^>]*?(\s*/>)", _blanking_remarks(text)):
        text = f"{text[: empty.start(1)]}>\n</zone>{text[empty.end() :]}"
    code = _blanking_remarks(text)
    if not (closing := re.search(r"</zone\s*>", code)):
        raise FormatError("the zone's file has no </zone>")
    added = "".join(f"  {rule}\n" for rule in rules if rule not in code)
    return text[: closing.start()] + added + text[closing.start() :]


def _blanking_remarks(text: str) -> str:
    return re.sub(r"(?s)<!--.*?-->", lambda remark: " " * len(remark[0]), text)


def _worded(element: Element) -> str:
    """Much as firewall-cmd prints it."""
    attributes = (f'{name}="{value}"' for name, value in element.items())
    return " ".join([element.tag, *attributes, *map(_worded, element)])


@dataclass(frozen=True)
class _Rule:
    text: str
    action: Action
    target: str = ""
    test: Test = lambda packet: Match.exactly(True)

    def branches(self, packet: Packet) -> Iterator[Branch]:
        yield Branch(self.test(packet), self.action, packet, self.target)


def _is_established(packet: Packet) -> Match:
    return Match.exactly(packet.state.tracking is Tracking.ESTABLISHED)


def _is_icmp(packet: Packet) -> Match:
    return Match.exactly(packet.protocol == "icmpv6")


def _other_icmp(zone: Element) -> list[_Rule]:
    """What a zone with the default target does with the ICMP that none of its rules decides."""
    if zone.get("target", "") in _TARGETS:
        return []
    if zone.find("icmp-block-inversion") is None:
        return [_Rule("icmp accept", Action.ACCEPT, test=_is_icmp)]
    return [_Rule("icmp-block-inversion", Action.BLOCK, test=_is_icmp)]


def _addresses(text: str, version: int) -> Intervals:
    ends = [ipaddress.ip_network(end.strip(), strict=False) for end in text.split("-")]
    span = Intervals.span(int(ends[0].network_address), int(ends[-1].broadcast_address))
    return span if ends[0].version == version else Intervals()


def _names(text: str, interface: str) -> bool:
    return interface.startswith(text[:-1]) if text.endswith("+") else interface == text


@dataclass
class Configuration:
    zones: Mapping[str, Element]
    service: Callable[[str], Element | None]
    default_zone: str = "public"
    policies: Mapping[str, Element] = field(default_factory=dict)
    ipsets: Mapping[str, Element] = field(default_factory=dict)
    assigned: Mapping[str, str] = field(default_factory=dict)
    """Zones by interface, as other programs set them whenever firewalld starts."""
    drifting: bool = False
    """Before 1.0, what a zone with the default target left undecided could go on to the next zone."""

    def _set(self, name: str, version: int) -> Intervals:
        found = self.ipsets.get(name)
        if found is None or found.get("type") not in ("hash:ip", "hash:net"):
            raise ValueError(name)
        members = (_addresses(entry.text or "", version) for entry in found.findall("entry"))
        return Intervals.of(span for addresses in members for span in addresses.spans)

    def _end(self, element: Element, packet: Packet) -> Match:
        """A source or a destination."""
        address = element.get("address", "")
        try:
            if name := element.get("ipset") or (address.startswith("ipset:") and address[6:]):
                addresses = self._set(name, packet.version)
            else:
                addresses = _addresses("" if _MAC.fullmatch(address) else address, packet.version)
        except ValueError:
            return Match.unmodelled(_worded(element))
        found = packet.address_in(addresses, element.tag == "source")
        return found.negated() if element.get("invert", "").lower() in ("yes", "true") else found

    def _opening(self, element: Element, within: tuple[str, ...] = ()) -> Test:
        if element.tag in ("service", "include"):
            return self._service(element.get("name") or element.get("service", ""), within)
        if element.tag in _ICMP:
            wanted = _DISCOVERY_TYPES.get(element.get("name", ""))
            return lambda packet: _is_icmp(packet).both(Match.exactly(packet.icmpv6_type == wanted))
        protocol = element.get("protocol") or element.get("value", "")

        def test(packet: Packet) -> Match:
            if protocol not in packet.protocol_names:
                return Match.exactly(False)
            try:
                ports = parse_ports(element.get("port") or "0-65535", lowest=0)
            except FormatError:
                return Match.unmodelled(_worded(element))  # a name from /etc/services
            return packet.port_in(ports, element.tag == "source-port")

        return test

    def _service(self, name: str, within: tuple[str, ...]) -> Test:
        if name in within:
            return lambda packet: Match.exactly(False)
        if (service := self.service(name)) is None:
            raise FormatError(f"firewalld's configuration, which names the service {name} and does not define it")
        openings = [self._opening(part) for part in service if part.tag in _OPENINGS]
        included = [self._opening(part, (*within, name)) for part in service.findall("include")]
        destination = service.find("destination")

        def test(packet: Packet) -> Match:
            found = Match.any_of(part(packet) for part in openings)
            if destination is not None:
                address = destination.get(f"ipv{packet.version}")
                there = self._end(Element("destination", address=address), packet) if address else Match.exactly(False)
                found = found.both(there)
            return Match.any_of([found, *(part(packet) for part in included)])

        return test

    def _rich(self, rule: Element) -> Test:
        openings = [self._opening(part) for part in rule if part.tag in (*_OPENINGS, *_ICMP, "forward-port")]

        def test(packet: Packet) -> Match:
            matches = [Match.exactly(rule.get("family") in (None, f"ipv{packet.version}"))]
            matches += [self._end(part, packet) for part in rule if part.tag in ("source", "destination")]
            matches += [opening(packet) for opening in openings]
            if not packet.leg.is_discovery and any(rule.findall(f"{name}/limit") for name in _ACTIONS):
                matches.append(Match.unmodelled("a rate limit"))
            return reduce(Match.both, matches)

        return test

    def _parts(self, holder: Element) -> dict[str, list[_Rule]]:
        """The rules of a zone or a policy, by the chain that they go in."""
        parts: dict[str, list[_Rule]] = {part: [] for part in _PARTS}
        known = ("rule", "forward-port", "icmp-block", *_OPENINGS)
        for element in sorted((element for element in holder if element.tag in known), key=priority):
            tags, text = {part.tag for part in element}, _worded(element)
            test = self._rich(element) if element.tag == "rule" else self._opening(element)
            if "forward-port" in (element.tag, *tags):
                parts["pre"].insert(0, _Rule(text, Action.FORWARD, "a forwarded port", test))
            elif element.tag == "icmp-block" and holder.find("icmp-block-inversion") is None:
                parts["deny"].append(_Rule(text, Action.BLOCK, test=test))
            elif element.tag != "rule":
                parts["allow"].append(_Rule(text, Action.ACCEPT, test=test))
            elif (verdicts := tags & {*_ACTIONS, "icmp-block"}) and tags.isdisjoint(_ABOUT_NO_CONNECTION):
                action, rank = _ACTIONS.get(min(verdicts), Action.BLOCK), priority(element)
                part = "pre" if rank < 0 else "post" if rank > 0 else "allow" if action is Action.ACCEPT else "deny"
                parts[part].append(_Rule(text, action, test=test))
        return parts

    def _zone_of(self, interface: str) -> str | None:
        bound = (
            name
            for name, zone in sorted(self.zones.items())
            if any(_names(element.get("name", ""), interface) for element in zone.findall("interface"))
        )
        by_others = (zone for name, zone in self.assigned.items() if _names(name, interface) and zone in self.zones)
        return next(by_others, None) or next(bound, None)

    def _applies(self, policy: Element, zone: str) -> Test:
        ingress = {element.get("name") for element in policy.findall("ingress-zone")}

        def test(packet: Packet) -> Match:
            bound = self._zone_of(packet.interface)
            if "ANY" in ingress or (zone in ingress and (zone != self.default_zone or bound == zone)):
                return Match.exactly(True)
            return Match.unmodelled("firewalld's version") if {zone, bound} & ingress else Match.exactly(False)

        return test

    def _leaves_by(self, policy: Element, packet: Packet) -> Match:
        """Whether a policy for the host's own packets applies."""
        egress = {element.get("name", "") for element in policy.findall("egress-zone")}
        if "ANY" in egress or (bound := self._zone_of(packet.interface)) in egress:
            return Match.exactly(True)
        if bound is None and self.default_zone in egress:
            return Match.unmodelled("firewalld's version")
        sources = (source for name in egress & set(self.zones) for source in self.zones[name].findall("source"))
        return Match.any_of(self._end(Element("destination", source.attrib), packet) for source in sources)

    def _dispatch(self) -> Iterator[tuple[str, str, Test]]:
        """How packets find their zone, in order: the binding's wording, the zone and the test."""
        bindings: list[tuple[tuple[int, int, str], str, Test]] = []
        for name, zone in self.zones.items():
            rank = priority(zone, "ingress-priority")
            for source in zone.findall("source"):
                bindings.append(((rank, 0, name), _worded(source), partial(self._end, source)))
            if zone.findall("interface") or name in self.assigned.values():
                bindings.append(((rank, 1, name), f"the interfaces of {name}", self._arrives_in(name)))
        for (_, _, name), text, test in sorted(bindings, key=lambda binding: binding[0]):
            yield text, name, test
        yield "the default zone", self.default_zone, lambda packet: Match.exactly(True)

    def _arrives_in(self, zone: str) -> Test:
        return lambda packet: Match.exactly(self._zone_of(packet.interface) == zone)

    def chains(self) -> list[Chain]:
        """They have the names that firewalld gives them in nftables."""
        if self.default_zone not in self.zones:
            raise FormatError(f"firewalld's configuration, whose default zone {self.default_zone} does not exist")
        chains: dict[str, Chain] = {}

        def add(name: str, rules: list[_Rule], hook: str | None = None) -> _Rule:
            chains[name] = Chain("inet", "firewalld", name, "firewalld", hook, 10, rules=[*rules], siblings=chains)
            return _Rule(name, Action.JUMP, name)

        def body(name: str, holder: Element) -> list[_Rule]:
            return [add(f"{name}_{part}", rules) for part, rules in self._parts(holder).items()]

        def target(holder: Element, otherwise: Action | None = None) -> list[_Rule]:
            action = _TARGETS.get(holder.get("target", ""), otherwise)
            return [_Rule(f"target {holder.get('target', 'default').strip('%')}", action)] if action else []

        policies, outbound = [], []
        for name, policy in sorted(self.policies.items(), key=lambda item: (priority(item[1], default=-1), item[0])):
            if policy.find("disable") is not None:
                continue
            if policy.findall("egress-zone[@name='HOST']"):
                chain = f"filter_IN_policy_{name}"
                add(chain, body(chain, policy) + target(policy))
                policies.append((chain, policy))
            elif policy.findall("ingress-zone[@name='HOST']"):
                chain = f"filter_OUT_policy_{name}"
                jump = add(chain, body(chain, policy) + target(policy))
                outbound.append(replace(jump, test=partial(self._leaves_by, policy)))
        dispatch = []
        for text, name, test in self._dispatch():
            if (chain := f"filter_IN_{name}") not in chains:
                jumps = [
                    _Rule(chain_name, Action.JUMP, chain_name, self._applies(policy, name))
                    for chain_name, policy in policies
                ]
                early = sum(priority(policy, default=-1) < 0 for _, policy in policies)
                zone = self.zones[name]
                last = target(zone, None if self.drifting else Action.BLOCK)
                add(chain, jumps[:early] + body(chain, zone) + _other_icmp(zone) + jumps[early:] + last)
            dispatch.append(_Rule(text, Action.JUMP, chain, test))
        established = _Rule("ct state established accept", Action.ACCEPT, test=_is_established)
        add("filter_INPUT", [established, add("filter_INPUT_ZONES", dispatch), _Rule("reject", Action.BLOCK)], "input")
        add("filter_OUTPUT", [established, *outbound], "output")
        return list(chains.values())


def direct_chains(direct: Element, version: int, shared: bool = False) -> list[Chain]:
    """direct.xml, which firewalld loads through iptables. In `shared` chains, its own accept of replies is first."""
    tables: dict[str, dict[str, list[str]]] = {}
    for entry in sorted((entry for entry in direct if entry.get("ipv") == f"ipv{version}"), key=priority):
        arguments = " ".join((entry.text or "").split())
        if entry.tag == "passthrough" and re.search(rf"\b({'|'.join(_BUILT_IN)})", arguments):
            raise FormatError(f"the passthrough `{arguments}` in direct.xml, which nodeproof does not model")
        if entry.tag in ("chain", "rule"):
            chain = entry.get("chain", "").removesuffix("_direct")
            rules = tables.setdefault(entry.get("table", "filter"), {}).setdefault(chain, [])
            rules += [f"-A {chain} {arguments}"] if entry.tag == "rule" else []
    lines = []
    for table, chains in tables.items():
        lines += [f"*{table}", *(f":{name} {'ACCEPT' if name in _BUILT_IN else '-'}" for name in chains)]
        if shared and table == "filter":
            lines += [f"-A {name} -m state --state ESTABLISHED -j ACCEPT" for name in chains if name in _BUILT_IN]
        lines += [rule for rules in chains.values() for rule in rules]
    return iptables.parse("\n".join(lines), version)
