"""Who is at fault, from tests between pairs of nodes. It knows nothing of what is tested.

A node that has passed with anyone is proven. Suspects are retested with proven partners, and a pair of proven nodes
that fails is retested as it is. So one flaky run blames nobody, and a bad node is told from a bad link.
"""

import statistics
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

Pair = tuple[str, str]
_ROUNDS_TO_BLAME_A_NODE = 3
_FAILURES_TO_BLAME_A_LINK = 3
_MOST_RETESTS = 12


@dataclass(frozen=True)
class Trial:
    pair: Pair
    error: str = ""
    bandwidth: float | None = None
    gone: tuple[str, ...] = ()
    """Nodes that were lost during the test. That says nothing of their partners."""


@dataclass
class Blame:
    nodes: dict[str, Trial] = field(default_factory=dict)
    """Each with a trial that shows it. One without an error was slow."""
    links: dict[Pair, Trial] = field(default_factory=dict)
    undecided: dict[str, Trial | None] = field(default_factory=dict)
    flaky: dict[str, Trial] = field(default_factory=dict)
    """Nodes of a pair that both failed and passed, each with the failure."""
    everything_fails: bool = False
    """Then the test itself, or a setting that all share, is the suspect, and every node is undecided."""
    floor: float = 0
    """Below this, a bandwidth counted as slow."""
    rounds: int = 0
    trials: list[Trial] = field(default_factory=list)


def round_robin(nodes: Sequence[str]) -> Iterator[list[Pair]]:
    """Every pair once, in rounds of disjoint pairs: N-1 rounds for an even N, and N for an odd one."""
    places: list[str | None] = [*nodes, *[None] * (len(nodes) % 2)]
    half = len(places) // 2
    # Neighbours by name meet first: they tend to share a switch.
    ring = [*places[::2], *reversed(places[1::2])]
    for _ in range(len(places) - 1):
        yield [(one, other) for one, other in zip(ring[:half], reversed(ring[half:]), strict=True) if one and other]
        ring.insert(1, ring.pop())


def _key(one: str, other: str) -> Pair:
    return (one, other) if one < other else (other, one)


class _Evidence:
    def __init__(self, nodes: Sequence[str], trials: Sequence[Trial], floor: float | None, share: float) -> None:
        self.gone = {node: trial for trial in reversed(trials) for node in trial.gone}
        self.nodes = [node for node in nodes if node not in self.gone]
        fair = [trial for trial in trials if not trial.gone]
        self.floor = _usual(fair) * share if floor is None else floor
        self.failures: dict[Pair, list[Trial]] = defaultdict(list)
        self.passed: dict[str, set[str]] = defaultdict(set)
        self.failed: dict[str, set[str]] = defaultdict(set)
        for trial in fair:
            one, other = trial.pair
            if trial.error or (trial.bandwidth is not None and trial.bandwidth < self.floor):
                self.failures[_key(one, other)].append(trial)
            else:
                self.passed[one].add(other)
                self.passed[other].add(one)
        self.flaky: dict[Pair, Trial] = {}
        for one, other in list(self.failures):
            if other in self.passed[one]:
                self.flaky[one, other] = self.failures.pop((one, other))[-1]
            else:
                self.failed[one].add(other)
                self.failed[other].add(one)

    def is_proven(self, node: str) -> bool:
        return bool(self.passed[node]) and node not in self.gone

    def bad_nodes(self) -> dict[str, Trial]:
        bad: dict[str, Trial] = {}
        # The worst first: a failure beside a bad node is no evidence against the other.
        for node in sorted(self.nodes, key=lambda node: len(self.passed[node]) - len(self.failed[node])):
            witnesses = sorted(other for other in self.failed[node] if self.is_proven(other) and other not in bad)
            passes = len(self.passed[node])
            if len(witnesses) >= (max(3, passes + 1) if passes else 2):
                bad[node] = self.failures[_key(node, witnesses[0])][-1]
        return bad

    def failing_links(self, bad: Iterable[str]) -> dict[Pair, list[Trial]]:
        healthy = set(filter(self.is_proven, self.nodes)).difference(bad)
        return {pair: trials for pair, trials in self.failures.items() if healthy.issuperset(pair)}


