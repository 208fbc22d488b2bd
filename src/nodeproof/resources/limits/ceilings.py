"""What the kernel will not let a limit rise above. Where pam_limits is refused, it can shut everybody out."""

from typing import NamedTuple

from nodeproof import probe
from nodeproof.formats import FormatError, limits_conf
from nodeproof.formats.limits_conf import UNLIMITED, show
from nodeproof.resources.kind import Node, Role, Rounds, matches_any
from nodeproof.resources.remedy import Command, Phase, Remedy

_NR_OPEN = "/proc/sys/fs/nr_open"
_NR_OPEN_CHECK = "sysctl.fs.nr_open"
_USUAL_NR_OPEN = 1 << 20
_RAISE_A_HARD_LIMIT = probe.run("prlimit", "--core=0:0", "prlimit", "--core=0:1", "true")


class Ceiling(NamedTuple):
    value: float = UNLIMITED
    cause: str = ""
    fix: str = ""


def rounds(node: Node) -> Rounds:
    yield [probe.value(_NR_OPEN), _RAISE_A_HARD_LIMIT]
    if not may_raise(node):
        yield [probe.processes("sshd")]
        yield from node.facts.needs(lambda: of_daemon("sshd", "core", node))


def may_raise(node: Node) -> bool:
    """In a container, root often lacks CAP_SYS_RESOURCE. Only root's refusal shows that."""
    trial = node.facts.answers.get(_RAISE_A_HARD_LIMIT, {})
    return not (node.facts.is_root and trial.get("status"))


def oldest_pid(daemon: str) -> str:
    """Shell code that finds a daemon as it runs. Debian's slurmd is called slurmd-wlm once it has reconfigured."""
    return f'"$(pgrep --oldest --exact --ns $$ --nslist pid "{daemon}(-wlm)?")"'


def of_daemon(name: str, item: str, node: Node) -> dict[str, float] | None:
    """Its soft and hard limit, if it runs."""
    if not (pids := node.facts.pids(name)):
        return None
    text = node.facts.value(f"/proc/{pids[0]}/limits")
    if not text:  # it has just handed over to a new process, as slurmd does at a reconfigure
        text = node.facts.stdout(probe.run("sh", "-c", f"cat /proc/{oldest_pid(name)}/limits"))
    return limits_conf.of_process(text, item)


def declared_nr_open(role: Role) -> int | None:
    written = role.specs.get("sysctl", {}).get("fs.nr_open", "")
    return int(written) if written.isdecimal() else None


def running_nr_open(node: Node) -> int:
    if not (text := node.facts.value(_NR_OPEN) or "").isdecimal():
        raise FormatError(f"{_NR_OPEN} holds '{text}'")
    return int(text)


def _lasting_nr_open(node: Node) -> int:
    """What holds after apply and after the next boot. A high value that the role does not keep may not last."""
    declared, running = declared_nr_open(node.role), running_nr_open(node)
    if declared is None:
        return min(running, _USUAL_NR_OPEN)
    applied = node.fleet.wants(_NR_OPEN_CHECK) and not matches_any(_NR_OPEN_CHECK, node.role.check_only)
    return declared if applied else min(declared, running)


def ceiling(item: str, daemon: str, node: Node, after_apply: bool = False) -> Ceiling:
    """For a daemon and its children."""
    found = [Ceiling()]
    if item == "nofile":
        most = _lasting_nr_open(node) if after_apply else running_nr_open(node)
        found.append(Ceiling(most, f"fs.nr_open is sure to allow only {most}", "raise sysctl fs.nr_open in the role"))
    if not may_raise(node) and (limits := of_daemon(daemon, item, node)):
        cause = f"root may not raise {daemon}'s hard limit of {show(limits['hard'])} on this node"
        fix = f"start {daemon} with a higher limit; in a container, raise the container's own"
        found.append(Ceiling(limits["hard"], cause, fix))
    return min(found, key=lambda candidate: candidate.value)


def make_room(item: str, limit: float, node: Node) -> Remedy:
    """The role's fs.nr_open, ahead of the files that need it: sysctls are otherwise set after files are written."""
    if item != "nofile" or limit <= (running := running_nr_open(node)):
        return Remedy()
    argv, undo = (("sysctl", "-w", f"fs.nr_open={value}") for value in (_lasting_nr_open(node), running))
    return Remedy((Command(argv, phase=Phase.MODULES, undo=undo),))
