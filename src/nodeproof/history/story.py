"""A run beside those before it: what is new, what is fixed, and since when."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nodeproof.history.store import History, Past, Visit
from nodeproof.results import SITE, Result, Run, Status

JUDGING = ("check", "nightly", "plan", "apply")
TREND_RUNS = 30
_DECIDED = (Status.PASS, Status.WARN, Status.FAIL, Status.WAIVED)


class Since(NamedTuple):
    result: Result
    run: str
    """The first of the runs that have seen it so."""
    started: float


class Tally(NamedTuple):
    """A run's nodes, by `standing`."""

    run: str
    started: float
    compliant: int
    failing: int
    not_checked: int


@dataclass
class Story:
    """A nightly run is compared with earlier nights, so that a check by day takes no news away from it."""

    newly_failing: list[Since] = field(default_factory=list)
    still_failing: list[Since] = field(default_factory=list)
    fixed: list[Result] = field(default_factory=list)
    not_checked: list[Result] = field(default_factory=list)
    """What is unknown, and nodes that were left alone."""
    newly_unknown: list[Result] = field(default_factory=list)
    known_again: list[tuple[str, str]] = field(default_factory=list)
    """Host and check."""
    last_seen_failing: dict[str, list[str]] = field(default_factory=dict)
    """For a node that could not be checked, the checks that it failed when it last was."""
    last_live_pass: dict[str, float] = field(default_factory=dict)
    trend: list[Tally] = field(default_factory=list)
    """The oldest first, ending with this run."""
    offenders: list[tuple[str, int]] = field(default_factory=list)
    """Nodes that began to fail more than once within the trend, and how often; the worst first."""

    @property
    def has_news(self) -> bool:
        return bool(self.newly_failing or self.fixed or self.newly_unknown or self.known_again)


def standing(statuses: Mapping[str, Status]) -> str:
    """`compliant`, `failing` or `not_checked`, from one node's statuses by check. A waiver reaches no node."""
    if Status.FAIL in statuses.values():
        return "failing"
    unsure = "connection" in statuses or Status.UNKNOWN in statuses.values()
    return "not_checked" if unsure or not any(status in _DECIDED for status in statuses.values()) else "compliant"


def statuses_by_host(results: Iterable[Result]) -> dict[str, dict[str, Status]]:
    statuses: dict[str, dict[str, Status]] = defaultdict(dict)
    for result in results:
        if statuses[result.host].get(result.check) is not Status.FAIL:
            statuses[result.host][result.check] = result.status
    return statuses


def _last_decided(check: str, visits: Sequence[Visit]) -> Status | None:
    return next((status for visit in visits if (status := visit.statuses.get(check)) in _DECIDED), None)


def failing_since(check: str, visits: Sequence[Visit]) -> Visit | None:
    """The start of the newest unbroken run of failures. A night without evidence does not break it."""
    first = None
    for visit in visits:
        if visit.statuses.get(check) in (Status.PASS, Status.WARN):
            break
        first = visit if visit.statuses.get(check) in (Status.FAIL, Status.WAIVED) else first
    return first


def _tell_of_host(story: Story, run: Run, results: Sequence[Result], visits: Sequence[Visit]) -> None:
    host, now = results[0].host, statuses_by_host(results)[results[0].host]
    comparable = [visit for visit in visits if run.command != "nightly" or visit.command == "nightly"]
    # Nights on which a node was powered down say nothing either way.
    before = next((v.statuses for v in comparable if v.statuses.get("connection") is not Status.SKIP), {})
    ever_failed = {check for failed in {visit.failed for visit in comparable} for check in failed}
    for result in results:
        was_failing = result.check in ever_failed and _last_decided(result.check, comparable) is Status.FAIL
        if result.status is Status.FAIL:
            first = failing_since(result.check, visits) or Visit(run.id, run.command, run.started, {}, frozenset())
            (story.still_failing if was_failing else story.newly_failing).append(
                Since(result, first.run, first.started)
            )
        elif result.status is Status.UNKNOWN or result.check == "connection":
            story.not_checked.append(result)
            if result.status is Status.UNKNOWN and before.get(result.check) is not Status.UNKNOWN:
                story.newly_unknown.append(result)
        elif was_failing and now[result.check] in (Status.PASS, Status.WARN):
            story.fixed.append(result)
    if "connection" in now:
        if failed := sorted(check for check in ever_failed if _last_decided(check, comparable) is Status.FAIL):
            story.last_seen_failing[host] = failed
    else:
        unknown = (check for check, status in before.items() if status is Status.UNKNOWN)
        story.known_again += [(host, check) for check in unknown if check == "connection" or now.get(check) in _DECIDED]


def passed_live(statuses: Mapping[str, Status]) -> bool:
    """Passing one test is not enough for a node that sat another out."""
    live = {check: status for check, status in statuses.items() if check.startswith("live.")}
    judged = {check.split(".")[1] for check, status in live.items() if status is not Status.SKIP}
    had_all = all(check.split(".")[1] in judged for check in live)
    return had_all and Status.PASS in live.values() and not {Status.FAIL, Status.UNKNOWN} & set(live.values())


def _trend(story: Story, run: Run, past: Past, visits: Mapping[str, Sequence[Visit]]) -> None:
    commands = ("nightly",) if run.command == "nightly" else JUDGING
    runs = [(name, started) for name, command, started in past.runs if command in commands][: TREND_RUNS - 1]
    tallies: dict[str, Counter[str]] = {name: Counter() for name, _ in [*reversed(runs), (run.id, run.started)]}
    relapses: Counter[str] = Counter()
    for host, now in statuses_by_host(run.results).items():
        seen = [(v.run, standing(v.statuses)) for v in reversed(visits[host]) if v.run in tallies]
        was = "compliant"
        for name, state in [*seen, (run.id, standing(now))] if host != SITE else ():
            tallies[name][state] += 1
            relapses[host] += (was, state) == ("compliant", "failing")
            was = was if state == "not_checked" else state
    times = dict(runs) | {run.id: run.started}
    story.trend = [
        Tally(name, times[name], n["compliant"], n["failing"], n["not_checked"]) for name, n in tallies.items()
    ]
    story.offenders = [(host, count) for host, count in relapses.most_common() if count > 1]


def story_of(run: Run, history: History) -> Story:
    story = Story()
    by_host: dict[str, list[Result]] = defaultdict(list)
    for result in run.results:
        by_host[result.host].append(result)
    past = history.past(by_host, before=run.id)
    for host, results in by_host.items():
        _tell_of_host(story, run, results, past.visits[host])
        times = [run.started] if passed_live(statuses_by_host(results)[host]) else []
        if last := next(iter(times), None) or next(
            (v.started for v in past.visits[host] if passed_live(v.statuses)), None
        ):
            story.last_live_pass[host] = last
    _trend(story, run, past, past.visits)
    return story
