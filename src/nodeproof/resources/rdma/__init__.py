"""InfiniBand and RoCE devices."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from nodeproof import probe
from nodeproof.facts import NoEvidence
from nodeproof.facts.readings import BOOT_ID
from nodeproof.formats import FormatError
from nodeproof.formats.rdma_devices import Port
from nodeproof.formats.wording import counted
from nodeproof.probe import Probe
from nodeproof.resources import modules
from nodeproof.resources.descriptions import described_in
from nodeproof.resources.kind import Kind, Node, Rounds
from nodeproof.resources.rdma import access, counters, gpu_direct, links, pcie, ports
from nodeproof.resources.rdma.spec import DeviceSpec, RdmaSpec
from nodeproof.resources.rdma.view import DEVICES, Selection, over, ports_of, select
from nodeproof.resources.verdict import Finding, Verdict, attempt, no_evidence


def _in_use(selection: Selection, wanted: DeviceSpec) -> list[Port]:
    return [port for port in selection.meant if wanted.state != "down" and port.state != "down"]


def _speaking(layer: str, among: list[Port]) -> list[Port]:
    return [port for port in among if port.layer == layer and not port.device.iwarp]


def _further_probes(selection: Selection, wanted: DeviceSpec, spec: RdmaSpec) -> Iterator[Probe]:
    if in_use := _in_use(selection, wanted):
        yield counters.counters_probe(selection.matching)
        yield probe.value(BOOT_ID)
        if spec.acs:
            yield pcie.acs_probe(in_use)
        if spec.ask_subnet_manager:
            yield from map(ports.sminfo, _speaking("infiniband", in_use))
    if wanted.mtu or any(wanted.state not in ("any", port.state) for port in selection.meant):
        yield from links.PROBES


def _aspects(
    selection: Selection, wanted: DeviceSpec, spec: RdmaSpec, node: Node
) -> Iterator[tuple[str, str, Verdict]]:
    """The end of each check's id, what it expects, and its verdict."""
    meant, in_use = selection.meant, _in_use(selection, wanted)
    if meant and wanted.firmware:
        yield "firmware", str(wanted.firmware), over(meant, partial(ports.judge_firmware, spec=wanted))
    if meant and wanted.virtual_functions is not None:
        verdict = over(meant, partial(ports.judge_virtual_functions, spec=wanted))
        yield "virtual_functions", str(wanted.virtual_functions), verdict
    if meant and wanted.mtu:
        verdict = over(meant, partial(links.judge_mtu, mtu=wanted.mtu, must_be_up=wanted.state == "active", node=node))
        yield "mtu", str(wanted.mtu), verdict
    if not in_use:
        return
    if roce := _speaking("ethernet", in_use):
        expected = f"a RoCE v{wanted.roce_version} GID" if wanted.roce_version else "a GID"
        yield "gids", f"{expected} with an IP address", over(roce, partial(ports.judge_gids, spec=wanted))
        if wanted.traffic_class is not None:
            verdict = over(roce, partial(ports.judge_traffic_class, spec=wanted, node=node))
            yield "traffic_class", str(wanted.traffic_class), verdict
    if infiniband := _speaking("infiniband", in_use):
        verdict = over(infiniband, partial(ports.judge_subnet_manager, ask=spec.ask_subnet_manager, node=node))
        yield "subnet_manager", "a subnet manager", verdict
    yield "access", f"open to {spec.group or 'everyone'}", attempt(access.judge_access, in_use, node)
    if on_bus := [port for port in in_use if wanted.min_pcie_width or port.device.link.width]:
        expected = f"at least x{wanted.min_pcie_width}" if wanted.min_pcie_width else "what card and slot can do"
        yield "pcie", expected, over(on_bus, partial(pcie.judge_link, least=wanted.min_pcie_width))
    if spec.acs:
        yield "acs", spec.acs, attempt(pcie.judge_acs, in_use, node.facts)
    verdict = attempt(counters.judge_counters, in_use, selection.matching, spec, node)
    yield "counters", "no new errors", verdict


def _expected(wanted: DeviceSpec) -> str:
    count = None if wanted.count is None else counted(wanted.count, "port")
    rate = f"at least {wanted.min_rate_gbps:g} Gb/s" if wanted.min_rate_gbps else None
    return ", ".join(filter(None, (count, wanted.state.replace("any", "present"), wanted.link_layer, rate)))


def _device_findings(pattern: str, every: list[Port], spec: RdmaSpec, node: Node) -> list[Finding]:
    wanted, check = spec.devices[pattern], f"rdma.{pattern}"
    selection = select(pattern, wanted, every)
    aspects = _aspects(selection, wanted, spec, node)
    return [
        Finding(check, _expected(wanted), ports.judge_presence(selection, wanted, every, node)),
        *(Finding(f"{check}.{name}", expected, verdict) for name, expected, verdict in aspects),
    ]


class Rdma(Kind[RdmaSpec]):
    """InfiniBand and RoCE devices."""

    key = "rdma"
    check_descriptions = described_in(__file__, "checks.yml")
    schema = RdmaSpec

    def collect(self, spec: RdmaSpec, node: Node) -> Rounds:
        yield [
            *([DEVICES, access.access_probe(node)] if spec.devices else []),
            *(modules.probes(spec.modules) if spec.modules else []),
            *(gpu_direct.probes(node) if spec.gpu_direct else []),
        ]
        further: list[Probe] = []
        for pattern, wanted in spec.devices.items():
            with suppress(NoEvidence, FormatError):  # judging meets it again, and reports it
                further += _further_probes(select(pattern, wanted, ports_of(node.facts)), wanted, spec)
        yield further

    def judge(self, spec: RdmaSpec, node: Node) -> Iterator[Finding]:
        for name in spec.modules:
            yield Finding(f"rdma.modules.{name}", "loaded", attempt(modules.judge_loaded, name, node))
        if spec.gpu_direct:
            expected = spec.gpu_direct.replace("any", "dma-buf or peermem")
            yield Finding("rdma.gpu_direct", expected, attempt(gpu_direct.judge, spec.gpu_direct, node))
        every: list[Port] = []
        for pattern, wanted in spec.devices.items():
            try:
                every = every or ports_of(node.facts)
                yield from _device_findings(pattern, every, spec, node)
            except (NoEvidence, FormatError) as error:
                yield Finding(f"rdma.{pattern}", _expected(wanted), no_evidence(error))
