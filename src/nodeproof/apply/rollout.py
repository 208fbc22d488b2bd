"""Making a run's changes across the fleet: a canary, then batches, then the cluster's own stages."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from nodeproof.apply.ahead import changes_ahead
from nodeproof.apply.batch_tests import BatchTests
from nodeproof.apply.node_executor import NodeExecutor
from nodeproof.apply.rollout_drains import RolloutDrains
from nodeproof.apply.stages import make_stages, stopped
from nodeproof.apply.states import (
    EarlierDrain,
    NodeOutcome,
    NodeState,
    RolloutNode,
    after_its_change,
    before_its_change,
)
from nodeproof.apply.take_back import TakeBack
from nodeproof.apply.verification import Verifier
from nodeproof.check import node_state
from nodeproof.errors import InputError
from nodeproof.formats.hostlist import fold
from nodeproof.results import SITE, Change, Result, Run, Status
from nodeproof.site.loader import Site
from nodeproof.site.playbook import RolloutPolicy
from nodeproof.slurm.client import NoSlurm
from nodeproof.transport.connector import Connector

_LONGEST_POLL_SECONDS = 15


class _Stop(Exception):
    def __init__(self, host: str, why: str, status: Status = Status.FAIL, fix: str = "") -> None:
        self.result = stopped(host, why, status, fix)


@dataclass
class _Batch:
    """The nodes whose failures are counted together."""

    size: int
    is_canary: bool
    most_at_once: int = 0
    tried: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)

    def require_few_failures(self, policy: RolloutPolicy) -> None:
        nodes = max(self.most_at_once, len(self.tried))
        tolerated = 0 if self.is_canary else int(policy.max_fail_percentage * min(nodes, self.size) / 100)
        if len(self.failed) > tolerated:
            what = "the canary" if self.is_canary else f"{len(self.failed)} of {nodes} in a batch"
            raise _Stop(self.failed[0], f"{what} failed ({fold(self.failed)}), so no further node was changed")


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
class Rollout:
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
    drain_timeout: float | None = None

    def __post_init__(self) -> None:
        self.notes: list[Result] = []
        self._nodes: dict[str, RolloutNode] = defaultdict(RolloutNode)
        self._staged: list[Change] = []
        for change in self.run.changes:
            if change.state == "planned":
                (self._staged if change.stage else self._nodes[change.host].changes).append(change)

    def _in_state(self, state: NodeState, hosts: Iterable[str] | None = None) -> list[str]:
        return [host for host in (self._nodes if hosts is None else hosts) if self._nodes[host].state is state]

    @cached_property
    def _tests(self) -> BatchTests:
        assert self.verifier
        tools = (self.executor, self.connector, self.drains, self.verifier, self.say)
        return BatchTests(self.site, self.run.facts_before, self._nodes, *tools, self.notes)

    def _note(self, host: str, status: Status, actual: str, why: str, fix: str = "") -> None:
        self.notes.append(Result(host, "rollout", status, "", actual, why, fix))

    def _involved(self, reachable: Sequence[str]) -> list[str]:
        """The nodes with changes, and those that an earlier apply left drained or untested."""
        for host in sorted(self.drains.left_drained(self.drains.view(reachable))):
            if self.verifier or host in self._nodes:
                self._nodes[host].found_drained = True
            else:
                fix = "apply again, or resume it by hand"
                self._note(host, Status.WARN, "left drained", "an apply has drained it", fix)
        for host in reachable:
            run = node_state.untested_run(self.run.facts_before[host], self.site.owner)
            if run and self.verifier and self.site.everyone[host].policy.verify:
                self._nodes[host].untested_run = run
        involved = {*self._nodes, *(change.host for change in self._staged)}
        return [host for host in reachable if host in involved]

    def go(self, reachable: Sequence[str]) -> bool:
        """Set every change's state, and say whether any node was touched. Another apply's lock is a refusal."""
        hosts = self._involved(reachable)
        try:
            with self.connector.heartbeat():
                locks = zip(hosts, self.connector.each(self._hold, hosts), strict=True)
                self.run.refusals += [f"{host}: {problem}" for host, problem in locks if problem]
                if not self.run.refusals:
                    self._roll(hosts)
        except _Stop as stop:
            self.notes.append(stop.result)
        except InputError as error:  # as an error, it would say that nothing was touched
            self.notes.append(stopped(SITE, str(error), Status.UNKNOWN, f"{self.run.command} again"))
        finally:
            self.drains.give_back_all_waiting()
            is_complete = self.verifier and self.run.changes and all(change.made for change in self.run.changes)
            self.connector.each(self.executor.finish if is_complete else self.executor.release, hosts)
            if not self.run.refusals:
                for change in self.run.changes:
                    change.state = "skipped" if change.state == "planned" else change.state
        return bool(hosts) and not self.run.refusals

    def _hold(self, host: str) -> str | None:
        return self.executor.hold(host, self.run.facts_before[host].identity["time"])

    def _roll(self, hosts: list[str]) -> None:
        by_policy: dict[RolloutPolicy, list[str]] = defaultdict(list)
        for host in sorted(hosts, key=lambda host: self.site.everyone[host].policy.order):
            by_policy[self.site.everyone[host].policy].append(host)
        for policy, members in by_policy.items():
            if not self.verifier:
                policy = replace(policy, serial=("100%",), verify=())
            try:
                self._finish_earlier_runs([host for host in members if not self._nodes[host].changes], policy)
                self._play([host for host in members if self._nodes[host].changes], policy)
            except NoSlurm as error:
                why = f"nodes cannot be drained or resumed: {error}"
                raise _Stop(members[0], why, Status.UNKNOWN, "apply again once Slurm answers") from None
        run_to_undo = self.run.id if self.verifier else None
        self.notes += make_stages(self._staged, self.executor, self.connector, self.say, run_to_undo)

    def _finish_earlier_runs(self, unchanged: list[str], policy: RolloutPolicy) -> None:
        if drained := [host for host in unchanged if self._nodes[host].found_drained]:
            self.say(f"Finishing {fold(drained)}, which an earlier apply left drained")
            self.drains.give_back_unchanged(drained)
            for host in drained:
                self._nodes[host].found_drained = host in self.drains.suspect
            self._change([host for host in drained if host in self.drains.suspect], policy)
        if untested := [host for host in self._in_state(NodeState.QUEUED, unchanged) if self._nodes[host].untested_run]:
            self.say(f"Finishing {fold(untested)}, which an earlier apply changed and did not test")
            if failed := self._change(untested, policy):
                run = self._nodes[failed[0]].untested_run
                why = f"what run {run} changed fails on {fold(failed)}, so no further node was changed"
                raise _Stop(failed[0], why, fix=f"take it back with `nodeproof rollback {run}`")

    def _disrupts(self, host: str) -> bool:
        return any(change.disruption != "live" for change in self._nodes[host].changes) and self.drains.may_have_jobs(
            host
        )

    def _within_cap(self, hosts: list[str], policy: RolloutPolicy) -> list[str]:
        postponed = set(self.drains.beyond_the_cap(list(filter(self._disrupts, hosts)), policy.max_drained))
        return [host for host in hosts if host not in postponed]

    def _next_nodes(self, queue: list[str], size: int, policy: RolloutPolicy) -> list[str]:
        """A node that waits for its jobs keeps its place in the batch, and the other places go on."""
        waiting = self._in_state(NodeState.WAITING)
        hosts = self._within_cap(queue[: max(0, size - len(waiting))], policy)
        if waiting:
            return hosts
        if not hosts:
            why = f"{self.drains.nodes_out} are out of Slurm, and max_drained is {policy.max_drained}"
            raise _Stop(queue[0], why, fix="fix and resume those nodes, or raise max_drained")
        if self.verifier and len(hosts) == 1 and (companion := self._tests.companion(hosts[0], queue, policy)):
            return self._within_cap([*hosts, companion], policy)
        return hosts

    def _play(self, hosts: list[str], policy: RolloutPolicy) -> None:
        states = self.drains.view(hosts) if len(hosts) > 1 else {}
        # Idle nodes first: they make quick canaries, and can be tested.
        busy = {host for host, state in states.items() if state.busy}
        order = sorted(hosts, key=lambda host: (not self._nodes[host].found_drained, host in busy))
        batches_done, batch = 0, None
        try:
            while (queue := self._in_state(NodeState.QUEUED, order)) or self._in_state(NodeState.WAITING):
                if batch is None:
                    is_canary = not batches_done and policy.has_canary(len(hosts))
                    batch = _Batch(policy.batch_size(batches_done, len(hosts)), is_canary)
                self._step(self._next_nodes(queue, batch.size, policy), batch, policy)
                if not self._in_state(NodeState.WAITING) or len(batch.tried) >= batch.size:
                    changes = (change for host in batch.tried for change in self._nodes[host].changes)
                    batches_done += any(change.state == "done" for change in changes)
                    batch = None
        except _Stop:
            self._pass_over(self._in_state(NodeState.WAITING), "the rollout stopped")
            raise

    def _step(self, new: list[str], batch: _Batch, policy: RolloutPolicy) -> None:
        """Take in more nodes, and change those that are free of jobs or need not be."""
        waiting = self._in_state(NodeState.WAITING)
        batch.most_at_once = max(batch.most_at_once, len(new) + len(waiting))
        timeout = policy.drain_timeout if self.drain_timeout is None else self.drain_timeout
        draining = list(filter(self._disrupts, new))
        self.drains.start_waiting(draining)
        busy, now = self.drains.busy([*waiting, *draining]), time.monotonic()
        # While other nodes are being changed, jobs may end unseen, so only an idle step finds a node late.
        is_idle = not new and busy.issuperset(waiting)
        for host in new:
            self._nodes[host].waiting_since = now
        for host in (*waiting, *new):
            node = self._nodes[host]
            node.state = before_its_change(node.state, host in busy, is_idle and now - node.waiting_since > timeout)
        if ready := self._in_state(NodeState.READY, [*waiting, *new]):
            batch.tried += ready
            self._count(self._change(ready, policy), batch, policy)
        if newly_waiting := self._in_state(NodeState.WAITING, new):
            self._count(self._change_ahead(newly_waiting, policy), batch, policy)
            if still_waiting := self._in_state(NodeState.WAITING, new):
                self.say(f"Waiting up to {timeout:g} s for the jobs on {fold(still_waiting)}")
        if late := self._in_state(NodeState.PASSED_OVER, waiting):
            self._pass_over(late, f"its jobs ran on for over {timeout:g} s", ", or raise --drain-timeout")
        elif is_idle:
            shortest_wait = now - max(self._nodes[host].waiting_since for host in waiting)
            time.sleep(min(_LONGEST_POLL_SECONDS, 0.5 + shortest_wait / 10))

    def _count(self, failed: list[str], batch: _Batch, policy: RolloutPolicy) -> None:
        if self.verifier:
            batch.failed += failed
            batch.require_few_failures(policy)

    def _pass_over(self, hosts: list[str], why: str, advice: str = "") -> None:
        for host in hosts:
            node = self._nodes[host]
            actual = "partly changed" if any(change.made for change in node.changes) else "not changed"
            node.state = NodeState.PASSED_OVER
            node.skip_the_rest()
            self._note(host, Status.WARN, actual, why, f"{self.run.command} again later{advice}")
        self.drains.give_back_unchanged(hosts)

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
            self.run.id, self._nodes, self.executor, self.connector, self.verifier, self.say, self.notes
        )
        return take_back.of(failed, policy, self.drains.suspect)

    def _change_ahead(self, hosts: list[str], policy: RolloutPolicy) -> list[str]:
        """Make the live changes of nodes that wait for their jobs. Returns those that failed."""
        # A busy node cannot be tested, so it is no canary for a play that has tests.
        if not self.verifier or (policy.verify and policy not in self._tests.passed_in):
            return []
        ahead = {}
        for host in hosts:
            if host not in self.drains.suspect and (live := changes_ahead(self._nodes[host].changes, self.site.kinds)):
                ahead[host] = live
        if not ahead:
            return []
        self.say(f"Making the live changes on {fold(ahead)}")
        failed, moved = self._make(ahead, policy)
        changed = [host for host in ahead if host not in failed and host not in moved]
        due = {host: {check for change in self._nodes[host].planned for check in change.checks} for host in changed}
        failed |= self.verifier.broken(changed, excused=due)
        unfixed = [host for host in changed if host not in failed and self._is_unfixed(host, ahead[host])]
        stopping = [*failed, *moved, *unfixed]
        for host in stopping:
            self._nodes[host].state = NodeState.PASSED_OVER
            self._nodes[host].skip_the_rest()
        kept_out = failed.keys() - self._take_back(failed, policy)
        self._leave_drained([host for host in stopping if host in kept_out])
        self.drains.give_back_unchanged(host for host in stopping if host not in kept_out)
        return [*failed, *unfixed]

    def _checks_behind_a_drain(self, host: str) -> Collection[str]:
        if not self.verifier:
            return self._nodes[host].broken_checks or self._nodes[host].checks
        if wrong := self.verifier.behind_a_drain(host):
            return wrong
        if host in self.drains.suspect:  # its drain has reasons already
            return set(self._nodes[host].checks) - self.verifier.passing(host)
        return self._nodes[host].checks

    def _leave_drained(self, hosts: Collection[str]) -> None:
        self.drains.keep_out_until({host: self._checks_behind_a_drain(host) for host in hosts})
        for host in hosts:
            self._nodes[host].state = NodeState.KEPT_OUT
            self.run.details.setdefault("left_drained", []).append(host)
            why = "it is not known to be healthy"
            if self.verifier and self.drains.unproved(host, self.verifier.passing(host)):
                why = "a check that it was drained for has not passed"
            fix = "this playbook's next apply resumes it once those checks pass; or resume it by hand"
            self._note(host, Status.WARN, "left drained", why, fix)

    def _change(self, hosts: list[str], policy: RolloutPolicy) -> list[str]:
        """Change, judge and test nodes that may be disturbed. Returns those that failed."""
        if changing := [host for host in hosts if self._nodes[host].changes]:
            self.say(f"Changing {fold(changing)}")
        drained = [host for host in hosts if self._disrupts(host) or self._nodes[host].found_drained]
        self.drains.keep_out_until({host: self._nodes[host].checks for host in drained})
        step = self._apply_to(hosts, drained, policy) if self.verifier else self._undo_on(hosts, drained, policy)
        self._note_reboots_due([host for host in hosts if host not in step.failed])
        for host, outcome in step.outcomes.items():
            self._nodes[host].state = after_its_change(outcome, host in drained, self._earlier_drain(host))
        self.drains.resume(self._in_state(NodeState.FINISHED, drained))
        self._leave_drained(self._in_state(NodeState.KEPT_OUT, drained))
        if step.not_run:
            fix = "apply again when it can, which tests them first; or take it out of `verify`"
            raise _Stop(hosts[0], step.not_run, Status.UNKNOWN, fix)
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
        failed, moved = self._make({host: self._nodes[host].planned for host in hosts}, policy)
        changed = [host for host in hosts if host not in failed and host not in moved]
        failed |= self.verifier.broken(changed, strictly=self.drains.suspect.keys())
        unfixed = [host for host in changed if host not in failed and self._is_unfixed(host, self._nodes[host].changes)]
        not_run = self._tests.run([host for host in changed if host not in failed], policy, failed)
        recovered = self._take_back(failed, policy)
        recovered -= self._tests.still_failing([host for host in drained if host in recovered], policy)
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
        failed, moved = self._make({host: self._nodes[host].planned for host in hosts}, policy)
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
            if new := sorted(failing - failing_before.get(host, set()) - set(self._nodes[host].checks)):
                self._nodes[host].broken_checks = new
                self._note(host, Status.FAIL, "not healthy", f"the critical check {new[0]} fails since the rollback")
        return {host for host in hosts if self._nodes[host].broken_checks}

    def _note_reboots_due(self, hosts: list[str]) -> None:
        for host in hosts:
            due = [
                change.check
                for change in self._nodes[host].changes
                if change.disruption == "reboot" and change.state == "done"
            ]
            if (
                self.verifier
                and due
                and not any(change.action["type"] == "reboot" for change in self._nodes[host].changes)
            ):
                why = f"{due[0]} takes effect only after one, and the play does not allow it"
                self._note(host, Status.WARN, "needs a reboot", why, "reboot it")

    def _is_unfixed(self, host: str, changes: Sequence[Change]) -> bool:
        """A change that did not help would not help the rest of the fleet. It did no harm, so it stays."""
        assert self.verifier
        # Some take effect only with a reboot, which the play may not allow.
        rebooted = any(change.action["type"] == "reboot" for change in changes)
        checks = {check for change in changes if rebooted or change.disruption != "reboot" for check in change.checks}
        if all(change.made for change in changes) and (result := self.verifier.unfixed(host, checks)):
            self._note(host, Status.FAIL, "not fixed", f"{result.check} fails just as it did before its change")
            return True
        return False
