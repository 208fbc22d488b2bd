"""NCCL's settings and its choice of interface. The tcp backend uses these on the node, and checks at home."""

import ipaddress
from typing import Dict, Iterator, List, Mapping, NamedTuple, Optional, Tuple

Address = NamedTuple("Address", [("interface", str), ("address", str), ("prefix", int), ("running", bool)])
NEWEST = (99,)
_MAX_LISTED = 16


def conf_entries(text: str) -> Iterator[Tuple[int, str, str]]:
    """Line number, name and value, split as NCCL does: at the first `=`, with no trimming or unquoting."""
    for number, line in enumerate(text.split("\n"), 1):
        name, equals, value = line.partition("=")
        if equals and not line.startswith("#"):
            yield number, name, value


def read_conf(text: str) -> Dict[str, str]:
    """The first line for a name wins."""
    return {name: value for _, name, value in reversed(list(conf_entries(text)))}


def listed(selection: str, name: str, port: int = -1, most: int = _MAX_LISTED) -> bool:
    """Whether a list like `^=eth0,mlx5_1:1` selects a name. Without `=`, its entries are prefixes."""
    exclude = selection.startswith("^")
    selection = selection[1:] if exclude else selection
    exact = selection.startswith("=")
    entries = [entry.split(":") for entry in (selection[1:] if exact else selection).split(",")]
    entries = [entry for entry in entries if entry[0]][:most]
    found = not entries or any(
        (name == entry[0] if exact else name.startswith(entry[0]))
        and (port < 0 or len(entry) == 1 or entry[1] in (str(port), "-1"))
        for entry in entries
    )
    return found != exclude


def _in_subnet_of(comm_id: str, addresses: List[Address]) -> List[Address]:
    try:
        root = ipaddress.ip_address(comm_id.rpartition(":")[0].strip("[]").partition("%")[0])
    except ValueError:
        raise ValueError("NCCL_COMM_ID={} does not start with an IP address".format(comm_id)) from None
    return [item for item in addresses if root in ipaddress.ip_network((item.address, item.prefix), strict=False)]


def pick_interface(
    addresses: List[Address], settings: Mapping[str, str], version: Tuple[int, ...] = NEWEST
) -> Optional[Address]:
    """The address that NCCL's bootstrap listens on. `addresses` come in getifaddrs' order: IPv4, then IPv6."""
    if settings.get("NCCL_COMM_ID"):
        return next(iter(_in_subnet_of(settings["NCCL_COMM_ID"], addresses)), None)
    recent = version >= (2, 28, 3)
    only_ipv6 = {"AF_INET": False, "AF_INET6": True}.get(settings.get("NCCL_SOCKET_FAMILY", ""))
    usable = [
        item
        for item in addresses
        if item.address != "::1" and only_ipv6 in (None, ":" in item.address) and (item.running or not recent)
    ]
    chosen = settings.get("NCCL_SOCKET_IFNAME", "")
    automatic = ["ib", "^docker,lo,virbr" if recent else "^docker,lo", "docker", "lo", "virbr"]
    selections = [chosen] if len(chosen) > 1 else automatic  # NCCL ignores a one-character value
    return next((item for selection in selections for item in usable if listed(selection, item.interface)), None)
