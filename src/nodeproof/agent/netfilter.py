"""Lists the kernel's nftables tables, for nodes that have no `nft` to ask. Prints a JSON list of "family name"."""

import errno
import json
import os
import socket
import struct
from typing import List

_NETLINK_NETFILTER, _GET_TABLES, _DUMP_REQUEST, _ERROR, _DONE = 12, 10 << 8 | 1, 0x301, 2, 3
_FAMILIES = {1: "inet", 2: "ip", 3: "arp", 5: "netdev", 7: "bridge", 10: "ip6"}


def _tables() -> List[str]:
    tables: List[str] = []
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER) as link:
        link.send(struct.pack("=IHHII4x", 20, _GET_TABLES, _DUMP_REQUEST, 1, 0))
        while True:
            data = link.recv(1 << 16)
            while data:
                length, kind = struct.unpack_from("=IH", data)
                if kind == _DONE:
                    return tables
                if kind == _ERROR:
                    code = -struct.unpack_from("=i", data, 16)[0]
                    raise OSError(code, os.strerror(code))
                name = data[24:].partition(b"\0")[0]  # the first attribute
                tables.append("{} {}".format(_FAMILIES.get(data[16]), name.decode(errors="replace")))
                data = data[(length + 3) & ~3 :]


def main() -> None:
    try:
        print(json.dumps(_tables()))
    except OSError as error:
        if error.errno not in (errno.EPROTONOSUPPORT, errno.EINVAL, errno.EOPNOTSUPP):
            raise
        print("[]")  # a kernel without nftables
