"""Netfilter's verdict on the first packet of an inbound connection.

A match that cannot be modelled sends its packets both ways. What can then be both accepted and blocked is undecided;
so such a match matters only where it could change the answer.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple, Protocol

from nodeproof.formats import FormatError
from nodeproof.formats.firewall.region import EVERYTHING, NOTHING, Region
from nodeproof.formats.intervals import Intervals

_HOOKS = ("ingress", "prerouting", "input")
_CLIENT_PORTS = Intervals.span(1024, 65535)


@dataclass(frozen=True)
class Packet:
    """What all the connections of a region have in common."""

    version: int
    protocol: str
    interface: str
    destination: int
    link_type: str = "ether"
    untracked: "Match | None" = None


class Match(NamedTuple):
    """The connections that certainly match, and those that may."""

    surely: Region
    possibly: Region
    doubt: str = ""

    @classmethod
    def exactly(cls, region: Region | bool) -> "Match":
        region = region if isinstance(region, Region) else EVERYTHING if region else NOTHING
        return cls(region, region)

    @classmethod
    def unmodelled(cls, what: str) -> "Match":
        return cls(NOTHING, EVERYTHING, what)

    @classmethod
    def client_port(cls, ports: Intervals) -> "Match":
        """A client picks its own port, but never a privileged one."""
        if ports & _CLIENT_PORTS and _CLIENT_PORTS - ports:
            return cls.unmodelled("the source port")
        return cls.exactly(bool(ports & _CLIENT_PORTS))

    @classmethod
    def any_of(cls, matches: Iterable["Match"]) -> "Match":
        listed = [match for match in matches if match.possibly]
        doubt = next((match.doubt for match in listed if match.doubt), "")
        possibly = Region.union(match.possibly for match in listed)
        return cls(Region.union(match.surely for match in listed) if doubt else possibly, possibly, doubt)

    def both(self, other: "Match") -> "Match":
        possibly = self.possibly & other.possibly
        doubt = self.doubt or other.doubt
        return Match(self.surely & other.surely if doubt else possibly, possibly, doubt)

    def negated(self) -> "Match":
        return Match(EVERYTHING - self.possibly, EVERYTHING - self.surely, self.doubt)


def connection_state(packet: Packet, new: bool, untracked: bool) -> Match:
    """A test that holds for new connections, untracked packets, both or neither."""
    if new == untracked or packet.untracked is None:
        return Match.exactly(new)
    return packet.untracked if untracked else packet.untracked.negated()


class Action(Enum):
    ACCEPT = "accept"
    BLOCK = "block"
    RETURN = "return"
    JUMP = "jump"
    GOTO = "goto"
    UNTRACK = "notrack"
    DIVERT = "divert"
    """Address translation, a queue to user space and the like: the packet's fate is decided elsewhere."""


class Branch(NamedTuple):
    match: Match
    action: Action
    target: str = ""
    """The chain for a jump or goto; what does it, for a diversion."""


class Rule(Protocol):
    @property
    def text(self) -> str: ...

    def branches(self, packet: Packet) -> Iterable[Branch]: ...


@dataclass
class Chain:
    family: str
    table: str
    name: str
    tool: str = "nft"
    """nft, iptables-nft or iptables-legacy; firewalld for a model of its permanent configuration."""
    hook: str | None = None
    priority: int = 0
    accepts_by_default: bool = True
    kind: str = "filter"
    devices: tuple[str, ...] = ()
    rules: list[Rule] = field(default_factory=list)
    siblings: Mapping[str, "Chain"] = field(default_factory=dict, repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.family} {self.table} {self.name}"

    def sees(self, packet: Packet) -> bool:
        families = ("inet", "netdev", "ip" if packet.version == 4 else "ip6")
        on_device = not self.devices or packet.interface in self.devices
        return self.hook in _HOOKS and self.family in families and on_device


@dataclass(frozen=True)
class Hit:
    """Connections that a rule, or with no rule the base chain's policy, may decide."""

    base: Chain
    chain: Chain
    rule: Rule | None
    action: Action
    region: Region
    doubt: str = ""
    path: tuple[int, ...] = ()
    """The index of each rule that led here, from the base chain down. Paths sort in the order that packets travel."""
    via: tuple[str, ...] = ()
    """The chains that those rules are in."""
    target: str = ""

    def __str__(self) -> str:
        if self.rule is None:
            return f"the {'accept' if self.action is Action.ACCEPT else 'drop'} policy of {self.base}"
        return f"rule `{self.rule.text}` in {self.chain}"


