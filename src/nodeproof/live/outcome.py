"""What a live test comes to: a result for each node, and who is to blame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from nodeproof.live.blame import Blame, Trial
from nodeproof.results import Reason, Result, Status


@dataclass
class Outcome:
    results: list[Result] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    """`blamed`, and the test's measurements."""

    def __add__(self, other: "Outcome") -> "Outcome":
        return Outcome(self.results + other.results, _joined(self.details, other.details))


def _joined(one: Any, other: Any) -> Any:
    if isinstance(one, dict):
        return one | {key: _joined(one[key], value) if key in one else value for key, value in other.items()}
    if isinstance(one, list):
        return one + [item for item in other if isinstance(item, dict) or item not in one]
    return one or other


def lost(host: str, check: str, expected: str, why: str, fix: str = "") -> Result:
    return Result(host, check, Status.FAIL, expected, "lost during the test", why, fix, reason=Reason.NODE_LOST)


def of_blame(blame: Blame, nodes: Sequence[str], check: str, expected: str, passing: Callable[[str], str]) -> Outcome:
    """`passing` says what was found on a node that is not blamed."""

    def shown(trial: Trial) -> str:
        return trial.error or f"{trial.bandwidth:.3g} GB/s between {' and '.join(trial.pair)}, under {blame.floor:.3g}"

    links = {node: (pair, trial) for pair, trial in blame.links.items() for node in pair}

    def result(node: str) -> Result:
        if trial := blame.nodes.get(node):
            if trial.gone:
                return lost(node, check, expected, shown(trial))
            found = "this node fails" if trial.error else "this node is slow"
            return Result(node, check, Status.FAIL, expected, found, shown(trial))
        if node in links:
            pair, trial = links[node]
            fix = "both work with other nodes: look at the path between them, and at rules that name either address"
            return Result(node, check, Status.FAIL, expected, f"the link {' - '.join(pair)} is bad", shown(trial), fix)
        if node not in blame.undecided and (trial := blame.flaky.get(node)):
            message = f"it passed, but failed before: {shown(trial)}"
            return Result(node, check, Status.WARN, expected, passing(node), message, "test it again")
        if node not in blame.undecided:
            return Result(node, check, Status.PASS, expected, passing(node))
        if not (trial := blame.undecided[node]):
            return Result(node, check, Status.UNKNOWN, expected, "not tested", "it has no partner", "choose more nodes")
        if blame.everything_fails:
            found, fix = "everything fails", "suspect the test, or a setting that all the nodes share"
            return Result(node, check, Status.FAIL, expected, found, shown(blame.trials[0]), fix)
        fix = "test with more nodes that work, to tell which is at fault"
        return Result(node, check, Status.FAIL, expected, "undecided", shown(trial), fix)

    blamed = {
        "nodes": sorted(blame.nodes),
        "links": sorted(map(list, blame.links)),
        "undecided": sorted(blame.undecided),
        "everything_fails": blame.everything_fails,
    }
    pairs = [
        {"check": check, "nodes": list(trial.pair), "bandwidth_gbs": trial.bandwidth, "error": trial.error}
        for trial in blame.trials
    ]
    details = {"blamed": blamed, "rounds": [{"check": check, "count": blame.rounds}], "pairs": pairs}
    return Outcome(list(map(result, nodes)), details)
