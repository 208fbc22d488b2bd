"""Rolling back the nodes on which an apply has failed, and saying how each is left."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from nodeproof.apply.node_executor import NodeExecutor
from nodeproof.apply.states import RolloutNode
from nodeproof.apply.verification import Verifier
from nodeproof.results import Change, Result, Status
from nodeproof.site.playbook import RolloutPolicy
from nodeproof.transport.connector import Connector


def _reboots(changes: Sequence[Change]) -> list[Change]:
    return [change for change in changes if change.action["type"] == "reboot" and change.state == "done"]


@dataclass
class TakeBack:
    run_id: str
    nodes: Mapping[str, RolloutNode]
    executor: NodeExecutor
    connector: Connector
    verifier: Verifier
    say: Callable[[str], None]
    notes: list[Result]

    def _note(self, host: str, actual: str, why: str, fix: str = "") -> None:
        self.notes.append(Result(host, "rollout", Status.FAIL, "", actual, why, fix))

    def _undo(self, host: str, policy: RolloutPolicy) -> str | None:
        again = [replace(reboot) for reboot in _reboots(self.nodes[host].changes)[:1]]
        if problem := self.executor.undo(host, self.nodes[host].changes):
            return problem
        return None if self.executor.make(host, again, policy.reboot_timeout) else again[0].error

    def of(self, failed: Mapping[str, str], policy: RolloutPolicy, strictly: Collection[str]) -> set[str]:
        """Roll nodes back, side by side. `failed` says why, by host. Returns those that are as healthy as before."""
        hosts, healthy = [], set()
        for host, why in failed.items():
            changes = self.nodes[host].changes
            awaits_a_reboot = any(change.disruption == "reboot" for change in changes) and not _reboots(changes)
            if not changes or (awaits_a_reboot and all(change.made and not change.error for change in changes)):
                self._note(host, "not healthy", why, "reboot it, and apply again" if changes else "")
            else:
                self.say(f"Rolling back {host}: {why}")
                hosts.append(host)
        problems = dict(zip(hosts, self.connector.each(lambda host: self._undo(host, policy), hosts), strict=True))
        problems |= self.verifier.broken([host for host in hosts if not problems[host]], strictly)
        for host, problem in problems.items():
            why = failed[host]
            made = (change for change in self.nodes[host].changes if change.state in ("done", "unknown"))
            if host in self.executor.locked_out:
                fix = f"get in by its console, and undo what /var/lib/nodeproof/journal/{self.run_id} lists"
                self._note(host, "locked out", problem or why, fix)
            elif problem:
                fix = f"see `nodeproof rollback {self.run_id}`"
                self._note(host, "not as it was", f"{why}; then, in rolling back: {problem}", fix)
            elif cut_short := [change.check for change in self.nodes[host].changes if change.may_be_half_made]:
                fix = f"see what {cut_short[0]} has left behind"
                self._note(host, "rolled back, except what has no undo", why, fix)
            elif lasting := dict.fromkeys(change.check for change in made if change.action["type"] != "reboot"):
                fix = f"undo {', '.join(lasting)} by hand, if need be"
                self._note(host, "rolled back, except what has no undo", why, fix)
                if not policy.verify:  # it has not passed its live tests with what is left
                    healthy.add(host)
            else:
                self._note(host, "rolled back", why)
                healthy.add(host)
        return healthy
