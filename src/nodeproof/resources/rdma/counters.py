"""Error counters, by their growth since the last run."""

from collections.abc import Mapping

from nodeproof import probe
from nodeproof.facts import NoEvidence
from nodeproof.formats.rdma_devices import Port
from nodeproof.resources.kind import Node
from nodeproof.resources.rdma.spec import ERROR_COUNTERS
from nodeproof.resources.verdict import Verdict, failed, passed, warned, worst
from nodeproof.results import Status

Readings = Mapping[str, Mapping[str, int]]


def counters_probe(matching: list[Port]) -> probe.Probe:
    """Of all the ports that match, so that a port going down does not lose the others their earlier readings."""
    return probe.script("rdma_sysfs", "counters", *dict.fromkeys(port.device.name for port in matching))


def _earlier(asked: probe.Probe, node: Node) -> Readings:
    facts = node.fleet.earlier(node.name, asked)
    try:
        return dict(facts.json(asked)) if facts else {}
    except NoEvidence:
        return {}


def _judge_counter(port: Port, name: str, now: int, before: int | None, most: int | None) -> Verdict:
    bits = ERROR_COUNTERS[name]
    # A lower reading means that the counter was reset, as by a reboot.
    growth = 0 if before is None else now - before if now >= before else now
    if growth > (most or 0):
        fix = "clean, reseat or replace the cable" if bits else "look for loss on the fabric (PFC, ECN, switch drops)"
        message = f"{name} of {port} grew by {growth} since the last run"
        return (warned if most is None else failed)(f"{name} +{growth}", message, fix)
    if bits and now == (1 << bits) - 1:
        message = f"{name} of {port} is at its maximum, {now}, so new errors do not show"
        fix = f"reset it with `perfquery -R -C {port.device.name} -P {port.number}`, and see whether it grows"
        return warned(f"{name} at its maximum", message, fix)
    return passed("first reading" if before is None else "within limits" if growth else "no growth")


def judge_counters(ports: list[Port], matching: list[Port], limits: Mapping[str, int], node: Node) -> Verdict:
    asked = counters_probe(matching)
    now, before = node.facts.json(asked), _earlier(asked, node)
    verdicts = [
        _judge_counter(port, name, value, before.get(port.label, {}).get(name), limits.get(name))
        for port in ports
        for name, value in now.get(port.label, {}).items()
        if name in ERROR_COUNTERS
    ]
    if not verdicts:
        return Verdict(Status.SKIP, message="the driver gives no error counters")
    grew = passed("within limits")
    return worst(*([grew] if grew in verdicts else []), *verdicts)
