"""A node's clock against the other nodes'. The machine that nodeproof runs on is only the go-between."""

from typing import NamedTuple

from nodeproof.facts import NoEvidence
from nodeproof.resources.kind import Fleet, Node
from nodeproof.resources.verdict import Verdict, failed, passed
from nodeproof.results import Status


class _Reading(NamedTuple):
    offset: float
    error: float


def _reading(node: Node) -> _Reading | None:
    offset, error = (node.facts.identity.get(key) for key in ("clock_offset", "clock_error"))
    return None if offset is None or error is None else _Reading(float(offset), float(error))


def _median(fleet: Fleet) -> _Reading | None:
    """Of two in the middle, the one that our own clock sides with: their mean would be nobody's time."""
    readings = sorted(filter(None, map(_reading, fleet.nodes.values())))
    middle = readings[(len(readings) - 1) // 2 : len(readings) // 2 + 1]
    return min(middle, key=lambda reading: abs(reading.offset)) if len(readings) > 1 else None


def judge(limit: float, node: Node) -> Verdict:
    if (reading := _reading(node)) is None:
        raise NoEvidence("the node's clock was not measured in this run")
    if (median := node.fleet.once(_median)) is None:
        return Verdict(Status.SKIP, message="there is no other node in this run to compare with")
    skew, error = reading.offset - median.offset, 0 if reading == median else reading.error + median.error
    if abs(skew) + error <= limit:
        return passed(f"within {limit:g} s")
    if abs(skew) - error <= limit:
        why = f"the clock is {skew:+.2f} s from the median, give or take {error:.2f} s of network delay"
        raise NoEvidence(why, "check again, or raise network.max_clock_skew_s")
    actual = f"{abs(skew):.1f} s {'ahead' if skew > 0 else 'behind'}"
    fix = "check its time service (`chronyc tracking`, `timedatectl`); stepping a clock under running jobs is unsafe"
    return failed(actual, f"the clock is {actual}, by the median of the nodes in this run", fix)
