"""What NCCL will pick, as pure functions of its version, its settings and the node's hardware."""

import ipaddress
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nodeproof.agent.nccl_settings import Address, listed, pick_interface, pick_interfaces
from nodeproof.formats.intervals import Network
from nodeproof.formats.rdma_devices import Gid, Port

Version = tuple[int, ...]
AUTOMATIC_GID_FROM = (2, 21, 5)
_EMPTY = ipaddress.IPv6Address("::")


def number(settings: Mapping[str, str], name: str, default: int) -> int:
    """As strtoll reads it in base 0: `010` is 8, and a word is 0."""
    if not (text := settings.get(name)):
        return default
    if not (match := re.match(r"\s*([-+]?)(?:0[xX]([0-9a-fA-F]+)|(0[0-7]*)|([0-9]+))", text)):
        return 0
    value = int(match[2], 16) if match[2] else int(match[3], 8) if match[3] else int(match[4])
    return -value if match[1] == "-" else value


def most_ports(version: Version) -> int:
    return 32 if version >= (2, 18, 5) else 16


def verbs_turned_off_by(settings: Mapping[str, str]) -> str | None:
    if number(settings, "NCCL_IB_DISABLE", 0):
        return "NCCL_IB_DISABLE"
    return "NCCL_NET" if settings.get("NCCL_NET", "").lower() not in ("", "ib", "ibext") else None


def eligible(port: Port) -> bool:
    return port.state == "active" and port.layer in ("infiniband", "ethernet")


def pick_ports(ports: Sequence[Port], settings: Mapping[str, str], version: Version) -> list[Port]:
    """Of the ports that the job can open. NCCL keeps `most_ports` of these, in an order that sysfs does not show."""
    if not ports or verbs_turned_off_by(settings):
        return []
    selection, most = settings.get("NCCL_IB_HCA", ""), most_ports(version)
    return [
        port for port in ports if listed(selection, port.device.name, port.number, most, version) and eligible(port)
    ]


def _address_range(settings: Mapping[str, str], family: int) -> Network | None:
    text = settings.get("NCCL_IB_ADDR_RANGE", "")
    try:
        network = ipaddress.ip_network(text, strict=False)
    except ValueError:
        return None
    return network if "/" in text and network.version == family else None


def pick_gid_index(table: Sequence[Gid], settings: Mapping[str, str], version: Version) -> int:
    """For a RoCE port. The slot may be empty: NCCL does not look."""
    automatic = version >= AUTOMATIC_GID_FROM
    index = number(settings, "NCCL_IB_GID_INDEX", -1 if automatic else 0)
    if index >= 0 or not automatic:
        return index
    family = 6 if settings.get("NCCL_IB_ADDR_FAMILY") == "AF_INET6" else 4
    within, roce = _address_range(settings, family), number(settings, "NCCL_IB_ROCE_VERSION_NUM", 2)
    used = {gid.index: gid for gid in table}
    # An empty slot reads as `::`, so NCCL takes it for one of the IPv6 family.
    best, *rest = (used.get(slot) or Gid(slot, _EMPTY, None) for slot in range(max(used, default=0) + 2))
    for gid in rest:
        if gid.address.version != family or (within and gid.address not in within):
            continue
        improvable = best.link_local or best.roce_version != roce
        if best.address.version != family or (improvable and not gid.link_local and gid.roce_version == roce):
            best = gid
    return best.index


@dataclass(frozen=True)
class Prediction:
    """Each part reads only the settings that bear on it, so one that cannot be known leaves the others standing."""

    version: Version
    settings: Mapping[str, str]
    addresses: Sequence[Address] = ()
    ports: Sequence[Port] = ()

    @property
    def bootstrap(self) -> Address | None:
        """Raises ValueError if NCCL_COMM_ID names a host, whose address only the node's resolver knows."""
        if self.settings.get("NCCL_COMM_ID") == "":  # to NCCL that is a bad address, not an unset one
            return None
        return pick_interface(list(self.addresses), self.settings, self.version)

    @property
    def sockets(self) -> list[Address]:
        return pick_interfaces(list(self.addresses), self.settings, self.version)

    @property
    def hcas(self) -> list[Port]:
        return pick_ports(self.ports, self.settings, self.version)

    def gid(self, port: Port) -> tuple[int, Gid | None]:
        index = pick_gid_index(port.gids, self.settings, self.version)
        return index, next((gid for gid in port.gids if gid.index == index), None)
