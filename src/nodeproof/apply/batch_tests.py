"""A play's live tests on a batch of changed nodes, with a partner for a node that is alone."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from nodeproof.apply.node_executor import NodeExecutor
from nodeproof.apply.rollout_drains import RolloutDrains
from nodeproof.apply.states import RolloutNode
from nodeproof.apply.verification import VerificationOutcome, Verifier, between_nodes
from nodeproof.formats.hostlist import fold
from nodeproof.resources.traits import has_gpus
from nodeproof.results import Result
from nodeproof.site.loader import Site
from nodeproof.site.playbook import RolloutPolicy
from nodeproof.transport.connector import Connector


@dataclass
class BatchTests:
    site: Site
    reached: Collection[str]
    nodes: Mapping[str, RolloutNode]
    executor: NodeExecutor
    connector: Connector
    drains: RolloutDrains
    verifier: Verifier
    say: Callable[[str], None]
    notes: list[Result]
    passed_in: set[RolloutPolicy] = field(default_factory=set)
    """The plays in which some batch has passed."""

    def _partner(self, host: str) -> str | None:
        """An idle node of the same sort, one with nothing wrong if there is any."""
        everyone, verifier = self.site.everyone, self.verifier
        states = self.drains.view(everyone)
        alike = (name for name, target in everyone.items() if has_gpus(target.role) == has_gpus(everyone[host].role))
        idle = [name for name in alike if name != host and (name not in states or states[name].is_idle)]

        def drawbacks(name: str) -> tuple[bool, ...]:
            progress = {change.state for change in self.nodes[name].changes}
            unhealthy = "planned" in progress or ("done" not in progress and name in verifier.failing_before)
            return (
                name not in self.site.targets,
                name not in self.reached,
                unhealthy,
                everyone[name].role.names != everyone[host].role.names,
            )

        return min(idle, key=drawbacks, default=None)

    def companion(self, host: str, queue: list[str], policy: RolloutPolicy) -> str | None:
        """Where the fault being fixed breaks the test, an unfixed partner would fail a healthy canary."""
        tests = between_nodes(policy.verify)
        if tests and (partner := self._partner(host)) in queue:
            assert partner
            if self.verifier.test(tests, [host, partner]).failed:
                self.say(f"{host} and {partner} fail their tests as they are, so they are changed together")
                return partner
        return None

    def _test(self, hosts: list[str], policy: RolloutPolicy) -> VerificationOutcome:
        needs_partner = len(hosts) == 1 and bool(between_nodes(policy.verify))
        partners = list(filter(None, [self._partner(hosts[0])])) if needs_partner else []
        if needs_partner and not partners and any(name != hosts[0] for name in self.drains.view(self.site.everyone)):
            return VerificationOutcome(not_run=f"no idle node can partner {hosts[0]} in its tests")
        self.say(f"Verifying {fold(hosts)}" + (f" with {partners[0]}" if partners else ""))
        borrowed = list(self.drains.view(partners)) if partners else []
        try:
            if borrowed:
                self.drains.borrow(borrowed, hosts[0])
            return self.verifier.test(policy.verify, hosts, partners)
        finally:
            self.drains.resume(borrowed)

    def run(self, hosts: list[str], policy: RolloutPolicy, failed: dict[str, str]) -> str:
        """Adds to `failed`, and returns why the tests could not run, if so."""
        if not policy.verify or not hosts:
            return ""
        outcome = self._test(hosts, policy)
        self.notes += outcome.results
        self.verifier.note_tests(outcome.results)
        failed |= outcome.failed
        if outcome.tests_passed == len(policy.verify):
            self.passed_in.add(policy)
            self.connector.each(self.executor.mark_tested, hosts)
        return outcome.not_run

    def still_failing(self, rolled_back: list[str], policy: RolloutPolicy) -> set[str]:
        """An undo that exits 0 may have undone nothing, so a node that has failed a test must now pass it."""
        hosts = [host for host in rolled_back if self.verifier.failed_tests(host)]
        if not hosts or self._test(hosts, policy).tests_passed == len(policy.verify):
            return set()
        return set(hosts)
