"""Whether a batch of changed nodes is sound: its checks again, then the playbook's live tests."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from nodeproof.formats.hostlist import fold
from nodeproof.results import Result, Status

_WELL = (Status.PASS, Status.WARN)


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
        check: Callable[[Sequence[str]], list[Result]],
        live: Callable[[str, Sequence[str]], list[Result]],
    ) -> None:
        self._check, self._live = check, live
        self._before: dict[str, dict[str, Status]] = defaultdict(dict)
        for result in before:
            self._before[result.host][result.check] = result.status

    def fails_a_check(self, host: str) -> bool:
        return Status.FAIL in self._before[host].values()

    def broken(self, hosts: Sequence[str], strictly: Collection[str] = ()) -> dict[str, str]:
        """Nodes that fail a check which they did not fail before; `strictly`, any check."""
        found: dict[str, str] = {}
        for result in self._check(hosts) if hosts else ():
            was = self._before[result.host].get(result.check)
            worse = result.status is Status.FAIL and (was is not Status.FAIL or result.host in strictly)
            if result.host in hosts and (worse or result.check == "connection"):
                found.setdefault(result.host, f"{result.check} fails now: {result.message or result.actual}")
        return found

    def test(self, tests: Sequence[str], hosts: Sequence[str], partners: Sequence[str] = ()) -> Soundness:
        outcome = Soundness()
        for test in tests if hosts else ():
            results = self._live(test, [*hosts, *partners])
            own = [result for result in results if result.host in hosts]
            outcome.results += own
            outcome.failed = {r.host: f"{r.check} fails: {r.message}" for r in own if r.status is Status.FAIL}
            if outcome.failed:
                break
            # Busy nodes may sit a test out, but some of the batch, and a partner if it has one, must have passed it.
            passed = {result.host for result in results if result.status in _WELL}
            unsure = [result for result in results if result.status in (Status.UNKNOWN, Status.FAIL)]
            if unsure or not passed & set(hosts) or (partners and len(passed) < 2):
                excuse = next((r for r in [*unsure, *results] if r.status not in _WELL), None)
                why = f" ({excuse.host}: {excuse.message})" if excuse else ""
                outcome.not_run = f"the {test} test could not run on {fold(hosts)}{why}"
                break
        return outcome
