"""Stand-in RDMA cards, as sysfs and /dev show them."""

import ipaddress
from collections.abc import Mapping

from nodeproof.lab.node_files import Files, plain, symlink

# /sys/devices is the host's, so the cards' PCI hierarchy hangs off a bus of its own.
_BUS = "bus/stand-in/pci0000:00"
_GID_SLOTS = 8
_COUNTERS = ("symbol_error", "link_downed", "port_rcv_errors", "port_xmit_discards", "port_xmit_wait")
_LINK = {"link_width": "16", "link_speed": "16.0 GT/s PCIe"}


def _function(number: int) -> str:
    """Behind a root port and a switch's two ports."""
    return f"{_BUS}/0000:00:01.0/0000:01:00.0/0000:02:{number // 8:02x}.{number % 8}/0000:{number + 3:02x}:00.0"


def _roce_gids(number: int, interface: str, address: str | None) -> dict[str, str]:
    """As mlx5 fills the table: each address as RoCE v1 and then v2, link-local first."""
    addresses = [f"fe80::ac0:ebff:fe21:{number + 1:x}", *([f"::ffff:{address}"] if address else [])]
    table = {f"gids/{index}": ":".join(["0000"] * 8) for index in range(_GID_SLOTS)}
    for index in range(2 * len(addresses)):
        table[f"gids/{index}"] = ipaddress.IPv6Address(addresses[index // 2]).packed.hex(":", 2)
        table[f"gid_attrs/types/{index}"] = ("IB/RoCE v1", "RoCE v2")[index % 2]
        table[f"gid_attrs/ndevs/{index}"] = interface
    return table


def card(
    number: int,
    interface: str,
    roce: bool = False,
    address: str | None = None,
    function_of: int | None = None,
    port: Mapping[str, str] = {},
) -> Files:
    """mlx5_NUMBER. `port` replaces files of its one port."""
    device_files = {
        "state": "4: ACTIVE",
        "phys_state": "5: LinkUp",
        "rate": "200 Gb/sec (4X HDR)",
        "link_layer": "Ethernet" if roce else "InfiniBand",
        "sm_lid": "0x0" if roce else "0x1",
        **{f"counters/{name}": "0" for name in _COUNTERS},
        **(_roce_gids(number, interface, address) if roce else {}),
        **port,
    }
    device, function = f"class/infiniband/mlx5_{number}", _function(number)
    texts = {
        f"{device}/fw_ver": "20.39.1002",
        f"{device}/node_type": "1: CA",
        **{f"{device}/ports/1/{name}": value for name, value in device_files.items()},
        f"class/infiniband_verbs/uverbs{number}/ibdev": f"mlx5_{number}",
        f"{function}/net/{interface}/dev_port": "0",
        **{f"{function}/{which}_{name}": value for name, value in _LINK.items() for which in ("current", "max")},
    }
    files = plain({f"/lab/sys/{path}": f"{text}\n" for path, text in texts.items()})
    files[f"/lab/sys/{device}/device"] = symlink(f"../../../{function}")
    files[f"/lab/dev/infiniband/uverbs{number}"] = ("", 0o666)
    if function_of is not None:
        files[f"/lab/sys/{function}/physfn"] = symlink(f"../../../../../../../{_function(function_of)}")
    return files


def files() -> Files:
    return card(0, "ib0")
