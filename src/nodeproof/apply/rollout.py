"""Making a run's changes across the fleet: a canary, then batches, then the cluster's own stages."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from nodeproof.apply.ahead import changes_ahead
from nodeproof.apply.batch_tests import BatchTests
from nodeproof.apply.node_executor import NodeExecutor
from nodeproof.apply.outcome import EarlierDrain, NodeOutcome, returns_to_service
from nodeproof.apply.rollout_drains import RolloutDrains
from nodeproof.apply.stages import make_stages, stopped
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
        self._own: dict[str, list[Change]] = defaultdict(list)
        self._staged: list[Change] = []
        for change in self.run.changes:
            if change.state == "planned":
                (self._staged if change.stage else self._own[change.host]).append(change)
        self._left_drained: set[str] = set()
        self._untested: dict[str, str] = {}
        """The earlier run whose change has not had its live tests, by host."""
        self._broken: dict[str, list[str]] = {}
        """The critical checks that a rollback has made fail, by host."""
        self._waiting: dict[str, float] = {}
        """Since when each drained node has waited for its jobs."""

    @cached_property
    def _tests(self) -> BatchTests:
        assert self.verifier
        tools = (self.executor, self.connector, self.drains, self.verifier, self.say)
        return BatchTests(self.site, self.run.facts_before, self._own, *tools, self.notes)

    def _note(self, host: str, status: Status, actual: str, why: str, fix: str = "") -> None:
        self.notes.append(Result(host, "rollout", status, "", actual, why, fix))

    def go(self, reachable: Sequence[str]) -> bool:
        """Set every change's state, and say whether any node was touched. Another apply's lock is a refusal."""
        left = self.drains.left_drained(self.drains.view(reachable))
        self._left_drained = {host for host in left if self.verifier or host in self._own}
        for host in sorted(left - self._left_drained):
            self._note(
                host, Status.WARN, "left drained", "an apply has drained it", "apply again, or resume it by hand"
            )
        for host in reachable:
            run = node_state.untested_run(self.run.facts_before[host], self.site.owner)
            if run and self.verifier and self.site.everyone[host].policy.verify:
                self._untested[host] = run
        involved = {*self._own, *self._left_drained, *self._untested, *(change.host for change in self._staged)}
        hosts = [host for host in reachable if host in involved]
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
                self._finish_earlier_runs([host for host in members if not self._own[host]], policy)
                self._play([host for host in members if self._own[host]], policy)
            except NoSlurm as error:
                why = f"nodes cannot be drained or resumed: {error}"
                raise _Stop(members[0], why, Status.UNKNOWN, "apply again once Slurm answers") from None
        run_to_undo = self.run.id if self.verifier else None
        self.notes += make_stages(self._staged, self.executor, self.connector, self.say, run_to_undo)

    def _finish_earlier_runs(self, unchanged: list[str], policy: RolloutPolicy) -> None:
        if drained := [host for host in unchanged if host in self._left_drained]:
            self.say(f"Finishing {fold(drained)}, which an earlier apply left drained")
            self.drains.give_back_unchanged(drained)
            self._left_drained -= set(drained) - self.drains.suspect.keys()
            self._change([host for host in drained if host in self.drains.suspect], policy)
        if untested := [host for host in unchanged if host in self._untested and host not in self._left_drained]:
            self.say(f"Finishing {fold(untested)}, which an earlier apply changed and did not test")
            if failed := self._change(untested, policy):
                run = self._untested[failed[0]]
                why = f"what run {run} changed fails on {fold(failed)}, so no further node was changed"
                raise _Stop(failed[0], why, fix=f"take it back with `nodeproof rollback {run}`")

    def _disrupts(self, host: str) -> bool:
        return any(change.disruption != "live" for change in self._own[host]) and self.drains.may_have_jobs(host)

    def _within_cap(self, hosts: list[str], policy: RolloutPolicy) -> list[str]:
        postponed = set(self.drains.beyond_the_cap(list(filter(self._disrupts, hosts)), policy.max_drained))
        return [host for host in hosts if host not in postponed]

    def _next_nodes(self, queue: list[str], size: int, policy: RolloutPolicy) -> list[str]:
        """A node that waits for its jobs keeps its place in the batch, and the other places go on."""
        hosts = self._within_cap(queue[: max(0, size - len(self._waiting))], policy)
        if self._waiting:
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
        queue = sorted(hosts, key=lambda host: (host not in self._left_drained, host in states and states[host].busy))
        batches_done, batch = 0, None
        try:
            while queue or self._waiting:
                if batch is None:
                    is_canary = not batches_done and policy.has_canary(len(hosts))
                    batch = _Batch(policy.batch_size(batches_done, len(hosts)), is_canary)
                new = self._next_nodes(queue, batch.size, policy)
                taken = set(new)
                queue = [host for host in queue if host not in taken]
                self._step(new, batch, policy)
                if not self._waiting or len(batch.tried) >= batch.size:
                    batches_done += any(change.state == "done" for host in batch.tried for change in self._own[host])
                    batch = None
        except _Stop:
            self._give_up_on(list(self._waiting), "the rollout stopped")
            raise

    def _step(self, new: list[str], batch: _Batch, policy: RolloutPolicy) -> None:
        """Take in more nodes, and change those that are free of jobs or need not be."""
        batch.most_at_once = max(batch.most_at_once, len(new) + len(self._waiting))
        draining = list(filter(self._disrupts, new))
        self.drains.start_waiting(draining)
        candidates = [*self._waiting, *new]
        busy = self.drains.busy([*self._waiting, *draining])
        ready = [host for host in candidates if host not in busy]
        self._waiting = {host: self._waiting.get(host, time.monotonic()) for host in candidates if host in busy}
        if ready:
            batch.tried += ready
            self._count(self._change(ready, policy), batch, policy)
        timeout = policy.drain_timeout if self.drain_timeout is None else self.drain_timeout
        if newly_waiting := [host for host in new if host in busy]:
            self._count(self._change_ahead(newly_waiting, policy), batch, policy)
            if still_waiting := [host for host in newly_waiting if host in self._waiting]:
                self.say(f"Waiting up to {timeout:g} s for the jobs on {fold(still_waiting)}")
        if ready or new:
            return  # their jobs may have ended meanwhile
        now = time.monotonic()
        if late := [host for host, since in self._waiting.items() if now - since > timeout]:
            self._give_up_on(late, f"its jobs ran on for over {timeout:g} s", ", or raise --drain-timeout")
        else:
            time.sleep(min(_LONGEST_POLL_SECONDS, 0.5 + (now - max(self._waiting.values())) / 10))

    def _count(self, failed: list[str], batch: _Batch, policy: RolloutPolicy) -> None:
        if self.verifier:
            batch.failed += failed
            batch.require_few_failures(policy)

    def _give_up_on(self, hosts: list[str], why: str, advice: str = "") -> None:
        for host in hosts:
            del self._waiting[host]
            actual = "partly changed" if any(change.made for change in self._own[host]) else "not changed"
            self._skip_the_rest(host)
            self._note(host, Status.WARN, actual, why, f"{self.run.command} again later{advice}")
        self.drains.give_back_unchanged(hosts)

    def _planned(self, host: str) -> list[Change]:
        return [change for change in self._own[host] if change.state == "planned"]

    def _skip_the_rest(self, host: str) -> None:
        for change in self._planned(host):
            change.state = "skipped"

    def _make(self, changes: Mapping[str, list[Change]], policy: RolloutPolicy) -> tuple[dict[str, str], set[str]]:
        """Returns the nodes that failed, with why, and those that had changed since the plan."""

        def make(host: str) -> bool:
            return self.executor.make(host, changes[host], policy.reboot_timeout, untested=bool(policy.verify))

        went_well = self.connector.each(make, changes, doing="Changing nodes")
        moved = {host for host, own in changes.items() if any(change.state == "moved" for change in own)}
        failed = (host for host, well in zip(changes, went_well, strict=True) if not well and host not in moved)
        return dict.fromkeys(failed, "a change failed"), moved

    def _take_back(self, failed: Mapping[str, str], policy: RolloutPolicy) -> set[str]:
        assert self.verifier
        take_back = TakeBack(self.run.id, self._own, self.executor, self.connector, self.verifier, self.say, self.notes)
        return take_back.of(failed, policy, self.drains.suspect)

    def _change_ahead(self, hosts: list[str], policy: RolloutPolicy) -> list[str]:
        """Make the live changes of nodes that wait for their jobs. Returns those that failed."""
        # A busy node cannot be tested, so it is no canary for a play that has tests.
        if not self.verifier or (policy.verify and policy not in self._tests.passed_in):
            return []
        ahead = {}
        for host in hosts:
            if host not in self.drains.suspect and (live := changes_ahead(self._own[host], self.site.kinds)):
                ahead[host] = live
        if not ahead:
            return []
        self.say(f"Making the live changes on {fold(ahead)}")
        failed, moved = self._make(ahead, policy)
        changed = [host for host in ahead if host not in failed and host not in moved]
        due = {host: {check for change in self._planned(host) for check in change.checks} for host in changed}
        failed |= self.verifier.broken(changed, excused=due)
        unfixed = [host for host in changed if host not in failed and self._is_unfixed(host, ahead[host])]
        stopping = [*failed, *moved, *unfixed]
        for host in stopping:
            del self._waiting[host]
            self._skip_the_rest(host)
        kept_out = failed.keys() - self._take_back(failed, policy)
        self._leave_drained([host for host in stopping if host in kept_out])
        self.drains.give_back_unchanged(host for host in stopping if host not in kept_out)
        return [*failed, *unfixed]

    def _checks_changed(self, host: str) -> list[str]:
        return [check for change in self._own[host] for check in change.checks]

    def _checks_behind_a_drain(self, host: str) -> Collection[str]:
        if not self.verifier:
            return self._broken.get(host) or self._checks_changed(host)
        if wrong := self.verifier.behind_a_drain(host):
            return wrong
        if host in self.drains.suspect:  # its drain has reasons already
            return set(self._checks_changed(host)) - self.verifier.passing(host)
        return self._checks_changed(host)

    def _leave_drained(self, hosts: Collection[str]) -> None:
        self.drains.keep_out_until({host: self._checks_behind_a_drain(host) for host in hosts})
        for host in hosts:
            self.run.details.setdefault("left_drained", []).append(host)
            why = "it is not known to be healthy"
            if self.verifier and self.drains.unproved(host, self.verifier.passing(host)):
                why = "a check that it was drained for has not passed"
            fix = "this playbook's next apply resumes it once those checks pass; or resume it by hand"
            self._note(host, Status.WARN, "left drained", why, fix)

    def _change(self, hosts: list[str], policy: RolloutPolicy) -> list[str]:
        """Change, judge and test nodes that may be disturbed. Returns those that failed."""
        if changing := [host for host in hosts if self._own[host]]:
            self.say(f"Changing {fold(changing)}")
        drained = [host for host in hosts if self._disrupts(host) or host in self._left_drained]
        self.drains.keep_out_until({host: self._checks_changed(host) for host in drained})
        step = self._apply_to(hosts, drained, policy) if self.verifier else self._undo_on(hosts, drained, policy)
        self._note_reboots_due([host for host in hosts if host not in step.failed])
        returning = [host for host in drained if returns_to_service(step.outcomes[host], self._earlier_drain(host))]
        self.drains.resume(returning)
        self._leave_drained([host for host in drained if host not in returning])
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
        failed, moved = self._make({host: self._planned(host) for host in hosts}, policy)
        changed = [host for host in hosts if host not in failed and host not in moved]
        failed |= self.verifier.broken(changed, strictly=self.drains.suspect.keys())
        unfixed = [host for host in changed if host not in failed and self._is_unfixed(host, self._own[host])]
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
        failed, moved = self._make({host: self._planned(host) for host in hosts}, policy)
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
            if new := sorted(failing - failing_before.get(host, set()) - set(self._checks_changed(host))):
                self._broken[host] = new
                self._note(host, Status.FAIL, "not healthy", f"the critical check {new[0]} fails since the rollback")
        return self._broken.keys() & set(hosts)

    def _note_reboots_due(self, hosts: list[str]) -> None:
        for host in hosts:
            due = [
                change.check for change in self._own[host] if change.disruption == "reboot" and change.state == "done"
            ]
            if self.verifier and due and not any(change.action["type"] == "reboot" for change in self._own[host]):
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
