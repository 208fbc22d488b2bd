"""What the kernel that boots next must have: for checks, and for the guard that apply runs before a reboot."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nodeproof.agent.reboot_guard import DRIVER
from nodeproof.facts import USE_SUDO
from nodeproof.resources.kind import Node
from nodeproof.resources.verdict import Verdict, failed
from nodeproof.results import Status

_DRIVER_PACKAGES = ("nvidia-", "cuda-drivers", "kmod-nvidia", "linux-modules-nvidia")
_BASES = {
    "default": "the boot loader's default is {}",
    "newest": "the newest installed kernel is {}",
    "outside": "the kernel, {}, comes from outside this node's disk",
    "unsure": "the installed kernels are {}",
}


def basis_of(kernel: Mapping[str, Any]) -> str:
    """Say how the agent's `next_kernel` came to its answer."""
    return _BASES[kernel["basis"]].format(", ".join(kernel["releases"]))


def against(
    node: Node, kernel: Mapping[str, Any], blocked: Sequence[str], explain: Callable[[str], tuple[str, str]]
) -> Verdict:
    """Judge a node on which some of the kernels that may boot next are blocked. `explain` gives cause and fix."""
    if not blocked or len(blocked) < len(kernel["releases"]):
        causes = [explain(release)[0] for release in blocked]
        message = "; ".join([f"nothing says which kernel boots next: {kernel['trouble']}", *causes])
        return Verdict(Status.UNKNOWN, message=message, fix="" if node.facts.is_root else USE_SUDO)
    cause, fix = explain(blocked[-1])
    return failed("gone after the next boot", f"{cause}; {basis_of(kernel)}", fix)


def _gives_up_the_driver(specs: Mapping[str, Any]) -> bool:
    if DRIVER in specs.get("modules", {}):
        return bool(specs["modules"][DRIVER].state == "absent")
    if "gpu" in specs:
        return bool(specs["gpu"].count == 0)
    states = {spec.state for name, spec in specs.get("packages", {}).items() if name.startswith(_DRIVER_PACKAGES)}
    return states == {"absent"}


def modules_to_keep(node: Node) -> list[str]:
    """The modules that a reboot must not lose, whatever --only says.

    A role that is silent about GPUs does not give up their driver: the guard looks whether the node has one.
    """
    specs = node.role.specs
    names = {name for name, spec in specs.get("modules", {}).items() if spec.state == "loaded"}
    if not _gives_up_the_driver(specs):
        names.add(DRIVER)
    return sorted(names)
