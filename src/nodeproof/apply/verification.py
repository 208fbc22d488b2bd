"""Whether a batch of changed nodes is healthy: its checks again, then the playbook's live tests."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from nodeproof.formats.hostlist import fold
from nodeproof.live.registry import LIVE_TESTS
from nodeproof.results import Result, Status

_WELL = (Status.PASS, Status.WARN)
Excused = Mapping[str, Collection[str]]
"""By host, checks whose own changes are still to come."""


def between_nodes(tests: Sequence[str]) -> list[str]:
    """Those in which a node needs a partner."""
    return [test for test in tests if LIVE_TESTS[test].needs_partner]


@dataclass
class VerificationOutcome:
    failed: dict[str, str] = field(default_factory=dict)
    """Why, by host."""
    not_run: str = ""
    results: list[Result] = field(default_factory=list)
    tests_passed: int = 0
    """How many of the tests some of the nodes took and passed."""


class Verifier:
    def __init__(
        self,
        before: Sequence[Result],
        check: Callable[[Sequence[str], bool], list[Result]],
        live: Callable[[str, Sequence[str]], list[Result]],
        is_narrowed: bool,
    ) -> None:
        """`check` is told whether to judge the whole role, whatever --only and --skip say."""
        self._check, self._live, self._is_narrowed = check, live, is_narrowed
        self._judged_whole: set[str] = set()
        self._before: dict[str, dict[str, Result]] = defaultdict(dict)
        self._after: dict[str, list[Result]] = {}
        self._live_results: dict[str, list[Result]] = defaultdict(list)
        self._wrong: dict[str, set[str]] = defaultdict(set)
        """The checks that have counted against each node."""
        for result in before:
            self._before[result.host][result.check] = result
        self.failing_before = {result.host for result in before if result.status is Status.FAIL}

    def widen(self, hosts: Sequence[str]) -> None:
        """Judge these nodes by their whole roles, before their changes and after: they are to go back into service."""
        if self._is_narrowed and hosts:
            self._judged_whole.update(hosts)
            for result in self._check(hosts, True):
                self._before[result.host].setdefault(result.check, result)

    def _is_worse(self, result: Result, strictly: bool) -> bool:
        was = earlier.status if (earlier := self._before[result.host].get(result.check)) else None
        if was is Status.WAIVED:
            return False
        if result.status is Status.UNKNOWN:
            # An id without a dot stands for a whole kind, or the whole node.
            return strictly or was in _WELL or (was is None and "." not in result.check)
        return result.status is Status.FAIL and (strictly or was is not Status.FAIL)

    def _worse(self, hosts: Sequence[str], strictly: Collection[str], excused: Excused) -> dict[str, list[Result]]:
        self._after |= {host: [] for host in hosts}
        for whole in (False, True):
            group = dict.fromkeys(host for host in hosts if (host in strictly or host in self._judged_whole) == whole)
            if not group:
                continue
            for result in self._check(list(group), whole):
                if result.host in group:
                    self._after[result.host].append(result)
        worse: dict[str, list[Result]] = defaultdict(list)
        for host in hosts:
            for result in self._after[host]:
                if result.check not in excused.get(host, ()) and self._is_worse(result, host in strictly):
                    worse[host].append(result)
        return worse

    def broken(
        self, hosts: Sequence[str], strictly: Collection[str] = (), excused: Mapping[str, Collection[str]] = {}
    ) -> dict[str, str]:
        """Nodes with a check that has stopped passing; `strictly`, with any that fails or is unknown."""
        found = self._worse(hosts, strictly, excused)
        # One slow answer is no reason to roll a node back.
        unsure = [host for host, results in found.items() if all(result.status is Status.UNKNOWN for result in results)]
        found = {host: results for host, results in found.items() if host not in unsure}
        found |= self._worse(unsure, strictly, excused)
        worse = {}
        for host, results in found.items():
            self._wrong[host].update(result.check for result in results)
            worse[host] = next((result for result in reversed(results) if result.status is Status.FAIL), results[-1])
        verbs = {Status.FAIL: "fails", Status.UNKNOWN: "is unknown"}
        return {host: f"{r.check} {verbs[r.status]} now: {r.message or r.actual}" for host, r in worse.items()}

    def passing(self, host: str) -> set[str]:
        """The checks that passed when `broken` last saw the node, and its live tests. Waivers play no part."""
        results = (*self._after.get(host, ()), *self._live_results[host])
        return {result.check for result in results if result.status is Status.PASS}

    def failed_tests(self, host: str) -> set[str]:
        return {result.check for result in self._live_results[host] if result.status is Status.FAIL}

    def behind_a_drain(self, host: str) -> set[str]:
        """The checks that have counted against a node. A kind that could not be judged names none."""
        return {check for check in self._wrong[host] if "." in check} | self.failed_tests(host)

    def note_tests(self, results: Sequence[Result]) -> None:
        """Of changed nodes."""
        for result in results:
            self._live_results[result.host].append(result)

    def unfixed(self, host: str, checks: Collection[str]) -> Result | None:
        """Of the checks that `broken` last saw, one that fails just as it did before its change."""
        still = (r for r in self._after[host] if r.check in checks and r.status is Status.FAIL and not r.manual)
        return next((result for result in still if result == self._before[host].get(result.check)), None)

    def test(self, tests: Sequence[str], hosts: Sequence[str], partners: Sequence[str] = ()) -> VerificationOutcome:
        outcome, batch = VerificationOutcome(), set(hosts)
        if not hosts:
            return outcome
        for test in tests:
            is_alone = not LIVE_TESTS[test].needs_partner
            results = self._live(test, hosts if is_alone else [*hosts, *partners])
            its_results = [result for result in results if result.host in batch]
            outcome.results += its_results
            outcome.failed = {r.host: f"{r.check} fails: {r.message}" for r in its_results if r.status is Status.FAIL}
            if outcome.failed:
                break
            # Busy nodes may sit a test out, but some of the batch, and a partner if it has one, must have passed it.
            passed = {result.host for result in results if result.status in _WELL}
            unsure = [result for result in results if result.status in (Status.UNKNOWN, Status.FAIL)]
            too_few = not passed & batch or (partners and len(passed) < 2)
            # A node that sits a job out has other jobs, somebody's drain or no slurmd, and no drain of ours to lift.
            outcome.tests_passed += not (unsure or too_few)
            if unsure or (too_few and not LIVE_TESTS[test].submits_jobs):
                excuse = next((r for r in [*unsure, *results] if r.status not in _WELL), None)
                why = f" ({excuse.host}: {excuse.message})" if excuse else ""
                outcome.not_run = f"the {test} test could not run on {fold(hosts)}{why}"
                break
        return outcome
