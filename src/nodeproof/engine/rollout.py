"""Making a run's changes across the fleet: a canary, then batches, then the cluster's own stages."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from nodeproof.engine.drains import Drains, SlurmTrouble
from nodeproof.engine.hands import Hands
from nodeproof.engine.stages import make_stages, stopped
from nodeproof.engine.verification import Verifier, between_nodes
from nodeproof.errors import InputError
from nodeproof.formats.hostlist import fold
from nodeproof.results import SITE, Change, Result, Run, Status
from nodeproof.site.loader import Site
from nodeproof.site.playbook import Pace, share_of
from nodeproof.slurm.states import SlurmNode
from nodeproof.transport.connector import Connector

DRAIN_PURPOSE = "nodeproof apply"
_CHANGING = ", changing"
"""Joins a drain's reason once the node may have been touched."""
_LONGEST_POLL_SECONDS = 15


class _Stop(Exception):
    def __init__(self, host: str, why: str, status: Status = Status.FAIL, fix: str = "") -> None:
        self.result = stopped(host, why, status, fix)


@dataclass
class Rollout:
    run: Run
    site: Site
    connector: Connector
    hands: Hands
    drains: Drains
    verifier: Verifier | None
    """None for a rollback, which is itself neither verified nor rolled back."""
    say: Callable[[str], None]
    drain_timeout: float | None = None

    def __post_init__(self) -> None:
        self.notes: list[Result] = []
        self._own: dict[str, list[Change]] = defaultdict(list)
        self._staged: list[Change] = []
        for change in (change for change in self.run.changes if change.state == "planned"):
            (self._staged if change.stage else self._own[change.host]).append(change)
        self._slurm_is_silent = False
        self._left_drained: set[str] = set()
        self._suspect: set[str] = set()
        """Those that an earlier run left drained after it had begun to change them."""
        self._only_waiting: set[str] = set()
        self._reason = f"{self.run.id} by {self.run.who}"

    def _note(self, host: str, status: Status, actual: str, why: str, fix: str = "") -> None:
        self.notes.append(Result(host, "rollout", status, "", actual, why, fix))

    def _slurm_view(self, hosts: Iterable[str]) -> dict[str, SlurmNode]:
        """For choices that can do without Slurm."""
        try:
            return {} if self._slurm_is_silent else self.drains.refresh(hosts)
        except SlurmTrouble:
            self._slurm_is_silent = True
            return {}

    def go(self, reachable: Sequence[str]) -> bool:
        """Set every change's state, and say whether any node was touched. Another apply's lock is a refusal."""
        ours = {host: node for host, node in self._slurm_view(reachable).items() if self.drains.is_ours(node)}
        self._left_drained = {host for host in ours if self.verifier or host in self._own}
        self._suspect = self._left_changed({host: ours[host] for host in self._left_drained})
        involved = {*self._own, *self._left_drained, *(change.host for change in self._staged)}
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
            with contextlib.suppress(SlurmTrouble):
                if self._only_waiting:
                    self.drains.resume(self._only_waiting - self._suspect)
            self.connector.each(self.hands.release, hosts)
            for change in self.run.changes if not self.run.refusals else ():
                change.state = "skipped" if change.state == "planned" else change.state
        return bool(hosts) and not self.run.refusals

    def _left_changed(self, states: dict[str, SlurmNode]) -> set[str]:
        return {host for host, node in states.items() if self.drains.is_ours(node) and _CHANGING in node.reason}

    def _hold(self, host: str) -> str | None:
        return self.hands.hold(host, self.run.facts_before[host].identity["time"])

    def _roll(self, hosts: list[str]) -> None:
        by_pace: dict[Pace, list[str]] = defaultdict(list)
        for host in sorted(hosts, key=lambda host: self.site.everyone[host].pace.order):
            by_pace[self.site.everyone[host].pace].append(host)
        for pace, members in by_pace.items():
            if not self.verifier:
                pace = replace(pace, serial=("100%",), verify=())
            try:
                if unfinished := [host for host in members if host in self._left_drained and not self._own[host]]:
                    self.say(f"Finishing {fold(unfinished)}, which an earlier apply left drained")
                    self.drains.resume(host for host in unfinished if host not in self._suspect)
                    self._change([host for host in unfinished if host in self._suspect], pace)
                self._play([host for host in members if self._own[host]], pace)
            except SlurmTrouble as error:
                why = f"nodes cannot be drained or resumed: {error}"
                raise _Stop(members[0], why, Status.UNKNOWN, "apply again once Slurm answers") from None
        run_to_undo = self.run.id if self.verifier else None
        self.notes += make_stages(self._staged, self.hands, self.connector, self.say, run_to_undo)

    def _disrupts(self, host: str) -> bool:
        return any(change.disruption != "live" for change in self._own[host]) and self.drains.may_have_jobs(host)

    def _within_cap(self, batch: list[str], pace: Pace) -> list[str]:
        if not any(map(self._disrupts, batch)):
            return batch
        states = self.drains.refresh(batch)
        self._suspect |= self._left_changed(states)  # Slurm may have been silent when the rollout began
        out = [node for node in self.drains.everyone if node.is_out]
        room = share_of(pace.max_drained, len(self.drains.everyone)) - len(out)
        # However many nodes others have taken out, one at a time can still be changed.
        room = max(room, int(not any(map(self.drains.is_ours, out))))
        costly = [host for host in batch if self._disrupts(host) and not (host in states and states[host].is_out)]
        postponed = set(costly[room:])
        if not (allowed := [host for host in batch if host not in postponed]):
            why = f"{fold(node.name for node in out)} are out of Slurm, and max_drained is {pace.max_drained}"
            raise _Stop(batch[0], why, fix="mend and resume those nodes, or raise max_drained")
        return allowed

    def _play(self, hosts: list[str], pace: Pace) -> None:
        states = self._slurm_view(hosts) if len(hosts) > 1 else {}
        # Idle nodes first: they make quick canaries, and can be tested.
        queue = sorted(hosts, key=lambda host: (host not in self._left_drained, host in states and states[host].busy))
        batches_done = 0
        while queue:
            batch = self._within_cap(queue[: pace.batch_size(batches_done, len(hosts))], pace)
            if len(batch) == 1 and (companion := self._companion(batch[0], queue, pace)):
                batch = self._within_cap([*batch, companion], pace)
            taken = set(batch)
            queue = [host for host in queue if host not in taken]
            is_canary = not batches_done and pace.has_canary(len(hosts))
            tolerated = 0 if is_canary else int(pace.max_fail_percentage * len(batch) / 100)
            failed = self._batch(batch, pace, tolerated if self.verifier else len(batch))
            if len(failed) > tolerated and self.verifier:
                what = "the canary" if is_canary else f"{len(failed)} of {len(batch)} in a batch"
                raise _Stop(failed[0], f"{what} failed ({fold(failed)}), so no further node was changed")
            batches_done += any(change.state == "done" for host in batch for change in self._own[host])

    def _partner(self, host: str) -> str | None:
        """An idle node of the same sort, one with nothing wrong if there is any."""
        assert self.verifier
        everyone, verifier = self.site.everyone, self.verifier
        states = self._slurm_view(everyone)
        has_gpus = "gpu" in everyone[host].role.specs
        alike = (name for name, target in everyone.items() if ("gpu" in target.role.specs) == has_gpus)
        idle = [name for name in alike if name != host and (name not in states or states[name].is_idle)]

        def drawbacks(name: str) -> tuple[bool, ...]:
            progress = {change.state for change in self._own[name]}
            unsound = "planned" in progress or ("done" not in progress and name in verifier.failing_before)
            return (
                name not in self.site.targets,
                name not in self.run.facts_before,
                unsound,
                everyone[name].role.names != everyone[host].role.names,
            )

        return min(idle, key=drawbacks, default=None)

    def _companion(self, host: str, queue: list[str], pace: Pace) -> str | None:
        """Where the fault being mended breaks the test, an unmended partner would fail a sound canary."""
        tests = between_nodes(pace.verify)
        if self.verifier and tests and (partner := self._partner(host)) in queue:
            assert partner
            if self.verifier.test(tests, [host, partner]).failed:
                self.say(f"{host} and {partner} fail their tests as they are, so they are changed together")
                return partner
        return None

    def _batch(self, batch: list[str], pace: Pace, tolerated: int) -> list[str]:
        """Change each node once it is free of jobs, if it has to be. Returns those that failed."""
        waiting = list(filter(self._disrupts, batch))
        timeout = pace.drain_timeout if self.drain_timeout is None else self.drain_timeout
        started, failed, announced = time.monotonic(), list[str](), False
        if waiting:
            self._only_waiting.update(waiting)
            self.drains.drain((host for host in waiting if host not in self._suspect), self._reason)
        while batch:
            if len(failed) > tolerated:
                self._give_up_on(batch, "the rollout stopped")
                break
            states = self.drains.refresh(waiting) if waiting else {}
            if strangers := [host for host in waiting if host not in states]:
                raise SlurmTrouble(f"Slurm runs on {fold(strangers)}, but has no node of that name")
            # One that somebody has resumed meanwhile may get a job at any moment.
            busy = {host for host in waiting if states[host].busy or not states[host].is_out}
            if ready := [host for host in batch if host not in busy]:
                batch = waiting = [host for host in batch if host in busy]
                self._only_waiting.difference_update(ready)
                failed += self._change(ready, pace)
            elif time.monotonic() - started > timeout:
                self._give_up_on(batch, f"its jobs ran on for over {timeout:g} s", ", or raise --drain-timeout")
                break
            else:
                if not announced:
                    self.say(f"Waiting up to {timeout:g} s for the jobs on {fold(batch)}")
                announced = True
                time.sleep(min(_LONGEST_POLL_SECONDS, 0.5 + (time.monotonic() - started) / 10))
        return failed

    def _give_up_on(self, hosts: list[str], why: str, advice: str = "") -> None:
        self.drains.resume(set(hosts) - self._suspect)
        self._only_waiting.difference_update(hosts)
        for host in hosts:
            for change in self._own[host]:
                change.state = "skipped"
            self._note(host, Status.WARN, "not changed", why, f"{self.run.command} again later{advice}")

    def _change(self, hosts: list[str], pace: Pace) -> list[str]:
        if changing := [host for host in hosts if self._own[host]]:
            self.say(f"Changing {fold(changing)}")
        if drained := dict.fromkeys(host for host in hosts if self._disrupts(host) or host in self._left_drained):
            self.drains.drain(drained, self._reason + _CHANGING)
        went_well = self.connector.each(
            lambda host: self.hands.make(host, self._own[host], pace.reboot_timeout), hosts, doing="Changing nodes"
        )
        moved = {host for host in hosts if any(change.state == "moved" for change in self._own[host])}
        failed = {
            host: "a change failed"
            for host, well in zip(hosts, went_well, strict=True)
            if not well and host not in moved
        }
        # What has not been judged does not go back to work.
        not_run, kept_out, unmended = "", {*failed, *(self._suspect & moved if self.verifier else self._suspect)}, []
        if self.verifier:
            changed = [host for host in hosts if host not in failed and host not in moved]
            failed |= self.verifier.broken(changed, strictly=self._suspect)
            unmended = [host for host in changed if host not in failed and self._is_unmended(host)]
            not_run = self._test([host for host in changed if host not in failed], pace, failed)
            kept_out |= set(failed)
            kept_out -= self._take_back(failed, pace)
            kept_out |= set(changed) - set(failed) if not_run else set()
        if drained:
            self.drains.resume(host for host in drained if host not in kept_out)
        for host in (host for host in drained if host in kept_out):
            self._note(
                host, Status.WARN, "left drained", "it is not known to be sound", "the next apply resumes it if it is"
            )
        if not_run:
            fix = "apply again when it can, or take it out of `verify`"
            if at_work := [host for host in changed if host not in failed and host not in drained]:
                fix += f"; no later apply tests {fold(at_work)}, which stays changed, so use `nodeproof live` for that"
            raise _Stop(hosts[0], not_run, Status.UNKNOWN, fix)
        return list(dict.fromkeys([*failed, *unmended]))

    def _is_unmended(self, host: str) -> bool:
        """A change that did not help would not help the rest of the fleet. It did no harm, so it stays."""
        assert self.verifier
        own = self._own[host]
        # Some take effect only with a reboot, which the play may not allow.
        rebooted = any(change.action["type"] == "reboot" for change in own)
        tried = (change for change in own if rebooted or change.disruption != "reboot")
        checks = {check for change in tried for check in (change.check, *change.other_checks)}
        if all(change.made for change in own) and (result := self.verifier.unmended(host, checks)):
            self._note(host, Status.FAIL, "not mended", f"{result.check} fails just as it did before its change")
            return True
        return False

    def _test(self, hosts: list[str], pace: Pace, failed: dict[str, str]) -> str:
        """Adds to `failed`, and returns why the tests could not run, if so."""
        if not self.verifier or not pace.verify or not hosts:
            return ""
        needs_partner = len(hosts) == 1 and bool(between_nodes(pace.verify))
        partners = list(filter(None, [self._partner(hosts[0])])) if needs_partner else []
        if needs_partner and not partners and any(name != hosts[0] for name in self._slurm_view(self.site.everyone)):
            return f"no idle node can partner {hosts[0]} in its tests"
        self.say(f"Verifying {fold(hosts)}" + (f" with {partners[0]}" if partners else ""))
        borrowed = list(self._slurm_view(partners)) if partners else []
        try:
            if borrowed:
                self.drains.drain(borrowed, f"{self.run.id} is testing {hosts[0]} with this node")
            outcome = self.verifier.test(pace.verify, hosts, partners)
        finally:
            if borrowed:
                self.drains.resume(borrowed)
        self.notes += outcome.results
        failed |= outcome.failed
        return outcome.not_run

    def _reboots(self, host: str) -> list[Change]:
        return [change for change in self._own[host] if change.action["type"] == "reboot" and change.state == "done"]

    def _undo(self, host: str, pace: Pace) -> str | None:
        again = [replace(reboot) for reboot in self._reboots(host)[:1]]
        if problem := self.hands.undo(host, self._own[host]):
            return problem
        return None if self.hands.make(host, again, pace.reboot_timeout) else again[0].error

    def _take_back(self, failed: dict[str, str], pace: Pace) -> set[str]:
        """Roll failed nodes back, side by side. Returns those that are as sound as before."""
        assert self.verifier
        hosts, sound = [], set()
        for host, why in failed.items():
            own = self._own[host]
            awaits_a_reboot = any(change.disruption == "reboot" for change in own) and not self._reboots(host)
            if not own or (awaits_a_reboot and all(change.made for change in own)):
                self._note(host, Status.FAIL, "not sound", why, "reboot it, and apply again" if own else "")
            else:
                self.say(f"Rolling back {host}: {why}")
                hosts.append(host)
        problems = dict(zip(hosts, self.connector.each(lambda host: self._undo(host, pace), hosts), strict=True))
        problems |= self.verifier.broken([host for host in hosts if not problems[host]], self._suspect)
        for host, problem in problems.items():
            why, made = failed[host], (change for change in self._own[host] if change.state in ("done", "unknown"))
            if problem:
                fix = f"see `nodeproof rollback {self.run.id}`"
                self._note(host, Status.FAIL, "not as it was", f"{why}; then, in rolling back: {problem}", fix)
            elif lasting := dict.fromkeys(change.check for change in made if change.action["type"] != "reboot"):
                fix = f"undo {', '.join(lasting)} by hand, if need be"
                self._note(host, Status.FAIL, "rolled back, but for what has no undo", why, fix)
                if not pace.verify:  # it has not passed its live tests with what is left
                    sound.add(host)
            else:
                self._note(host, Status.FAIL, "rolled back", why)
                sound.add(host)
        return sound
