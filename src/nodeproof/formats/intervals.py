"""Sets of integers held as ranges: ports, and addresses as numbers."""

import ipaddress
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nodeproof.formats import FormatError

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


@dataclass(frozen=True, slots=True)
class Intervals:
    spans: tuple[tuple[int, int], ...] = ()
    """Inclusive, sorted, and neither touching nor overlapping."""

    @classmethod
    def of(cls, spans: Iterable[tuple[int, int]]) -> "Intervals":
        merged: list[tuple[int, int]] = []
        for low, high in sorted(spans):
            if merged and low <= merged[-1][1] + 1:
                merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
            elif low <= high:
                merged.append((low, high))
        return cls(tuple(merged))

    @classmethod
    def span(cls, low: int, high: int | None = None) -> "Intervals":
        return cls.of([(low, low if high is None else high)])

    @classmethod
    def network(cls, network: Network) -> "Intervals":
        return cls.span(int(network.network_address), int(network.broadcast_address))

    def __bool__(self) -> bool:
        return bool(self.spans)

    def __contains__(self, number: int) -> bool:
        return any(low <= number <= high for low, high in self.spans)

    def __or__(self, other: "Intervals") -> "Intervals":
        return Intervals.of(self.spans + other.spans)

    def __and__(self, other: "Intervals") -> "Intervals":
        common = []
        mine = theirs = 0
        while mine < len(self.spans) and theirs < len(other.spans):
            (my_low, my_high), (their_low, their_high) = self.spans[mine], other.spans[theirs]
            if max(my_low, their_low) <= min(my_high, their_high):
                common.append((max(my_low, their_low), min(my_high, their_high)))
            if my_high < their_high:
                mine += 1
            else:
                theirs += 1
        return Intervals(tuple(common))

    def __sub__(self, other: "Intervals") -> "Intervals":
        if not self or not other:
            return self
        starts = [self.spans[0][0], *(high + 1 for _, high in other.spans)]
        ends = [*(low - 1 for low, _ in other.spans), self.spans[-1][1]]
        return self & Intervals(tuple((low, high) for low, high in zip(starts, ends, strict=True) if low <= high))

    def __str__(self) -> str:
        return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in self.spans)

    def networks(self, version: int) -> Iterator[Network]:
        address = ipaddress.IPv4Address if version == 4 else ipaddress.IPv6Address
        for low, high in self.spans:
            yield from ipaddress.summarize_address_range(address(low), address(high))


def parse_ports(text: str, lowest: int = 1) -> Intervals:
    """Ports written like `22,2048-65000` or `1:1024`."""
    spans = []
    for item in filter(None, (item.strip() for item in text.split(","))):
        match = re.fullmatch(r"([0-9]{1,20})(?:\s*[-:]\s*([0-9]{1,20}))?", item)
        if not match:
            raise FormatError(f"'{item}' is not a port or a range; write them like 22,2048-65000")
        low, high = int(match[1]), int(match[2] or match[1])
        if low > high:
            raise FormatError(f"the range {item} runs backwards")
        if low < lowest or high > 65535:
            raise FormatError(f"{item} is outside the ports {lowest}-65535")
        spans.append((low, high))
    return Intervals.of(spans)
