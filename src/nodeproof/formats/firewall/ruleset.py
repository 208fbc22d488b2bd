"""Netfilter's verdict on a whole inbound connection: request, reply, later traffic and the search for neighbours.

What can be both accepted and blocked is undecided; so a match that is not modelled matters only where it could change
the answer.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from nodeproof.formats import FormatError
from nodeproof.formats.firewall.chains import Action, Chain, Hit, narrowed
from nodeproof.formats.firewall.hooks import Hooks
from nodeproof.formats.firewall.packet import Leg, Packet, State, Tracking
from nodeproof.formats.firewall.region import NOTHING, Region

_CONNECTION = (Leg.REQUEST, Leg.REPLY, Leg.LATER_IN, Leg.LATER_OUT)
_DISCOVERY = (Leg.SOLICITATION_IN, Leg.ADVERTISEMENT_OUT, Leg.SOLICITATION_OUT, Leg.ADVERTISEMENT_IN)
_UNTIL_DATA_IS_IN = {"tcp": _CONNECTION[:3], "udp": _CONNECTION[:1]}
_LINKS_WITH_NEIGHBOURS = ("ether", "infiniband")
_ELSEWHERE = (Action.FORWARD, Action.DIVERT)
_MOST_PACKETS = 2000
_MOST_CLIENT_PORT_RANGES = 64


@dataclass(frozen=True)
class Outcome:
    """Three regions that make up the one asked about, and the rules behind them."""

    accepted: Region
    blocked: Region
    undecided: Region
    hits: list[Hit]

    def deciding(self, action: Action, region: Region) -> list[Hit]:
        """Blocks of any packet; the other actions, of the request."""
        hits = (hit for hit in self.hits if hit.action is action)
        return narrowed((hit for hit in hits if action is Action.BLOCK or hit.packet.leg is Leg.REQUEST), region)

    def jumps(self, region: Region) -> list[Hit]:
        return self.deciding(Action.JUMP, region) + self.deciding(Action.GOTO, region)

    @property
    def doubts(self) -> list[Hit]:
        """Why connections are undecided."""
        hits = narrowed(self.hits, self.undecided)
        stops = [hit for hit in hits if hit.action in (Action.BLOCK, *_ELSEWHERE)]
        legs = {hit.packet.leg for hit in stops}
        doubts = [hit for hit in hits if hit.doubt and (hit.packet.leg in legs or hit.action is Action.NOTE)]
        unexplained = self.undecided - Region.union(hit.region for hit in doubts)
        why = "earlier packets, or the order of chains with one priority"
        return doubts + [replace(hit, doubt=why) for hit in narrowed(stops, unexplained)]


def _within(hits: Iterable[Hit], *actions: Action) -> Region:
    return Region.union(hit.region for hit in hits if hit.action in actions)


class _Exchange:
    """Follows each packet that connections send, with retries and further connections, until no state is new."""

    def __init__(self, hooks: Hooks, request: Packet, region: Region, one_way: bool) -> None:
        self._legs = _UNTIL_DATA_IS_IN[request.protocol] if one_way else _CONNECTION
        self._firsts = [(request, region)]
        self.hits: list[Hit] = []
        self.connected, self.discovered = NOTHING, region
        if not one_way and request.link_type in _LINKS_WITH_NEIGHBOURS:
            self.discovered = NOTHING
            search = replace(request, protocol="arp" if request.version == 4 else "icmpv6", leg=_DISCOVERY[0])
            near = region & Region.box(request.on_link)
            self._firsts += [(search, near), (replace(search, with_router=True), region - near)]
        self._follow(hooks)

    def _follow(self, hooks: Hooks) -> None:
        sent: dict[Packet, Region] = {}
        pending = list(self._firsts)
        while pending:
            packet, region = pending.pop(0)
            if not (region := region - sent.get(packet, NOTHING)):
                continue
            sent[packet] = sent.get(packet, NOTHING) | region
            if len(sent) > _MOST_PACKETS:
                raise FormatError("rules that combine marks and dynamic sets in too many ways to follow")
            passed, hits = hooks.send(packet, region)
            self.hits += hits
            for state, part in passed.items():
                pending += self._after_passing(packet, state, part)
                pending += self._anew(packet, state, part)
            for hit in hits:
                if hit.action is Action.BLOCK and hit.packet.state != packet.state:
                    pending += self._retries(packet, hit.packet.state, hit.region)
                    pending += self._anew(packet, hit.packet.state, hit.region)

    def _after_passing(self, packet: Packet, state: State, region: Region) -> list[tuple[Packet, Region]]:
        legs = _DISCOVERY if packet.leg.is_discovery else self._legs
        following = legs[legs.index(packet.leg) + 1 :][:1]
        if not following and packet.leg.is_discovery:
            self.discovered |= region
        elif not following:
            self.connected |= region
        if packet.leg.is_discovery:
            return [(replace(packet, leg=leg, state=State(members=state.members)), region) for leg in following]
        if packet.leg in (Leg.LATER_IN, Leg.LATER_OUT):
            following = legs[legs.index(Leg.LATER_IN) :]
        all_tracked = state.all_tracked and state.tracking in (Tracking.NEW, Tracking.ESTABLISHED)
        kept = State(connection_mark=state.connection_mark, all_tracked=all_tracked, members=state.members)
        return [(replace(packet, leg=leg, state=kept), region) for leg in following]

    def _retries(self, packet: Packet, state: State, region: Region) -> list[tuple[Packet, Region]]:
        """A blocked packet is sent again, and meets what it left behind. A request leaves no conntrack entry."""
        if packet.leg is Leg.REQUEST or packet.leg.is_discovery:
            return []
        again = packet.noting(connection_mark=state.connection_mark, members=state.members)
        legs = (Leg.LATER_IN, Leg.LATER_OUT) if packet.leg is Leg.LATER_OUT else (packet.leg,)
        return [(replace(again, leg=leg), region) for leg in legs]

    def _anew(self, packet: Packet, state: State, region: Region) -> Iterator[tuple[Packet, Region]]:
        """Dynamic sets outlast a connection, so the next one meets what this one added."""
        if state.members != packet.state.members:
            yield from ((first.noting(members=state.members), area & region) for first, area in self._firsts)


def evaluate(chains: Sequence[Chain], request: Packet, region: Region, one_way: bool = False) -> Outcome:
    """Whether connections carry data both ways.

    With `one_way`, whether they bring any in: an accepted request is taken to, unless the rest is surely blocked.
    """
    exchange = _Exchange(Hooks(chains), request, region, one_way)
    hits = exchange.hits
    connected = exchange.connected | _within((hit for hit in hits if not hit.packet.leg.is_discovery), *_ELSEWHERE)
    discovered = exchange.discovered | _within((hit for hit in hits if hit.packet.leg.is_discovery), *_ELSEWHERE)
    blocked = region - (connected & discovered)
    counted = (hit for hit in hits if hit.packet.leg is Leg.REQUEST or not one_way)
    accepted = region - blocked - _within(counted, Action.BLOCK, *_ELSEWHERE)
    if blocked and not one_way:
        # So that a second block behind the first is found too.
        further = _Exchange(Hooks(chains, past_blocks=True), request, blocked, one_way)
        hits = narrowed(hits, region - blocked) + further.hits
    return Outcome(accepted, blocked, region - accepted - blocked, hits)


def by_client_port(
    chains: Sequence[Chain], request: Packet, region: Region, one_way: bool = False
) -> dict[Packet, Outcome]:
    """As `evaluate`. What hangs on the source port is asked again, for each range of them that the rules tell apart."""
    outcomes: dict[Packet, Outcome] = {}
    pending = [(request, region)]
    while pending:
        packet, region = pending.pop(0)
        outcome = evaluate(chains, packet, region, one_way)
        tested = next((hit.client_ports for hit in outcome.doubts if hit.client_ports), None)
        if tested and len(outcomes) < _MOST_CLIENT_PORT_RANGES:
            for ports in (tested, packet.client_ports - tested):
                pending.append((replace(packet, client_ports=ports), outcome.undecided))
            decided = region - outcome.undecided
            outcome = replace(outcome, undecided=NOTHING, hits=narrowed(outcome.hits, decided))
        outcomes[packet] = outcome
    return outcomes
