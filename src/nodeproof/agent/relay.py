"""Commands whose input and output pass through this agent, so that one connection can carry many others."""

import contextlib
import os
import select
import subprocess
from typing import Any, Dict, List, Optional

from . import processes
from .text import to_bytes, to_text


class _Child:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout and process.stderr
        self.process, self.stdin = process, process.stdin
        self.outputs = {process.stdout.fileno(): "out", process.stderr.fileno(): "err"}
        self.unsent = b""
        os.set_blocking(self.stdin.fileno(), False)

    def write(self) -> None:
        try:
            self.unsent = self.unsent[os.write(self.stdin.fileno(), self.unsent) :]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self.unsent = b""


_children: Dict[str, _Child] = {}


def start(name: str, argv: List[str], env: Dict[str, str], user: Optional[str]) -> None:
    """The command is not killed with the agent: it must end, and tidy up, when its input does."""
    process = processes.start(argv, env, user)
    processes.disown(process)
    _children[name] = _Child(process)


def exchange(send: Dict[str, str], close: List[str], wait: float) -> List[List[Any]]:
    """Triples of a name, `out`, `err` or `end`, and text."""
    for name in send:
        if name in _children:
            _children[name].unsent += to_bytes(send[name])
    for name in close:
        if name in _children:
            _children[name].unsent = b""
            _children[name].stdin.close()
    poller, owners = select.poll(), {}
    for name, child in _children.items():
        if child.unsent and not child.stdin.closed:
            child.write()
        for descriptor in child.outputs:
            poller.register(descriptor, select.POLLIN)
            owners[descriptor] = name
    events = []
    for descriptor, _ in poller.poll(1000 * wait):
        name, data = owners[descriptor], os.read(descriptor, 1 << 18)
        if data:
            events.append([name, _children[name].outputs[descriptor], to_text(data)])
            continue
        del _children[name].outputs[descriptor]
        if not _children[name].outputs:
            with contextlib.suppress(subprocess.TimeoutExpired):
                _children.pop(name).process.wait(0.1)
            events.append([name, "end", ""])
    return events
