"""A node's RDMA ports, and which of them a role means."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from nodeproof import probe
from nodeproof.facts import Facts
from nodeproof.facts.cache import by_answers
from nodeproof.formats import rdma_devices
from nodeproof.formats.hostlist import expand, fold
from nodeproof.formats.rdma_devices import Port
from nodeproof.resources.kind import Node
from nodeproof.resources.rdma.spec import DeviceSpec, RdmaSpec
from nodeproof.resources.verdict import Verdict, attempt, passed, worst
from nodeproof.results import Status

DEVICES = probe.script("rdma_sysfs", "devices")


@by_answers
def ports_of(facts: Facts) -> list[Port]:
    return rdma_devices.ports(facts.json(DEVICES))


def names(ports: Iterable[Port]) -> str:
    return fold(tuple(port.device.name for port in ports))


@dataclass(frozen=True)
class Selection:
    matching: list[Port]
    meant: list[Port]
    """Without those that a `count` leaves unused."""
    missing: list[str]


def select(pattern: str, spec: DeviceSpec, ports: Sequence[Port]) -> Selection:
    def matches(port: Port, name: str) -> bool:
        right_function = spec.functions in ("any", "virtual" if port.device.virtual else "physical")
        named = port.device.name == name or (right_function and fnmatchcase(port.device.name, name))
        return named and spec.port in (None, port.number)

    wanted = expand(pattern)
    matching = [port for port in ports if any(matches(port, name) for name in wanted)]
    if spec.count is None:
        missing = [name for name in wanted if not any(matches(port, name) for port in matching)]
        return Selection(matching, matching, missing)
    meant = [port for port in matching if spec.link_layer in (None, port.layer)]
    if len(meant) > spec.count:
        meant = [port for port in meant if spec.state in ("any", port.state)]
    return Selection(matching, meant, [])


def declared(node: Node, ports: Sequence[Port]) -> dict[Port, DeviceSpec]:
    """The ports that the role wants active."""
    devices = node.role.spec("rdma", RdmaSpec).devices
    return {
        port: spec
        for pattern, spec in devices.items()
        if spec.state == "active"
        for port in select(pattern, spec, ports).meant
    }


def over(ports: Iterable[Port], judge: Callable[[Port], Verdict]) -> Verdict:
    """One verdict for several ports."""
    verdicts = [attempt(judge, port) for port in ports]
    verdict = worst(*verdicts)
    if verdict.status is Status.PASS:
        return passed(
            "; ".join(dict.fromkeys(verdict.actual for verdict in verdicts if verdict.actual)), verdict.message
        )
    return verdict