@dataclass(frozen=True)
class Outcome:
    """Three regions that make up the one asked about, and the rules behind them."""

    accepted: Region
    blocked: Region
    undecided: Region
    hits: list[Hit]

    def deciding(self, action: Action, region: Region) -> list[Hit]:
        narrowed = (replace(hit, region=hit.region & region) for hit in self.hits if hit.action is action)
        return [hit for hit in narrowed if hit.region]

    def jumps(self, region: Region) -> list[Hit]:
        return self.deciding(Action.JUMP, region) + self.deciding(Action.GOTO, region)

    @property
    def doubts(self) -> list[Hit]:
        return [hit for hit in self.hits if hit.doubt and hit.region & self.undecided]


class _Walk:
    """One base chain. Each chain is walked once, for the whole region, and its hits narrowed at each jump to it."""

    def __init__(self, base: Chain, packet: Packet, region: Region) -> None:
        self._base, self._packet, self._region = base, packet, region
        self._walked: dict[str, tuple[list[Hit], Region] | None] = {}

    def hits(self) -> list[Hit]:
        hits, left = self._chain(self._base)
        policy = Action.ACCEPT if self._base.accepts_by_default else Action.BLOCK
        last = [Hit(self._base, self._base, None, policy, left, path=(len(self._base.rules),), via=(self._base.name,))]
        return hits + last if left else hits

    def _chain(self, chain: Chain) -> tuple[list[Hit], Region]:
        """A chain's hits, and what may return from it."""
        if chain.name not in self._walked:
            self._walked[chain.name] = None
            self._walked[chain.name] = self._rules(chain)
        if (walked := self._walked[chain.name]) is None:
            raise FormatError(f"the chain {chain} jumps to itself")
        return walked

    def _rules(self, chain: Chain) -> tuple[list[Hit], Region]:
        hits: list[Hit] = []
        flowing, returned = self._region, NOTHING
        for index, rule in enumerate(chain.rules):
            if not flowing:
                break
            entering, coming_back = flowing, NOTHING
            for match, action, target in rule.branches(self._packet):
                if not (taken := entering & match.possibly):
                    continue
                doubt = target if action is Action.DIVERT else match.doubt if taken - match.surely else ""
                hits.append(Hit(self._base, chain, rule, action, taken, doubt, (index,), (chain.name,), target))
                if action is not Action.UNTRACK:
                    flowing -= match.surely
                if action is Action.RETURN:
                    returned |= taken
                elif action in (Action.JUMP, Action.GOTO):
                    if target not in chain.siblings:
                        raise FormatError(f"{chain} jumps to {target}, which is not listed")
                    inner, back = self._chain(chain.siblings[target])
                    hits += (
                        replace(hit, region=narrowed, path=(index, *hit.path), via=(chain.name, *hit.via))
                        for hit in inner
                        if (narrowed := hit.region & taken)
                    )
                    if action is Action.JUMP:
                        coming_back |= back & taken
                    else:
                        returned |= back & taken
            flowing |= coming_back
        return hits, returned | flowing


def _within(hits: Iterable[Hit], *actions: Action) -> Region:
    return Region.union(hit.region for hit in hits if hit.action in actions)


def evaluate(chains: Sequence[Chain], packet: Packet, region: Region) -> Outcome:
    """An accept ends only its own base chain, so a connection gets through only if every one of them lets it."""
    bases = sorted((chain for chain in chains if chain.sees(packet)), key=lambda c: (_HOOKS.index(c.hook), c.priority))
    every_hit: list[Hit] = []
    blocked = maybe_blocked = diverted = NOTHING
    for base in bases:
        # Each is shown the whole region, so that a second block behind the first is found too.
        hits = _Walk(base, packet, region).hits()
        every_hit += hits
        diverted |= _within(hits, Action.DIVERT) - blocked
        blocked |= region - _within(hits, Action.ACCEPT) - diverted
        maybe_blocked |= _within(hits, Action.BLOCK)
        if untracked := _within(hits, Action.UNTRACK):
            # Only a doubt that comes first can change what is untracked.
            last = max(hit.path for hit in hits if hit.action is Action.UNTRACK)
            doubt = next((hit.doubt for hit in hits if hit.doubt and hit.path <= last), "")
            found = Match(NOTHING if doubt else untracked, untracked, doubt)
            packet = replace(packet, untracked=Match.any_of([found, packet.untracked or found]))
    accepted = region - maybe_blocked - diverted
    return Outcome(accepted, blocked, region - accepted - blocked, every_hit)
