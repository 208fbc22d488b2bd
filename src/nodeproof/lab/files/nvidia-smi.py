#!/usr/bin/python3
"""A stand-in for nvidia-smi that answers CSV queries from /lab/gpus.json."""

import json
import sys
import time
from pathlib import Path

state = json.loads(Path("/lab/gpus.json").read_text())
if state.get("hang"):
    time.sleep(600)
if "failure" in state:
    print(state["failure"]["message"])
    sys.exit(state["failure"]["status"])
options = dict(argument.partition("=")[::2] for argument in sys.argv[1:])
if "--query-gpu" in options:
    fields, rows = options["--query-gpu"].split(","), state["gpus"]
elif "--query-compute-apps" in options:
    fields, rows = options["--query-compute-apps"].split(","), state["processes"]
else:
    for gpu in state["gpus"]:
        print(f"GPU {gpu['index']}: {gpu['name']} (UUID: {gpu['uuid']})")
    sys.exit(0)
for field in fields:
    if rows and field not in rows[0]:
        print(f'Field "{field}" is not a valid field to query.')
        sys.exit(2)
if "noheader" not in options.get("--format", ""):
    print(", ".join(fields))
for row in rows:
    print(", ".join(str(row[field]) for field in fields))
