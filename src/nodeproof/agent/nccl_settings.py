"""NCCL's settings and its choice of interface. The tcp backend uses these on the node, and checks at home."""

import ipaddress
import re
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


def list_entries(
    selection: str, most: int = _MAX_LISTED, version: Tuple[int, ...] = NEWEST
) -> Tuple[bool, bool, List[Tuple[str, int]]]:
    """Whether a list excludes, whether it is exact, and its names with their ports (-1 for any)."""
    exclude = selection.startswith("^")
    selection = selection[1:] if exclude else selection
    exact = selection.startswith("=")
    entries = []
    for entry in (selection[1:] if exact else selection).split(","):
        name, colon, rest = entry.partition(":")
        digits = re.match(r"\s*[-+]?[0-9]+", rest)
        any_port = not colon or (version >= (2, 30, 7) and not rest.partition(":")[0])
        if name:
            entries.append((name, -1 if any_port else int(digits.group()) if digits else 0))
    return exclude, exact, entries[:most]


def listed(
    selection: str, name: str, port: int = -1, most: int = _MAX_LISTED, version: Tuple[int, ...] = NEWEST
) -> bool:
    """Whether a list like `^=eth0,mlx5_1:1` selects a name. Without `=`, its entries are prefixes."""
    exclude, exact, entries = list_entries(selection, most, version)
    found = not entries or any(
        (name == entry if exact else name.startswith(entry)) and (port < 0 or entry_port in (port, -1))
        for entry, entry_port in entries
    )
    return found != exclude


def _in_subnet_of(comm_id: str, addresses: List[Address]) -> List[Address]:
    host = comm_id[1:].partition("]")[0] if comm_id.startswith("[") else comm_id.partition(":")[0]
    host, _, scope = host.partition("%")
    try:
        root = ipaddress.ip_address(host)
    except ValueError:
        raise ValueError("NCCL_COMM_ID={} does not start with an IP address".format(comm_id)) from None
    scoped = root.version == 6 and root.is_link_local
    return [
        item
        for item in addresses
        if root in ipaddress.ip_network((item.address, item.prefix), strict=False)
        and (not scoped or item.interface == scope)
    ]


def pick_interfaces(
    addresses: List[Address], settings: Mapping[str, str], version: Tuple[int, ...] = NEWEST
) -> List[Address]:
    """Those that NCCL's socket transport spreads data over, each with its first address."""
    recent = version >= (2, 28, 3)
    only_ipv6 = {"AF_INET": False, "AF_INET6": True}.get(settings.get("NCCL_SOCKET_FAMILY", ""))
    usable = [
        item
        for item in addresses
        if item.address != "::1" and only_ipv6 in (None, ":" in item.address) and (item.running or not recent)
    ]

    def matching(selection: str) -> List[Address]:
        first: Dict[str, Address] = {}
        for item in usable:
            if listed(selection, item.interface):
                first.setdefault(item.interface, item)
        return list(first.values())[:_MAX_LISTED]

    chosen, comm_id = settings.get("NCCL_SOCKET_IFNAME", ""), settings.get("NCCL_COMM_ID", "")
    if len(chosen) > 1:  # NCCL ignores a one-character value
        return matching(chosen)
    return (
        matching("ib")
        or (_in_subnet_of(comm_id, addresses)[:1] if comm_id else [])
        or matching("^docker,lo,virbr" if recent else "^docker,lo")
        or matching("docker")
        or matching("lo")
        or matching("virbr")
    )


def pick_interface(
    addresses: List[Address], settings: Mapping[str, str], version: Tuple[int, ...] = NEWEST
) -> Optional[Address]:
    """The address that NCCL's bootstrap listens on. `addresses` come in getifaddrs' order: IPv4, then IPv6."""
    if settings.get("NCCL_COMM_ID"):
        return next(iter(_in_subnet_of(settings["NCCL_COMM_ID"], addresses)), None)
    return next(iter(pick_interfaces(addresses, settings, version)), None)