def _usual(trials: Sequence[Trial]) -> float:
    """The median of each node's best, which retesting slow nodes cannot drag down."""
    best: dict[str, float] = {}
    for trial in trials:
        if trial.bandwidth is not None and not trial.error:
            for node in trial.pair:
                best[node] = max(best.get(node, 0), trial.bandwidth or 0)
    return statistics.median_high(best.values()) if best else 0


def _retests(evidence: _Evidence, bad: dict[str, Trial]) -> list[Pair]:
    """Disjoint pairs for the next round."""
    pairs: list[Pair] = []
    busy: set[str] = set()

    def book(one: str, other: str) -> None:
        pairs.append((one, other))
        busy.update(pairs[-1])

    suspects = [node for node in evidence.nodes if not evidence.passed[node] and node not in bad]
    proven = (node for node in evidence.nodes if evidence.is_proven(node) and node not in bad)
    partners = deque(sorted(proven, key=lambda node: len(evidence.failed[node])))
    # With too few proven partners, suspects try each other; the least tested go first.
    unpaired: list[str] = []
    for node in sorted(suspects, key=lambda node: len(evidence.failed[node])):
        pool = next((pool for pool in (partners, unpaired) if any(o not in evidence.failed[node] for o in pool)), None)
        if pool is None:
            unpaired.append(node)
            continue
        partner = next(other for other in pool if other not in evidence.failed[node])
        pool.remove(partner)
        book(node, partner)
    for pair, trials in evidence.failing_links(bad).items():
        if len(trials) < _FAILURES_TO_BLAME_A_LINK and busy.isdisjoint(pair):
            book(*pair)
    if not pairs and len(evidence.nodes) == 2 and suspects:  # they have only each other
        one, other = evidence.nodes
        if len(evidence.failures[_key(one, other)]) < 2:
            book(one, other)
    return pairs


def search(
    nodes: Sequence[str],
    play: Callable[[Sequence[Pair]], Iterable[Trial]],
    all_pairs: bool = False,
    floor: float | None = None,
    share: float = 0.8,
    also: Sequence[Pair] = (),
) -> Blame:
    """`play` runs one round. With no `floor`, slow is below `share` of the usual. `also` joins the first round."""
    blame = Blame()
    gone: set[str] = set()

    def run(pairs: Iterable[Pair]) -> None:
        if alive := [pair for pair in pairs if gone.isdisjoint(pair)]:
            blame.trials += (trials := list(play(alive)))
            blame.rounds += 1
            gone.update(node for trial in trials for node in trial.gone)

    for number, pairs in enumerate(round_robin(nodes)):
        run({_key(*pair): pair for pair in (*pairs, *(() if number or all_pairs else also))}.values())
        if not all_pairs:
            break
    for retests in range(_MOST_RETESTS + 1):
        evidence = _Evidence(nodes, blame.trials, floor, share)
        bad = evidence.bad_nodes()
        hopeless = blame.rounds >= _ROUNDS_TO_BLAME_A_NODE and not any(evidence.passed.values())
        pairs = _retests(evidence, bad if blame.rounds >= _ROUNDS_TO_BLAME_A_NODE else {})
        if not pairs or hopeless or retests == _MOST_RETESTS:
            break
        run(pairs)
    blame.floor, blame.nodes = evidence.floor, bad | evidence.gone
    for pair, trials in evidence.failing_links(bad).items():
        if len(trials) >= _FAILURES_TO_BLAME_A_LINK:
            blame.links[pair] = trials[-1]
        else:
            blame.undecided |= dict.fromkeys(pair, trials[-1])
    for node in evidence.nodes:
        if evidence.passed[node] or node in bad:
            continue
        blame.undecided[node] = next(
            (evidence.failures[_key(node, o)][-1] for o in sorted(evidence.failed[node])), None
        )
    for pair, trial in evidence.flaky.items():
        blame.flaky |= dict.fromkeys(pair if blame.nodes.keys().isdisjoint(pair) else (), trial)
    blame.everything_fails = len(evidence.nodes) > 2 and not any(evidence.passed.values())
    return blame
