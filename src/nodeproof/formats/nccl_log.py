"""What NCCL's own log says of a run. The network is named only at NCCL_DEBUG=INFO."""

import re
from dataclasses import dataclass

_LINE = re.compile(r"(?:([\w.-]+):\d+:\d+ \[\d+\] (?:\S+:\d+ )?)?NCCL (INFO|WARN) (.*)")
_WHY_NOT_RDMA = re.compile(
    r"NET/IB ?: (No |Unable)|Failed to open libibverbs|NCCL_IB_DISABLE set by environment to [1-9]"
    r"|NCCL_NET set by environment to (?i:socket)"
)


@dataclass(frozen=True)
class Network:
    name: str
    """IB (RoCE too), Socket, or a plugin's."""
    why: str = ""
    """The first line that tells why it is not RDMA."""

    @property
    def is_sockets(self) -> bool:
        return self.name == "Socket"


def _lines(log: str) -> list[tuple[str, str, str]]:
    found = (_LINE.search(line) for line in log.splitlines() if "NCCL " in line)
    return [(match[1] or "", match[2], match[3].strip()) for match in found if match]


def networks(log: str) -> dict[str, Network]:
    """By host, as NCCL names it. A host with any rank on sockets is on sockets."""
    names: dict[str, str] = {}
    reasons: dict[str, str] = {}
    for host, _, text in _lines(log):
        if text.startswith("Using network ") and names.get(host) != "Socket":
            names[host] = text.removeprefix("Using network ")
        elif _WHY_NOT_RDMA.match(text):
            reasons.setdefault(host, text.rstrip("."))
    return {host: Network(name, reasons.get(host, "")) for host, name in names.items()}


def warnings(log: str) -> list[str]:
    return [text for _, level, text in _lines(log) if level == "WARN"]
