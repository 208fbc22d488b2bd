"""InfiniBand and RoCE ports, from sysfs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from nodeproof import probe
from nodeproof.facts import Facts, NoEvidence
from nodeproof.formats.hostlist import fold
from nodeproof.resources.kind import Kind, Node, Rounds
from nodeproof.resources.schema import Line, Schema, one_of
from nodeproof.resources.verdict import Finding, Verdict, attempt, failed, passed, worst

_PORTS = "/sys/class/infiniband/*/ports/*"
_ATTRIBUTES = ("state", "phys_state", "link_layer", "rate")
_ADVICE_BY_PHYSICAL_STATE = {
    "polling": "check the cable and the switch port: nothing answers at the other end",
    "disabled": "enable the port (ibportstate, or `ip link set ... up` for RoCE) and check the cable",
    "linkup": "check that a subnet manager is running (sminfo)",
}


class DeviceSpec(Schema):
    port: Annotated[int, Field(ge=1)] | None = None
    """Left out, every port of the device is judged."""
    state: Annotated[str, one_of("active", "down", "any", up="active")] = "active"
    link_layer: Annotated[str, one_of("infiniband", "ethernet", ib="infiniband", roce="ethernet")] | None = None
    min_rate_gbps: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None


class RdmaSpec(Schema):
    devices: dict[Line, DeviceSpec] = {}


@dataclass(frozen=True)
class Port:
    device: str
    number: int
    attributes: dict[str, str]

    def __str__(self) -> str:
        return f"{self.device} port {self.number}"

    def word(self, name: str) -> str:
        """`4: ACTIVE` as `active`."""
        if name not in self.attributes:
            raise NoEvidence(f"{self} does not give its {name}")
        return self.attributes[name].rpartition(": ")[2].lower()

    @property
    def rate_gbps(self) -> float:
        if not (rate := re.match(r"([0-9]+(?:\.[0-9]+)?) gb/sec", self.word("rate"))):
            raise NoEvidence(f"{self} gives its rate as '{self.attributes['rate']}'")
        return float(rate[1])


def _ports(facts: Facts) -> list[Port]:
    ports: dict[tuple[str, int], dict[str, str]] = {}
    for name in _ATTRIBUTES:
        for path, value in facts.values(f"{_PORTS}/{name}").items():
            *_, device, _, number, _ = path.split("/")
            ports.setdefault((device, int(number)), {})[name] = value
    return [Port(device, number, attributes) for (device, number), attributes in ports.items()]


class Rdma(Kind[RdmaSpec]):
    key = "rdma"
    schema = RdmaSpec

    def collect(self, spec: RdmaSpec, node: Node) -> Rounds:
        yield (probe.values(f"{_PORTS}/{name}") for name in _ATTRIBUTES)

    def judge(self, spec: RdmaSpec, node: Node) -> Iterator[Finding]:
        for name, wanted in spec.devices.items():
            rate = f"at least {wanted.min_rate_gbps:g} Gb/s" if wanted.min_rate_gbps else None
            expected = ", ".join(filter(None, (wanted.state.replace("any", "present"), wanted.link_layer, rate)))
            yield Finding(f"rdma.{name}", expected, attempt(_judge_device, name, wanted, node.facts))


def _judge_device(name: str, spec: DeviceSpec, facts: Facts) -> Verdict:
    ports = _ports(facts)
    if own := [port for port in ports if port.device == name and spec.port in (None, port.number)]:
        return worst(*(attempt(_judge_port, port, spec) for port in own))
    missing = f"{name} port {spec.port}" if spec.port else name
    others = f"the node has {fold(port.device for port in ports)}" if ports else "the node has no RDMA device"
    return failed("absent", f"there is no {missing}; {others}", "check that the card is seated and its driver loaded")


def _judge_port(port: Port, spec: DeviceSpec) -> Verdict:
    state, layer = port.word("state"), port.word("link_layer")
    actual = ", ".join(filter(None, (state, layer, port.attributes.get("rate") if state == "active" else None)))
    verdicts = [passed(actual)]
    if spec.state not in ("any", state):
        physical = port.word("phys_state")
        advice = _ADVICE_BY_PHYSICAL_STATE.get(physical, "check the cable and the switch port")
        fix = advice if spec.state == "active" else "disable the port, or change the role"
        verdicts.append(failed(actual, f"{port} is {state} (physical state {physical})", fix))
    elif spec.min_rate_gbps and state == "active" and port.rate_gbps < spec.min_rate_gbps:
        fix = "reseat or replace the cable, and check the switch port's speed"
        verdicts.append(failed(actual, f"{port} runs at {port.attributes['rate']}", fix))
    if spec.link_layer not in (None, layer):
        fix = "set the port's protocol (mlxconfig LINK_TYPE_P1), then reboot"
        verdicts.append(failed(actual, f"{port} is {layer}", fix))
    return worst(*verdicts)
