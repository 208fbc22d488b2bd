"""What one rule of nft's JSON does to a packet."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from nodeproof.formats import FormatError
from nodeproof.formats.firewall.chains import Action, Branch
from nodeproof.formats.firewall.match import Match
from nodeproof.formats.firewall.nft_matches import Sets, Unmodelled, lookup, mark_value, matches, set_key, words
from nodeproof.formats.firewall.packet import Packet

_NO_EFFECT = frozenset({"counter", "log", "comment", "ct helper", "ct timeout", "secmark", "flow", "last"})
_RATES = frozenset({"limit", "meter", "quota", "ct count"})
_VERDICTS = {"accept": Action.ACCEPT, "drop": Action.BLOCK, "reject": Action.BLOCK, "return": Action.RETURN}
_MARKS = ({"meta": {"key": "mark"}}, {"ct": {"key": "mark"}})


def _implied_by_reject(argument: Any, packet: Packet) -> Match:
    """nft leaves a match on the family or the protocol out of its listing where the kind of reply implies it."""
    fits = {"icmp": packet.version == 4, "icmpv6": packet.version == 6, "tcp reset": packet.protocol == "tcp"}
    return Match.exactly(fits.get((argument or {}).get("type", ""), True))


def _verdict(match: Match, statement: dict[str, Any], packet: Packet) -> Iterator[Branch]:
    name, argument = next(iter(statement.items()))
    if name in _VERDICTS:
        yield Branch(match, _VERDICTS[name], packet)
    elif name in ("jump", "goto"):
        yield Branch(match, Action(name), packet, str(argument["target"]))
    elif name != "continue":
        yield Branch(match, Action.DIVERT, packet, words(statement))


def _guarded(work: Callable[..., Match | None], *arguments: Any) -> Match:
    try:
        return work(*arguments) or Match.exactly(False)
    except Unmodelled as error:
        return Match.unmodelled(str(error))
    except (KeyError, TypeError, ValueError, AttributeError):
        return Match.unmodelled("an expression that nodeproof does not know")


def _rate(name: str, argument: Any, packet: Packet) -> Match:
    if name == "limit" and packet.leg.is_discovery and isinstance(argument, dict):
        return Match.exactly(not argument.get("inv"))  # such packets are few, and are sent again
    return Match.unmodelled("a rate or connection limit")


def _own_limits(statements: Any, packet: Packet) -> Match:
    """Those of a set's element, as in `add @flood { ip saddr limit rate over 10/second }`."""
    match = Match.exactly(True)
    for statement in statements if isinstance(statements, list) else [statements]:
        name, argument = next(iter(statement.items()))
        if name not in _NO_EFFECT:
            match = match.both(_rate(name, argument, packet))
    return match


def _marked(statement: Any, packet: Packet) -> Packet | None:
    """None if the value cannot be read from this packet, which ends the rule."""
    try:
        if (mark := mark_value(statement["value"], packet)) is None:
            return None
    except Unmodelled:
        mark = None
    return packet.noting(mark=mark) if "meta" in statement["key"] else packet.with_connection_mark(mark)


def _is_harmless(mangled: Any) -> bool:
    """Whether rewriting this leaves alone all that the model reads."""
    return "payload" not in mangled or mangled["payload"].get("field") in ("dscp", "ecn", "ttl", "hoplimit")


@dataclass(frozen=True)
class NftRule:
    text: str
    statements: list[Any]
    sets: Sets = field(repr=False)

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
                match = match.both(_guarded(matches, argument, packet, self.sets))
            elif name in _RATES:
                match = match.both(_rate(name, argument, packet))
            elif name in ("notrack", "set", "map") or (name == "mangle" and argument["key"] in _MARKS):
                if (changed := self._noted(name, argument, packet)) is None:
                    return
                packet = changed
                yield Branch(match, Action.NOTE, packet)
                if name == "set" and "stmt" in argument:
                    match = match.both(_own_limits(argument["stmt"], packet))
            elif name == "vmap":
                yield from self._map(match, argument, packet)
                return
            elif name == "reject":
                yield Branch(match.both(_implied_by_reject(argument, packet)), Action.BLOCK, packet)
                return
            elif name in ("dnat", "redirect"):
                yield Branch(match.both(_guarded(self._in_its_map, argument, packet)), Action.FORWARD, packet, name)
                return
            elif name not in _NO_EFFECT and not (name == "mangle" and _is_harmless(argument["key"])):
                yield from _verdict(match, {name: argument}, packet)
                return

    def _noted(self, name: str, argument: Any, packet: Packet) -> Packet | None:
        """The packet after a statement that changes its state. None if the rule ends there."""
        if name == "notrack":
            return packet.untracked()
        if name == "mangle":
            return _marked(argument, packet)
        set_name = self.sets.full_name(argument[name])
        try:
            if (key := set_key(argument["elem"], packet)) is None:
                return None
        except Unmodelled:
            return packet.with_member(set_name, None)
        return packet.with_member(set_name, None if argument["op"] == "delete" else key)

    def _in_its_map(self, translation: Any, packet: Packet) -> Match | None:
        """`dnat to tcp dport map { ... }` translates only what the map lists."""
        for part in (translation or {}).values():
            if isinstance(part, dict) and "map" in part:
                keys = [key for key, _ in self.sets.listed(part["map"]["data"])]
                return lookup(part["map"]["key"], keys, packet)
        return Match.exactly(True)

    def _map(self, match: Match, argument: Any, packet: Packet) -> Iterator[Branch]:
        try:
            entries = self.sets.listed(argument["data"])
        except Unmodelled as error:
            yield Branch(match, Action.DIVERT, packet, str(error))
            return
        keys_by_verdict: dict[str, list[Any]] = {}
        for key, verdict in entries:
            keys_by_verdict.setdefault(json.dumps(verdict), []).append(key)
        for verdict, keys in keys_by_verdict.items():
            found = _guarded(lookup, argument["key"], keys, packet)
            yield from _verdict(match.both(found), json.loads(verdict), packet)
