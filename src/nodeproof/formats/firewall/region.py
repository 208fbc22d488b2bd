"""Sets of connections, each one a source address and a destination port."""

from collections.abc import Iterable
from dataclasses import dataclass

from nodeproof.formats.intervals import Intervals

ALL_SOURCES = Intervals.span(0, (1 << 128) - 1)
ALL_PORTS = Intervals.span(0, 65535)


@dataclass(frozen=True, slots=True)
class Region:
    boxes: tuple[tuple[Intervals, Intervals], ...] = ()
    """Pairs of sources and ports. No source is in two of them, and no two have the same ports."""

    @classmethod
    def box(cls, sources: Intervals = ALL_SOURCES, ports: Intervals = ALL_PORTS) -> "Region":
        return cls._merged([(sources, ports)])

    @classmethod
    def _merged(cls, disjoint: Iterable[tuple[Intervals, Intervals]]) -> "Region":
        by_ports: dict[Intervals, Intervals] = {}
        for sources, ports in disjoint:
            if sources and ports:
                by_ports[ports] = by_ports[ports] | sources if ports in by_ports else sources
        return cls(tuple(sorted(((sources, ports) for ports, sources in by_ports.items()), key=lambda b: b[0].spans)))

    @classmethod
    def union(cls, regions: Iterable["Region"]) -> "Region":
        # In pairs, so that a set of 100,000 addresses is not merged 100,000 times.
        pending = [region for region in regions if region] or [NOTHING]
        while len(pending) > 1:
            pending = [a | b for a, b in zip(pending[::2], [*pending[1::2], NOTHING], strict=False)]
        return pending[0]

    def __bool__(self) -> bool:
        return bool(self.boxes)

    @property
    def sources(self) -> Intervals:
        return Intervals.of(span for sources, _ in self.boxes for span in sources.spans)

    @property
    def ports(self) -> Intervals:
        return Intervals.of(span for _, ports in self.boxes for span in ports.spans)

    def __contains__(self, connection: tuple[int, int]) -> bool:
        return any(connection[0] in sources and connection[1] in ports for sources, ports in self.boxes)

    def __and__(self, other: "Region") -> "Region":
        if self is EVERYTHING or other is EVERYTHING:
            return other if self is EVERYTHING else self
        return Region._merged((a & c, b & d) for a, b in self.boxes for c, d in other.boxes)

    def __sub__(self, other: "Region") -> "Region":
        if not self or not other:
            return self
        covered = other.sources
        shared = [(a & c, b - d) for a, b in self.boxes for c, d in other.boxes]
        return Region._merged(shared + [(sources - covered, ports) for sources, ports in self.boxes])

    def __or__(self, other: "Region") -> "Region":
        if not self or not other:
            return self or other
        mine, theirs = self.sources, other.sources
        shared = [(a & c, b | d) for a, b in self.boxes for c, d in other.boxes]
        alone = [(a - theirs, b) for a, b in self.boxes] + [(c - mine, d) for c, d in other.boxes]
        return Region._merged(shared + alone)


NOTHING = Region()
EVERYTHING = Region.box()
