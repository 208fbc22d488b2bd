"""Whether a batch of changed nodes is sound: its checks again, then the playbook's live tests."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from nodeproof.formats.hostlist import fold
from nodeproof.results import Result, Status

_WELL = (Status.PASS, Status.WARN)
_ON_ONE_NODE = ("job",)


def between_nodes(tests: Sequence[str]) -> list[str]:
    """Those in which a node needs a partner."""
    return [test for test in tests if test not in _ON_ONE_NODE]


@dataclass
class Soundness:
    failed: dict[str, str] = field(default_factory=dict)
    """Why, by host."""
    not_run: str = ""
    results: list[Result] = field(default_factory=list)


class Verifier:
    def __init__(
        self,
        before: Sequence[Result],
        check: Callable[[Sequence[str], bool], list[Result]],
        live: Callable[[str, Sequence[str]], list[Result]],
    ) -> None:
        """`check` is told whether to judge the whole role, whatever --only and --skip say."""
        self._check, self._live = check, live
        self._before: dict[str, dict[str, Result]] = defaultdict(dict)
        self._after: dict[str, list[Result]] = {}
        for result in before:
            self._before[result.host][result.check] = result
        self.failing_before = {result.host for result in before if result.status is Status.FAIL}

    def _is_worse(self, result: Result, strictly: bool) -> bool:
        was = earlier.status if (earlier := self._before[result.host].get(result.check)) else None
        if was is Status.WAIVED:
            return False
        if result.status is Status.UNKNOWN:
            # An id without a dot stands for a whole kind, or the whole node.
            return strictly or was in _WELL or (was is None and "." not in result.check)
        return result.status is Status.FAIL and (strictly or was is not Status.FAIL)

    def _worse(self, hosts: Sequence[str], strictly: Collection[str]) -> dict[str, Result]:
        self._after |= {host: [] for host in hosts}
        for whole in (False, True):
            own = dict.fromkeys(host for host in hosts if (host in strictly) == whole)
            for result in self._check(list(own), whole) if own else ():
                if result.host in own:
                    self._after[result.host].append(result)
        results = sorted((r for host in hosts for r in self._after[host]), key=lambda r: r.status is Status.FAIL)
        return {result.host: result for result in results if self._is_worse(result, result.host in strictly)}

    def broken(self, hosts: Sequence[str], strictly: Collection[str] = ()) -> dict[str, str]:
        """Nodes with a check that has stopped passing; `strictly`, with any that fails or is unknown."""
        worse = self._worse(hosts, strictly)
        # One slow answer is no reason to roll a node back.
        unsure = [host for host, result in worse.items() if result.status is Status.UNKNOWN]
        worse = {host: result for host, result in worse.items() if result.status is Status.FAIL}
        worse |= self._worse(unsure, strictly)
        verbs = {Status.FAIL: "fails", Status.UNKNOWN: "is unknown"}
        return {host: f"{r.check} {verbs[r.status]} now: {r.message or r.actual}" for host, r in worse.items()}

    def unmended(self, host: str, checks: Collection[str]) -> Result | None:
        """Of the checks that `broken` last saw, one that fails just as it did before its change."""
        still = (r for r in self._after[host] if r.check in checks and r.status is Status.FAIL and not r.manual)
        return next((result for result in still if result == self._before[host].get(result.check)), None)

    def test(self, tests: Sequence[str], hosts: Sequence[str], partners: Sequence[str] = ()) -> Soundness:
        outcome, batch = Soundness(), set(hosts)
        for test in tests if hosts else ():
            is_alone = test in _ON_ONE_NODE
            results = self._live(test, hosts if is_alone else [*hosts, *partners])
            own = [result for result in results if result.host in batch]
            outcome.results += own
            outcome.failed = {r.host: f"{r.check} fails: {r.message}" for r in own if r.status is Status.FAIL}
            if outcome.failed:
                break
            # Busy nodes may sit a test out, but some of the batch, and a partner if it has one, must have passed it.
            passed = {result.host for result in results if result.status in _WELL}
            unsure = [result for result in results if result.status in (Status.UNKNOWN, Status.FAIL)]
            too_few = not passed & batch or (partners and len(passed) < 2)
            # A node that sits a job out has other jobs, somebody's drain or no slurmd, and no drain of ours to lift.
            if unsure or (too_few and not is_alone):
                excuse = next((r for r in [*unsure, *results] if r.status not in _WELL), None)
                why = f" ({excuse.host}: {excuse.message})" if excuse else ""
                outcome.not_run = f"the {test} test could not run on {fold(hosts)}{why}"
                break
        return outcome
