"""Chains of rules, and one packet's way through a base chain.

A match that cannot be modelled sends its packets both ways.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple, Protocol

from nodeproof.formats import FormatError
from nodeproof.formats.firewall.match import Match
from nodeproof.formats.firewall.packet import Packet, State
from nodeproof.formats.firewall.region import NOTHING, Region
from nodeproof.formats.intervals import Intervals

_MOST_STATES = 256
Flows = dict[State, Region]
"""The connections that may be in each state. After a doubt, one can be in several."""


def add_flow(flows: Flows, state: State, region: Region) -> None:
    if region:
        flows[state] = flows.get(state, NOTHING) | region
    if len(flows) > _MOST_STATES:
        raise FormatError("rules that combine marks and dynamic sets in too many ways to follow")


class Action(Enum):
    ACCEPT = "accept"
    BLOCK = "block"
    RETURN = "return"
    JUMP = "jump"
    GOTO = "goto"
    NOTE = "note"
    """A mark, a `notrack` or an addition to a set: the packet goes on, in another state."""
    FORWARD = "forward"
    """The destination is translated."""
    DIVERT = "divert"
    """A queue to user space and the like: the packet's fate is decided elsewhere."""


class Branch(NamedTuple):
    match: Match
    action: Action
    packet: Packet
    """As the rule has left it."""
    target: str = ""
    """The chain for a jump or goto; what does it, for a diversion."""


class Rule(Protocol):
    @property
    def text(self) -> str: ...

    def branches(self, packet: Packet) -> Iterable[Branch]:
        """In the order of the rule's statements. A connection takes the last one that it matches."""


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


@dataclass(frozen=True)
class Hit:
    """Connections that a rule, or with no rule the base chain's policy, may decide."""

    base: Chain
    chain: Chain
    rule: Rule | None
    action: Action
    packet: Packet
    region: Region
    path: tuple[int, ...]
    """The index of each rule that led here, from the base chain down. Paths sort in the order that packets travel."""
    via: tuple[str, ...]
    """The chains that those rules are in."""
    target: str = ""
    doubt: str = ""
    client_ports: Intervals = field(default_factory=Intervals)
    """As in `Match`."""

    def __str__(self) -> str:
        if self.rule is None:
            return f"the {'accept' if self.action is Action.ACCEPT else 'drop'} policy of {self.base}"
        return f"rule `{self.rule.text}` in {self.chain}"


def narrowed(hits: Iterable[Hit], region: Region) -> list[Hit]:
    within = []
    for hit in hits:
        if common := hit.region & region:
            within.append(hit if common == hit.region else replace(hit, region=common))
    return within


class _Walked(NamedTuple):
    hits: list[Hit]
    exits: dict[int, Flows]
    """What returns from the chain, by the index of the rule where it leaves."""


class Walk:
    """One base chain. Each chain is walked once for a state, for the whole region, and narrowed at each jump to it."""

    def __init__(self, base: Chain, packet: Packet, region: Region) -> None:
        self._base, self._packet, self._region = base, packet, region
        self._walked: dict[tuple[str, State], _Walked] = {}
        self._entered: set[str] = set()

    def hits(self) -> list[Hit]:
        base = self._base
        hits, exits = self._chain(base, self._packet.state)
        policy = Action.ACCEPT if base.accepts_by_default else Action.BLOCK
        for index, flows in exits.items():
            for state, region in flows.items():
                hits.append(Hit(base, base, None, policy, self._in(state), region, (index,), (base.name,)))
        return hits

    def _in(self, state: State) -> Packet:
        return self._packet if state == self._packet.state else replace(self._packet, state=state)

    def _chain(self, chain: Chain, state: State) -> _Walked:
        if chain.name in self._entered:
            raise FormatError(f"the chain {chain} jumps to itself")
        if (chain.name, state) not in self._walked:
            self._entered.add(chain.name)
            self._walked[chain.name, state] = self._rules(chain, state)
            self._entered.remove(chain.name)
        return self._walked[chain.name, state]

    def _rules(self, chain: Chain, first: State) -> _Walked:
        walked, flows = _Walked([], {}), {first: self._region}
        for index in range(len(chain.rules)):
            entering, flows = flows, {}
            for state, region in entering.items():
                self._rule(chain, index, state, region, walked, flows)
            if not flows:
                break
        walked.exits[len(chain.rules)] = flows
        return walked

    def _rule(self, chain: Chain, index: int, state: State, left: Region, walked: _Walked, onward: Flows) -> None:
        """Adds the rule's hits and exits to `walked`, and what reaches the next rule to `onward`."""
        rule, later = chain.rules[index], None
        for match, action, packet, target in reversed(list(rule.branches(self._in(state)))):
            # With no test between two statements, whatever reached the first has reached the second.
            if match is later or not (taken := left & match.possibly):
                continue
            later = match
            hit = Hit(self._base, chain, rule, action, packet, taken, (index,), (chain.name,), target)
            if action in (Action.FORWARD, Action.DIVERT):
                hit = replace(hit, doubt=target, client_ports=match.client_ports)
            elif match.doubt and taken - match.surely:
                hit = replace(hit, doubt=match.doubt, client_ports=match.client_ports)
            walked.hits.append(hit)
            left -= match.surely
            if action is Action.NOTE:
                add_flow(onward, packet.state, taken)
            elif action is Action.RETURN:
                add_flow(walked.exits.setdefault(index, {}), packet.state, taken)
            elif action in (Action.JUMP, Action.GOTO):
                self._jump(hit, walked, onward if action is Action.JUMP else walked.exits.setdefault(index, {}))
        add_flow(onward, state, left)

    def _jump(self, jump: Hit, walked: _Walked, returning: Flows) -> None:
        if jump.target not in jump.chain.siblings:
            raise FormatError(f"{jump.chain} jumps to {jump.target}, which is not listed")
        inner = self._chain(jump.chain.siblings[jump.target], jump.packet.state)
        for hit in inner.hits:
            if region := hit.region & jump.region:
                walked.hits.append(replace(hit, region=region, path=jump.path + hit.path, via=jump.via + hit.via))
        for flows in inner.exits.values():
            for state, region in flows.items():
                add_flow(returning, state, region & jump.region)
