"""This node's addresses as NCCL sees them, and the one that it would pick."""

import contextlib
import ctypes
import os
import socket
import sys
from typing import Any, Dict, List

from .nccl_settings import Address, pick_interface, read_conf

_RUNNING = 0x40
_LAYOUTS = {int(socket.AF_INET): (4, 4), int(socket.AF_INET6): (8, 16)}  # offset and size within the sockaddr


class _Entry(ctypes.Structure):
    _fields_ = [
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.c_void_p),
        ("mask", ctypes.c_void_p),
    ]


def addresses() -> List[Address]:
    """In the order of getifaddrs, which decides NCCL's choice."""
    libc: Any = ctypes.CDLL(None, use_errno=True)
    first = ctypes.c_void_p()
    if libc.getifaddrs(ctypes.byref(first)):
        raise OSError(ctypes.get_errno(), "getifaddrs failed")
    found, pointer = [], first.value
    while pointer:
        entry = _Entry.from_address(pointer)
        family = int.from_bytes(ctypes.string_at(entry.address, 2), sys.byteorder) if entry.address else 0
        if family in _LAYOUTS and entry.mask:
            offset, size = _LAYOUTS[family]
            address, mask = (ctypes.string_at(start + offset, size) for start in (entry.address, entry.mask))
            prefix = bin(int.from_bytes(mask, "big")).count("1")
            name = entry.name.decode(errors="replace")
            found.append(Address(name, socket.inet_ntop(family, address), prefix, bool(entry.flags & _RUNNING)))
        pointer = entry.next
    libc.freeifaddrs(first)
    return found


def effective_settings() -> Dict[str, str]:
    settings: Dict[str, str] = {}
    for path in ("/etc/nccl.conf", os.environ.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf")):
        with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace", newline="") as file:
            settings.update(read_conf(file.read()))
    return dict(settings, **os.environ)


def nccl_address() -> Address:
    settings = effective_settings()
    picked = pick_interface(addresses(), settings)
    if picked is None:
        named = "NCCL_COMM_ID" if settings.get("NCCL_COMM_ID") else "NCCL_SOCKET_IFNAME"
        raise RuntimeError("no interface with an address fits {}={}".format(named, settings.get(named, "")))
    return picked
