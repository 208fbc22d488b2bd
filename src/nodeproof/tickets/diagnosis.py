"""From what the logs show to causes, the likeliest first."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from nodeproof.results import Result
from nodeproof.tickets.knowledge import UNRECOGNISED, Knowledge, KnownCause, Sign
from nodeproof.tickets.logs.clues import Clues, Peer, is_this_host
from nodeproof.tickets.logs.reading import Line
from nodeproof.tickets.logs.sightings import Sighting, Sightings

_NAMES_A_CAUSE = 3
_STANDS_ALONE = 5
_MOST_EVIDENCE = 5
_LONGEST_EVIDENCE = 500
_UNKNOWN = KnownCause(
    title="A failure that is not recognised",
    explanation="Something failed, but no known cause is worded this way. The first error line is shown.",
    workaround="Run the job again with NCCL_DEBUG=INFO, and send the output of every node.",
)
_ONLY_ECHOES = _UNKNOWN.model_copy(
    update={
        "explanation": "These lines only say that another process failed or fell silent. The cause is in that "
        "process's output, or in its node's kernel log."
    }
)


@dataclass(frozen=True)
class Evidence:
    file: str
    line: int
    text: str


@dataclass
class Cause:
    cause: str
    known: KnownCause
    evidence: list[Evidence]
    weight: int = 0
    hosts: list[str] = field(default_factory=list)
    """As the log spells them, names or addresses: not yet matched with an inventory."""
    peers: list[Peer] = field(default_factory=list)
    """The addresses and ports in the evidence."""
    verdict: Literal["suspected", "confirmed", "cleared"] = "suspected"
    reason: str = ""
    """Why it has that verdict, once the nodes were asked."""
    findings: list[Result] = field(default_factory=list)
    """What the nodes answered."""
    assumed: list[str] = field(default_factory=list)
    """What was judged although no role asks for it."""

    def as_json(self) -> dict[str, Any]:
        return {
            "cause": self.cause,
            "verdict": self.verdict,
            "hosts": self.hosts,
            "evidence": [asdict(evidence) for evidence in self.evidence],
            "peers": [peer._asdict() for peer in self.peers],
            "weight": self.weight,
            "reason": self.reason,
            "findings": [result.as_json() for result in self.findings],
            "assumed": self.assumed,
            **self.known.model_dump(include={"title", "fault", "explanation", "workaround", "checks", "live"}),
            "admin": self.known.for_the_admin,
        }


def evidence_of(line: Line) -> Evidence:
    text, half = line.text, _LONGEST_EVIDENCE // 2
    return Evidence(line.file, line.number, text if len(text) <= 2 * half else f"{text[:half]} [...] {text[-half:]}")


def _hosts(sightings: Sequence[Sighting], clues: Clues) -> list[str]:
    owners, hosts = clues.owners(), set()
    for sighting in sightings:
        hosts |= sighting.hosts | {peer.host for peer in sighting.peers}
        for file, rank in sighting.unplaced:
            if rank is not None and rank in clues.host_of_rank:
                hosts.add(clues.host_of_rank[rank])
            elif len(clues.hosts_in_file[file]) == 1:
                hosts |= clues.hosts_in_file[file]
    return sorted({owners.get(host, host) for host in hosts if not is_this_host(host) and host[:5] != "fe80:"})


def _cause(name: str, known: KnownCause, weight: int, sightings: Sequence[Sighting], clues: Clues) -> Cause:
    # One line of each sighting comes before a second line of any.
    turns = [(turn, line) for sighting in sightings for turn, line in enumerate(sighting.lines.values())]
    lines = dict.fromkeys(line for _, line in sorted(turns, key=lambda turn: turn[0]))
    evidence = [evidence_of(line) for line in lines][:_MOST_EVIDENCE]
    peers = sorted({peer for sighting in sightings for peer in sighting.peers})
    return Cause(name, known, evidence, weight, _hosts(sightings, clues), peers)


def _holds(sign: Sign, observations: set[str]) -> bool:
    return observations.issuperset(sign.given) and observations.isdisjoint(sign.not_given)


def _weighed(found: Sightings, knowledge: Knowledge) -> dict[str, list[tuple[int, Sighting]]]:
    """A line counts for the cause that it shows most strongly. The weightiest comes first, then the earliest."""
    claims = []
    for signs, sighting in found.signs.items():
        shown = [(name, knowledge.causes[name].signs[place]) for name, place in sorted(signs)]
        if holding := [(sign.weight, name) for name, sign in shown if _holds(sign, found.observations)]:
            claims.append((*max(holding, key=lambda held: held[0]), sighting))
    by_cause = defaultdict(list)
    for weight, name, sighting in sorted(claims, key=lambda claim: (-claim[0], claim[2].order)):
        by_cause[name].append((weight, sighting))
    return by_cause


def unexplained(why: str) -> Cause:
    """A failure that is known from elsewhere, and that no line shows."""
    return Cause(UNRECOGNISED, _UNKNOWN.model_copy(update={"explanation": why}), [])


def _is_explained(cause: Cause, by: Cause) -> bool:
    if cause.weight < _STANDS_ALONE and by.weight > cause.weight:
        return True
    return cause.cause in by.known.explains and by.weight >= cause.weight and by is not cause


def _unrecognised(found: Sightings) -> list[Cause]:
    if not (sightings := [sighting for sighting in (found.failures, found.echoes) if sighting.lines]):
        return []
    return [_cause(UNRECOGNISED, _UNKNOWN if found.failures.lines else _ONLY_ECHOES, 0, sightings, found.clues)]


def diagnose(found: Sightings, knowledge: Knowledge) -> list[Cause]:
    """A healthy log gives none."""
    causes = [
        _cause(name, knowledge.causes[name], claims[0][0], [sighting for _, sighting in claims], found.clues)
        for name, claims in _weighed(found, knowledge).items()
        if claims[0][0] >= _NAMES_A_CAUSE
    ]
    for cause in causes[::-1]:
        if any(_is_explained(cause, by) for by in causes):
            causes.remove(cause)
    return causes or _unrecognised(found)
