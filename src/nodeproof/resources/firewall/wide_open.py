"""A short cut for the usual case: rules that admit the connections on any node that has them, whatever its address."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, NoReturn, cast

from nodeproof.formats import FormatError
from nodeproof.formats.firewall.chains import Chain
from nodeproof.formats.firewall.packet import Packet
from nodeproof.formats.firewall.region import Region
from nodeproof.formats.firewall.ruleset import evaluate
from nodeproof.formats.intervals import Intervals


class Arrivals(NamedTuple):
    links: tuple[tuple[str, str, Intervals], ...]
    """Each interface's name, type and own networks."""
    routed: tuple[tuple[str, Intervals], ...]
    """The sources that each leads to."""
    never: Intervals
    """What is no source at all."""


class _AddressMatters(Exception):
    pass


class _AnyAddress:
    """Stands for the node's own address until a rule looks at it, which is always to compare it with a range."""

    def _looked_at(self, *_: object) -> NoReturn:
        raise _AddressMatters

    __lt__ = __le__ = __gt__ = __ge__ = __index__ = _looked_at


class Ruleset:
    """Chains as a key: the very same objects, which nodes with the same rules share."""

    def __init__(self, chains: Sequence[Chain]) -> None:
        self.chains, self._ids = tuple(chains), tuple(map(id, chains))

    def __hash__(self) -> int:
        return hash(self._ids)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ruleset) and self._ids == other._ids


@lru_cache(maxsize=64)
def admitted(rules: Ruleset, version: int, protocol: str, region: Region, arrivals: Arrivals) -> dict[str, int]:
    """How many sources come in by each interface, if all of `region` surely gets in. Empty says nothing either way."""
    counts, routed = {}, dict(arrivals.routed)
    region -= Region.box(arrivals.never)
    unrouted = region.sources - Intervals.of(span for sources in routed.values() for span in sources.spans)
    for name, link_type, on_link in arrivals.links:
        if arriving := region & Region.box(routed.get(name, Intervals()) | unrouted):
            request = Packet(version, protocol, name, cast(int, _AnyAddress()), link_type, on_link)
            try:
                outcome = evaluate(rules.chains, request, arriving)
            except (_AddressMatters, FormatError):
                return {}
            if outcome.blocked or outcome.undecided:
                return {}
            counts[name] = sum(high - low + 1 for low, high in arriving.sources.spans)
    return counts
