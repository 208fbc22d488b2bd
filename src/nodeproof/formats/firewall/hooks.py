"""One packet's way through the kernel: the base chains that see it, in order, and conntrack among them."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from nodeproof.formats import FormatError
from nodeproof.formats.firewall.chains import Action, Chain, Flows, Hit, Walk, add_flow
from nodeproof.formats.firewall.packet import Leg, Packet, State, Tracking
from nodeproof.formats.firewall.region import Region

_INBOUND = ("ingress", "prerouting", "input")
_OUTBOUND = ("output", "postrouting", "egress")
_CONNTRACK = [Chain("inet", "", "", hook=hook, priority=-200, kind="conntrack") for hook in ("prerouting", "output")]
_MOST_TIED = 5


def _place(chain: Chain) -> tuple[int, bool, int, int]:
    hook = (*_INBOUND, *_OUTBOUND).index(chain.hook)
    if chain.kind == "nat":
        # All of a hook's nat chains run at one priority. Their own only orders them among themselves.
        return hook, True, -100 if chain.hook in ("prerouting", "output") else 100, chain.priority
    return hook, chain.family != "netdev", chain.priority, 0


def _sees(chain: Chain, packet: Packet) -> bool:
    families = ("arp",) if packet.protocol == "arp" else ("inet", "ip" if packet.version == 4 else "ip6")
    on_device = not chain.devices or packet.interface in chain.devices
    hooks = _INBOUND if packet.leg.is_inbound else _OUTBOUND
    return chain.hook in hooks and chain.family in (*families, "netdev") and on_device


def _tracked(packet: Packet) -> list[State]:
    """The states that conntrack may give a packet."""
    state = packet.state
    if state.tracking is Tracking.UNTRACKED or packet.leg.is_discovery:
        return [state._replace(tracking=Tracking.UNTRACKED)]
    if state.all_tracked:
        return [state._replace(tracking=Tracking.NEW if packet.leg is Leg.REQUEST else Tracking.ESTABLISHED)]
    if packet.leg is Leg.REPLY:
        return [state._replace(tracking=Tracking.INVALID if packet.protocol == "tcp" else Tracking.NEW)]
    # What it makes of a connection that it saw in part depends on its settings, and on sequence numbers.
    guesses = (Tracking.NEW, Tracking.ESTABLISHED, Tracking.INVALID)
    return [state._replace(tracking=tracking, connection_mark=None) for tracking in guesses]


class Hooks:
    """An accept ends only its own base chain, so a packet gets through only if every one of them lets it."""

    def __init__(self, chains: Sequence[Chain], past_blocks: bool = False) -> None:
        """With `past_blocks`, blocked packets go on too, to find what else would block them."""
        self._bases = [chain for chain in chains if chain.hook and (chain.rules or not chain.accepts_by_default)]
        self._past_blocks = past_blocks
        self._walked: dict[tuple[int, Packet, Region], list[Hit]] = {}

    def send(self, packet: Packet, region: Region) -> tuple[Flows, list[Hit]]:
        """What may get through, and the hits on the way."""
        bases = sorted((chain for chain in (*self._bases, *_CONNTRACK) if _sees(chain, packet)), key=_place)
        flows = {packet.state: region}
        hits: list[Hit] = []
        for _, tied in itertools.groupby(bases, _place):
            flows = self._in_any_order(list(tied), packet, flows, hits)
        return flows, hits

    def _in_any_order(self, tied: list[Chain], packet: Packet, entering: Flows, hits: list[Hit]) -> Flows:
        """Chains of one priority run in an order that no listing shows. It matters only if they change the state."""
        orders: Iterable[Sequence[Chain]] = [tied]
        if len(tied) > 1 and any(self._changes_state(base, packet, entering) for base in tied):
            if len(tied) > _MOST_TIED:
                raise FormatError(f"{len(tied)} chains with the priority of {tied[0]}, whose order matters")
            orders = itertools.permutations(tied)
        passed: Flows = {}
        for order in orders:
            flows = entering
            for base in order:
                flows = self._through(base, packet, flows, hits)
            for state, region in flows.items():
                add_flow(passed, state, region)
        return passed

    def _changes_state(self, base: Chain, packet: Packet, entering: Flows) -> bool:
        for state, region in entering.items():
            hits: list[Hit] = []
            passed = self._through(base, packet, {state: region}, hits)
            if {*passed, *(hit.packet.state for hit in hits)} - {state}:
                return True
        return False

    def _through(self, base: Chain, packet: Packet, entering: Flows, hits: list[Hit]) -> Flows:
        passed: Flows = {}
        for state, region in entering.items():
            arriving = replace(packet, state=state)
            if base.kind == "conntrack":
                for tracked in _tracked(arriving):
                    add_flow(passed, tracked, region)
                continue
            if base.kind == "nat" and state.tracking is not Tracking.NEW:
                add_flow(passed, state, region)
                continue
            if (key := (id(base), arriving, region)) not in self._walked:
                self._walked[key] = Walk(base, arriving, region).hits()
            found = self._walked[key]
            hits += found
            regions: dict[State, list[Region]] = {}
            for hit in found:
                if hit.action is Action.ACCEPT or (hit.action is Action.BLOCK and self._past_blocks):
                    regions.setdefault(hit.packet.state, []).append(hit.region)
                if hit.action is Action.BLOCK and self._past_blocks and hit.packet.state != state:
                    # The accept that lifts the block may go ahead of the rule that changed the state.
                    regions.setdefault(state, []).append(hit.region)
            for after, parts in regions.items():
                add_flow(passed, after, Region.union(parts))
        return passed
