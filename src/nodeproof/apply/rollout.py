"""Making a run's changes across the fleet: a canary, then batches, then the cluster's own stages."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from nodeproof.apply.group_change import GroupChange, Stop
from nodeproof.apply.stages import make_stages, stopped
from nodeproof.apply.states import (
    NodeState,
    before_its_change,
)
from nodeproof.check import node_state
from nodeproof.errors import InputError
from nodeproof.formats.hostlist import fold
from nodeproof.results import SITE, Change, Status
from nodeproof.site.playbook import RolloutPolicy
from nodeproof.slurm.client import NoSlurm

_LONGEST_POLL_SECONDS = 15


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
            raise Stop(self.failed[0], f"{what} failed ({fold(self.failed)}), so no further node was changed")


class Rollout:
    """Decides which nodes are changed when. `group` changes them."""

    def __init__(self, group: GroupChange, drain_timeout: float | None) -> None:
        self._group, self._drain_timeout = group, drain_timeout
        self.run, self.site, self.connector, self.executor = group.run, group.site, group.connector, group.executor
        self.drains, self.verifier, self.say = group.drains, group.verifier, group.say
        self.notes, self._nodes = group.notes, group.nodes
        self._staged: list[Change] = []
        for change in self.run.changes:
            if change.state == "planned":
                (self._staged if change.stage else self._nodes[change.host].changes).append(change)

    def _involved(self, reachable: Sequence[str]) -> list[str]:
        """The nodes with changes, and those that an earlier apply left drained or untested."""
        for host in sorted(self.drains.left_drained(self.drains.view(reachable))):
            if self.verifier or host in self._nodes:
                self._nodes[host].found_drained = True
            else:
                fix = "apply again, or resume it by hand"
                self._group.note(host, Status.WARN, "left drained", "an apply has drained it", fix)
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
        except Stop as stop:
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
                raise Stop(members[0], why, Status.UNKNOWN, "apply again once Slurm answers") from None
        run_to_undo = self.run.id if self.verifier else None
        self.notes += make_stages(self._staged, self.executor, self.connector, self.say, run_to_undo)

    def _finish_earlier_runs(self, unchanged: list[str], policy: RolloutPolicy) -> None:
        if drained := [host for host in unchanged if self._nodes[host].found_drained]:
            self.say(f"Finishing {fold(drained)}, which an earlier apply left drained")
            self.drains.give_back_unchanged(drained)
            for host in drained:
                self._nodes[host].found_drained = host in self.drains.suspect
            self._group.change([host for host in drained if host in self.drains.suspect], policy)
        if untested := [
            host for host in self._group.in_state(NodeState.QUEUED, unchanged) if self._nodes[host].untested_run
        ]:
            self.say(f"Finishing {fold(untested)}, which an earlier apply changed and did not test")
            if failed := self._group.change(untested, policy):
                run = self._nodes[failed[0]].untested_run
                why = f"what run {run} changed fails on {fold(failed)}, so no further node was changed"
                raise Stop(failed[0], why, fix=f"take it back with `nodeproof rollback {run}`")

    def _within_cap(self, hosts: list[str], policy: RolloutPolicy) -> list[str]:
        postponed = set(self.drains.beyond_the_cap(list(filter(self._group.disrupts, hosts)), policy.max_drained))
        return [host for host in hosts if host not in postponed]

    def _next_nodes(self, queue: list[str], size: int, policy: RolloutPolicy) -> list[str]:
        """A node that waits for its jobs keeps its place in the batch, and the other places go on."""
        waiting = self._group.in_state(NodeState.WAITING)
        hosts = self._within_cap(queue[: max(0, size - len(waiting))], policy)
        if waiting:
            return hosts
        if not hosts:
            why = f"{self.drains.nodes_out} are out of Slurm, and max_drained is {policy.max_drained}"
            raise Stop(queue[0], why, fix="fix and resume those nodes, or raise max_drained")
        if self.verifier and len(hosts) == 1 and (companion := self._group.tests.companion(hosts[0], queue, policy)):
            return self._within_cap([*hosts, companion], policy)
        return hosts

    def _play(self, hosts: list[str], policy: RolloutPolicy) -> None:
        states = self.drains.view(hosts) if len(hosts) > 1 else {}
        # Idle nodes first: they make quick canaries, and can be tested.
        busy = {host for host, state in states.items() if state.busy}
        order = sorted(hosts, key=lambda host: (not self._nodes[host].found_drained, host in busy))
        batches_done, batch = 0, None
        try:
            while (queue := self._group.in_state(NodeState.QUEUED, order)) or self._group.in_state(NodeState.WAITING):
                if batch is None:
                    is_canary = not batches_done and policy.has_canary(len(hosts))
                    batch = _Batch(policy.batch_size(batches_done, len(hosts)), is_canary)
                self._step(self._next_nodes(queue, batch.size, policy), batch, policy)
                if not self._group.in_state(NodeState.WAITING) or len(batch.tried) >= batch.size:
                    changes = (change for host in batch.tried for change in self._nodes[host].changes)
                    batches_done += any(change.state == "done" for change in changes)
                    batch = None
        except Stop:
            self._pass_over(self._group.in_state(NodeState.WAITING), "the rollout stopped")
            raise

    def _step(self, new: list[str], batch: _Batch, policy: RolloutPolicy) -> None:
        """Take in more nodes, and change those that are free of jobs or need not be."""
        waiting = self._group.in_state(NodeState.WAITING)
        batch.most_at_once = max(batch.most_at_once, len(new) + len(waiting))
        timeout = policy.drain_timeout if self._drain_timeout is None else self._drain_timeout
        draining = list(filter(self._group.disrupts, new))
        self.drains.start_waiting(draining)
        busy, now = self.drains.busy([*waiting, *draining]), time.monotonic()
        # While other nodes are being changed, jobs may end unseen, so only an idle step finds a node late.
        is_idle = not new and busy.issuperset(waiting)
        for host in new:
            self._nodes[host].waiting_since = now
        for host in (*waiting, *new):
            node = self._nodes[host]
            node.state = before_its_change(node.state, host in busy, is_idle and now - node.waiting_since > timeout)
        if ready := self._group.in_state(NodeState.READY, [*waiting, *new]):
            batch.tried += ready
            self._count(self._group.change(ready, policy), batch, policy)
        if newly_waiting := self._group.in_state(NodeState.WAITING, new):
            self._count(self._group.change_ahead(newly_waiting, policy), batch, policy)
            if still_waiting := self._group.in_state(NodeState.WAITING, new):
                self.say(f"Waiting up to {timeout:g} s for the jobs on {fold(still_waiting)}")
        if late := self._group.in_state(NodeState.PASSED_OVER, waiting):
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
            self._group.note(host, Status.WARN, actual, why, f"{self.run.command} again later{advice}")
        self.drains.give_back_unchanged(hosts)
