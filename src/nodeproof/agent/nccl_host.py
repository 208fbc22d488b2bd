"""What NCCL would find on this node, for the user that this runs as."""

import json
import os
import pwd
import sys
from typing import Any, Dict, Optional

from .addresses import addresses
from .nccl_settings import conf_entries

_MAX_CONF = 1 << 20


def user_conf(path: Optional[str] = None) -> Dict[str, Any]:
    """NCCL's own lines and nothing else, since the file is a user's. NCCL passes over one that it cannot open."""
    path = path or os.path.join(pwd.getpwuid(os.getuid()).pw_dir, ".nccl.conf")
    text = ""
    if os.path.isfile(path) and os.access(path, os.R_OK):
        with open(path, encoding="utf-8", errors="replace", newline="") as file:
            text = file.read(_MAX_CONF)
    return {"path": path, "entries": [entry for entry in conf_entries(text) if entry[1].startswith("NCCL_")]}


def main() -> None:
    """`addresses` or `conf [PATH]`; prints JSON."""
    json.dump(addresses() if sys.argv[1] == "addresses" else user_conf(*sys.argv[2:]), sys.stdout, sort_keys=True)
