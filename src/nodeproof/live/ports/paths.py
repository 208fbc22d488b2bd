"""What got through from one node to one address of another, what to try next, and how to say it."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nodeproof.formats.intervals import Intervals
from nodeproof.live.ports.targets import Address, Target, spread

_WAYS = 24
"""A step costs one wait however many ports it tries, so a gap is cut in many parts and not in two."""
_MOST_GAPS = 8
_SHOWN = 4
_VERBS = {
    "silent": "dropped",
    "rejected": "rejected",
    "unrouted": "unreachable, with no route",
    "cut": "connected, but then cut off or answered by something else",
}


class Call(NamedTuple):
    port: int
    packet: int | None = None
    """The size to send. Left out, the largest that the connection allows."""


@dataclass(eq=False)
class Path:
    dialler: str
    target: Target
    address: Address
    source: str = ""
    states: dict[int, str] = field(default_factory=dict)
    """By port: `open`, or a key of _VERBS."""
    refused: set[int] = field(default_factory=set)
    """Reset with nothing listening, which an open path and a firewall do alike."""
    tried: set[int] = field(default_factory=set)
    alone: set[int] = field(default_factory=set)
    """Silent ports that were dialled by themselves."""
    carried: int = 0
    lost: set[int] = field(default_factory=set)
    """The sizes of packets that vanished."""
    echoing: int | None = None
    """A port on which our own listener answered."""
    good_source: tuple[str, int] | None = None
    """Where that connection came from. A rule with no state drops replies too, by the dialler's own port."""
    fickle: set[int] = field(default_factory=set)
    """Ports that were shut, and then open from the good source."""

    def note(self, call: Call, holder: str, seen: Mapping[str, Any]) -> None:
        port, state, self.source = call.port, seen["state"], seen["source"][0]
        if call.packet and state != "open":
            return
        if state == "reset" and holder == "nobody":
            self.refused.add(port)
            return
        if state == "open" and self.states.get(port, "open") != "open":
            self.fickle.add(port)
        self.states[port] = "rejected" if state == "reset" else state
        if "packet" in seen:
            if not self.echoing:
                self.echoing, self.good_source = port, tuple(seen["source"])
            if seen["carried"]:
                self.carried = max(self.carried, seen["packet"])
            else:
                self.lost.add(seen["packet"])

    @property
    def too_large(self) -> int | None:
        return min((size for size in self.lost if size > self.carried), default=None)

    @property
    def fails(self) -> bool:
        return not self.echoing or bool(self.too_large or self.fickle or self._runs())

    def _runs(self) -> list[list[int]]:
        """Shut ports with no open one between them."""
        groups = itertools.groupby(sorted(self.states), key=lambda port: self.states[port] == "open")
        return [list(ports) for is_open, ports in groups if not is_open]

    def again(self) -> list[Call]:
        return [Call(port) for run in self._runs() for port in run if self.good_source]

    def narrowing(self, first: bool) -> list[Call]:
        """At first it also looks between shut ports, which may be shut each by itself."""
        untried = self.target.needed - Intervals.of((port, port) for port in self.tried)
        edges, insides = [], []
        for low, high in itertools.pairwise(sorted(self.states)):
            shut, gap = sum(self.states[port] != "open" for port in (low, high)), untried & Intervals.span(low, high)
            if gap and shut == 1:
                edges.append([gap.spans[0][0], *spread(gap, _WAYS), gap.spans[-1][1]])
            elif shut == 2 and first:
                insides += spread(gap, 1)
        calls = [Call(port) for port in {*insides, *itertools.chain(*edges[:_MOST_GAPS])}]
        if self.too_large and self.echoing:
            sizes = Intervals.span(max(self.carried + 1, 100), self.too_large - 1)
            calls += [Call(self.echoing, size) for size in spread(sizes, 2 * _WAYS)]
        return calls

    def doubted(self) -> list[Call]:
        """Linux sends about one ICMP error a second, so beside a rejection, silence counts only when met alone."""
        ends = (port for run in self._runs()[:_SHOWN] for port in (run[0], run[-1]))
        silent = [port for port in ends if self.states[port] == "silent" and port not in self.alone]
        return [Call(port) for port in silent[:1] if "rejected" in self.states.values()]

    def shut(self) -> Iterator[tuple[Intervals, str]]:
        by_verb: dict[str, Intervals] = {}
        for run in self._runs():
            states = {self.states[port] for port in run}
            if "rejected" in states and not any(self.states[port] == "silent" for port in self.alone & set(run)):
                states.discard("silent")
            verb = " or ".join(sorted(_VERBS[state] for state in states))
            by_verb[verb] = by_verb.get(verb, Intervals()) | (Intervals.span(run[0], run[-1]) & self.target.extent)
        return ((ports, verb) for verb, ports in by_verb.items())

    def blocking_rules(self) -> list[str]:
        ports = Intervals.of((port, port) for run in self._runs() for port in run)
        return self.target.blocking_rules(self.source, self.address, ports) if ports else []

    def faults(self) -> Iterator[str]:
        for ports, verb in self.shut():
            listed = str(Intervals(ports.spans[: 2 * _SHOWN])) + " and more" * (len(ports.spans) > 2 * _SHOWN)
            rules = self.target.blocking_rules(self.source, self.address, ports & self.target.needed)[:_SHOWN]
            yield f"port{'s' * (not listed.isdigit())} {listed} {verb}" + f" by {' and '.join(rules)}" * bool(rules)
        if self.too_large:
            largest = f"; {self.carried} get through" * bool(self.carried)
            yield f"MTU black hole: packets of {self.too_large} bytes vanish with no ICMP error{largest}"
        if self.fickle:
            yield "some connections fail, and work from another source port: replies are blocked, or packets lost"
        if not self.echoing and not self._runs():
            yield "no port could be listened on"


def described(paths: list[Path]) -> str:
    places: dict[tuple[str, str, str], list[str]] = {}
    for path in sorted(paths, key=lambda path: (bool(path.fickle), not path.blocking_rules())):
        for fault in path.faults():
            places.setdefault((fault, path.dialler, path.target.node.name), []).append(path.address.ip)
    return "; ".join(
        f"{fault} ({dialler} to {target} at {', '.join(addresses)})"
        for (fault, dialler, target), addresses in places.items()
    )
