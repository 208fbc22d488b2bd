"""A program for a node's Python: the interface on which a real libnccl opens its bootstrap listener."""

import re

from support import needs

VERSIONS = ("2.18.1", "2.32.3")
PROGRAM = """\
import ctypes, os, sys
os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="ALL")
status = ctypes.CDLL(sys.argv[1]).ncclGetUniqueId(ctypes.create_string_buffer(128))
ctypes.CDLL(None).fflush(None)
print("status", status, flush=True)
os._exit(0)
"""


def library(version):
    return needs.tool(f"nvidia-nccl-cu12-{version}/nvidia/nccl/lib/libnccl.so.2")


def picked(log):
    """The interface and its address, or None if NCCL says that it has none."""
    if found := re.search(r"Bootstrap ?: Using (\S+?(?::alias)?):([0-9a-f.:]+)(?:%\S+)?<", log):
        return found[1], found[2]
    assert re.search(r"no socket interface found|No usable listening interface|Invalid NCCL_COMM_ID", log), log
    return None
