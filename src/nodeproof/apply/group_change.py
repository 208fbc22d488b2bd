"""Some nodes of a rollout together: making their changes, judging and testing them, and taking back what fails."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from nodeproof.apply.ahead import changes_ahead
from nodeproof.apply.batch_tests import BatchTests
from nodeproof.apply.node_executor import NodeExecutor
from nodeproof.apply.rollout_drains import RolloutDrains
from nodeproof.apply.stages import stopped
from nodeproof.apply.states import (
    EarlierDrain,
    NodeOutcome,
    NodeState,
    RolloutNode,
    after_its_change,
)
from nodeproof.apply.take_back import TakeBack
from nodeproof.apply.verification import Verifier
from nodeproof.formats.hostlist import fold
from nodeproof.results import Change, Result, Run, Status
from nodeproof.site.loader import Site
from nodeproof.site.playbook import RolloutPolicy
from nodeproof.transport.connector import Connector


class Stop(Exception):
    def __init__(self, host: str, why: str, status: Status = Status.FAIL, fix: str = "") -> None:
        self.result = stopped(host, why, status, fix)


@dataclass
class _Step:
    """What has come of changing some nodes together."""

    outcomes: dict[str, NodeOutcome]
    failed: Collection[str]
    unfixed: Collection[str] = ()
    """Unharmed, but a check fails just as it did before its change."""
    not_run: str = ""
    """Why the live tests could not run."""


@dataclass
class GroupChange:
    run: Run
    site: Site
    connector: Connector
    executor: NodeExecutor
    drains: RolloutDrains
    verifier: Verifier | None
    """None for a rollback, which is itself neither verified nor rolled back."""
    critical_failures: Callable[[Sequence[str]], dict[str, set[str]]]
    """Reads nodes, and gives the critical checks that fail on each."""
    say: Callable[[str], None]
    nodes: dict[str, RolloutNode] = field(default_factory=lambda: defaultdict(RolloutNode))
    notes: list[Result] = field(default_factory=list)

    def in_state(self, state: NodeState, hosts: Iterable[str] | None = None) -> list[str]:
        return [host for host in (self.nodes if hosts is None else hosts) if self.nodes[host].state is state]

    @cached_property
    def tests(self) -> BatchTests:
        assert self.verifier
        tools = (self.executor, self.connector, self.drains, self.verifier, self.say)
        return BatchTests(self.site, self.run.facts_before, self.nodes, *tools, self.notes)

    def note(self, host: str, status: Status, actual: str, why: str, fix: str = "") -> None:
        self.notes.append(Result(host, "rollout", status, "", actual, why, fix))

    def disrupts(self, host: str) -> bool:
        return any(change.disruption != "live" for change in self.nodes[host].changes) and self.drains.may_have_jobs(
            host
        )

    def _make(self, changes: Mapping[str, list[Change]], policy: RolloutPolicy) -> tuple[dict[str, str], set[str]]:
        """Returns the nodes that failed, with why, and those that had changed since the plan."""

        def make(host: str) -> bool:
            return self.executor.make(host, changes[host], policy.reboot_timeout, untested=bool(policy.verify))

        went_well = self.connector.each(make, changes, doing="Changing nodes")
        moved = {
            host for host, its_changes in changes.items() if any(change.state == "moved" for change in its_changes)
        }
        failed = (host for host, well in zip(changes, went_well, strict=True) if not well and host not in moved)
        return dict.fromkeys(failed, "a change failed"), moved

    def _take_back(self, failed: Mapping[str, str], policy: RolloutPolicy) -> set[str]:
        assert self.verifier
        take_back = TakeBack(
            self.run.id, self.nodes, self.executor, self.connector, self.verifier, self.say, self.notes
        )
        return take_back.of(failed, policy, self.drains.suspect)

    def change_ahead(self, hosts: list[str], policy: RolloutPolicy) -> list[str]:
        """Make the live changes of nodes that wait for their jobs. Returns those that failed."""
        # A busy node cannot be tested, so it is no canary for a play that has tests.
        if not self.verifier or (policy.verify and policy not in self.tests.passed_in):
            return []
        ahead = {}
        for host in hosts:
            if host not in self.drains.suspect and (live := changes_ahead(self.nodes[host].changes, self.site.kinds)):
                ahead[host] = live
        if not ahead:
            return []
        self.say(f"Making the live changes on {fold(ahead)}")
        failed, moved = self._make(ahead, policy)
        changed = [host for host in ahead if host not in failed and host not in moved]
        due = {host: {check for change in self.nodes[host].planned for check in change.checks} for host in changed}
        failed |= self.verifier.broken(changed, excused=due)
        unfixed = [host for host in changed if host not in failed and self._is_unfixed(host, ahead[host])]
        stopping = [*failed, *moved, *unfixed]
        for host in stopping:
            self.nodes[host].state = NodeState.PASSED_OVER
            self.nodes[host].skip_the_rest()
        kept_out = failed.keys() - self._take_back(failed, policy)
        self._leave_drained([host for host in stopping if host in kept_out])
        self.drains.give_back_unchanged(host for host in stopping if host not in kept_out)
        return [*failed, *unfixed]

    def _checks_behind_a_drain(self, host: str) -> Collection[str]:
        if not self.verifier:
            return self.nodes[host].broken_checks or self.nodes[host].checks
        if wrong := self.verifier.behind_a_drain(host):
            return wrong
        if host in self.drains.suspect:  # its drain has reasons already
            return set(self.nodes[host].checks) - self.verifier.passing(host)
        return self.nodes[host].checks

    def _leave_drained(self, hosts: Collection[str]) -> None:
        self.drains.keep_out_until({host: self._checks_behind_a_drain(host) for host in hosts})
        for host in hosts:
            self.nodes[host].state = NodeState.KEPT_OUT
            self.run.details.setdefault("left_drained", []).append(host)
            why = "it is not known to be healthy"
            if self.verifier and self.drains.unproved(host, self.verifier.passing(host)):
                why = "a check that it was drained for has not passed"
            fix = "this playbook's next apply resumes it once those checks pass; or resume it by hand"
            self.note(host, Status.WARN, "left drained", why, fix)

    def change(self, hosts: list[str], policy: RolloutPolicy) -> list[str]:
        """Change, judge and test nodes that may be disturbed. Returns those that failed."""
        if changing := [host for host in hosts if self.nodes[host].changes]:
            self.say(f"Changing {fold(changing)}")
        drained = [host for host in hosts if self.disrupts(host) or self.nodes[host].found_drained]
        self.drains.keep_out_until({host: self.nodes[host].checks for host in drained})
        step = self._apply_to(hosts, drained, policy) if self.verifier else self._undo_on(hosts, drained, policy)
        self._note_reboots_due([host for host in hosts if host not in step.failed])
        for host, outcome in step.outcomes.items():
            self.nodes[host].state = after_its_change(outcome, host in drained, self._earlier_drain(host))
        self.drains.resume(self.in_state(NodeState.FINISHED, drained))
        self._leave_drained(self.in_state(NodeState.KEPT_OUT, drained))
        if step.not_run:
            fix = "apply again when it can, which tests them first; or take it out of `verify`"
            raise Stop(hosts[0], step.not_run, Status.UNKNOWN, fix)
        return list(dict.fromkeys([*step.failed, *step.unfixed]))

    def _earlier_drain(self, host: str) -> EarlierDrain:
        if host not in self.drains.suspect:
            return EarlierDrain.NONE
        if self.verifier and not self.drains.unproved(host, self.verifier.passing(host)):
            return EarlierDrain.CHECKS_PASS
        return EarlierDrain.UNPROVED

    def _apply_to(self, hosts: list[str], drained: list[str], policy: RolloutPolicy) -> _Step:
        assert self.verifier
        self.verifier.widen(drained)
        failed, moved = self._make({host: self.nodes[host].planned for host in hosts}, policy)
        changed = [host for host in hosts if host not in failed and host not in moved]
        failed |= self.verifier.broken(changed, strictly=self.drains.suspect.keys())
        unfixed = [host for host in changed if host not in failed and self._is_unfixed(host, self.nodes[host].changes)]
        not_run = self.tests.run([host for host in changed if host not in failed], policy, failed)
        recovered = self._take_back(failed, policy)
        recovered -= self.tests.still_failing([host for host in drained if host in recovered], policy)
        outcomes = {}
        for host in hosts:
            if host in failed:
                outcomes[host] = NodeOutcome.ROLLED_BACK if host in recovered else NodeOutcome.FAILED
            elif host in moved:
                outcomes[host] = NodeOutcome.LEFT_ALONE
            else:
                outcomes[host] = NodeOutcome.UNTESTED if not_run else NodeOutcome.VERIFIED
        return _Step(outcomes, failed, unfixed, not_run)

    def _undo_on(self, hosts: list[str], drained: list[str], policy: RolloutPolicy) -> _Step:
        failing_before = self.critical_failures(drained)
        failed, moved = self._make({host: self.nodes[host].planned for host in hosts}, policy)
        may_return = [host for host in drained if host not in failed and host not in self.drains.suspect]
        broken = self._broken_by_undoing(may_return, failing_before)
        outcomes = {}
        for host in hosts:
            if host in failed or host in broken:
                outcomes[host] = NodeOutcome.FAILED
            else:
                outcomes[host] = NodeOutcome.LEFT_ALONE if host in moved else NodeOutcome.UNDONE
        return _Step(outcomes, failed)

    def _broken_by_undoing(self, hosts: list[str], failing_before: Mapping[str, set[str]]) -> set[str]:
        """The checks whose changes a rollback takes back are meant to fail again. Other critical ones are not."""
        for host, failing in self.critical_failures(hosts).items():
            if new := sorted(failing - failing_before.get(host, set()) - set(self.nodes[host].checks)):
                self.nodes[host].broken_checks = new
                self.note(host, Status.FAIL, "not healthy", f"the critical check {new[0]} fails since the rollback")
        return {host for host in hosts if self.nodes[host].broken_checks}

    def _note_reboots_due(self, hosts: list[str]) -> None:
        for host in hosts:
            due = [
                change.check
                for change in self.nodes[host].changes
                if change.disruption == "reboot" and change.state == "done"
            ]
            if (
                self.verifier
                and due
                and not any(change.action["type"] == "reboot" for change in self.nodes[host].changes)
            ):
                why = f"{due[0]} takes effect only after one, and the play does not allow it"
                self.note(host, Status.WARN, "needs a reboot", why, "reboot it")

    def _is_unfixed(self, host: str, changes: Sequence[Change]) -> bool:
        """A change that did not help would not help the rest of the fleet. It did no harm, so it stays."""
        assert self.verifier
        # Some take effect only with a reboot, which the play may not allow.
        rebooted = any(change.action["type"] == "reboot" for change in changes)
        checks = {check for change in changes if rebooted or change.disruption != "reboot" for check in change.checks}
        if all(change.made for change in changes) and (result := self.verifier.unfixed(host, checks)):
            self.note(host, Status.FAIL, "not fixed", f"{result.check} fails just as it did before its change")
            return True
        return False
