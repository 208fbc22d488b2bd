"""A worker's main loop: one order a line, one answer a line, until its input ends."""

import json
import sys
from typing import Any, Callable, Dict


def obey(handlers: Dict[str, Callable[..., Any]]) -> None:
    for line in sys.stdin.buffer:
        name, arguments = json.loads(line.decode())
        print(json.dumps({"done": handlers[name](**arguments)}), flush=True)
