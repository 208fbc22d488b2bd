"""Asking Slurm again, where its first answer may only be that of a daemon that has just been restarted."""

from collections.abc import Callable
from itertools import pairwise

from nodeproof import probe
from nodeproof.facts import Facts, NoEvidence
from nodeproof.formats import FormatError
from nodeproof.probe import Probe
from nodeproof.resources.kind import Rounds

_PAUSES = ("1", "2", "3")


def _tries(query: Probe) -> list[Probe]:
    assert isinstance(query, probe.Run)
    argv, env, timeout = query.argv, query.env, query.timeout
    script = 'sleep "$0"; exec "$@"'
    return [query, *(probe.run("sh", "-c", script, pause, *argv, env=dict(env), timeout=timeout) for pause in _PAUSES)]


def until_settled(query: Probe, is_settled: Callable[[Probe], bool]) -> Rounds:
    """Follows `query`, which has been answered. A question that got no answer is not repeated."""
    tries = _tries(query)
    for attempt, following in pairwise(tries):
        try:
            if is_settled(attempt):
                return
        except (NoEvidence, FormatError):
            return
        yield [following]


def latest(query: Probe, facts: Facts) -> Probe:
    """The last try that was made."""
    return next((attempt for attempt in reversed(_tries(query)) if attempt in facts.answers), query)
