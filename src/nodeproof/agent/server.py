"""The agent's main loop: one JSON request a line on stdin, marked JSON answers on stdout."""

import json
import os
import queue
import select
import signal
import sys
import threading
import time
from typing import Any, Dict, List

from . import probes, processes, slurm_programs  # noqa: F401 - every check calls probes, so it travels with the server
from .text import to_bytes, to_text


def hello(path: List[str]) -> Dict[str, Any]:
    """Put the site's directories on PATH, and say who and where the agent is."""
    # As bytes: in the C locale, Python 3.6 cannot put other text than ASCII in the environment.
    inherited = [entry for entry in to_text(os.environb.get(b"PATH", b"")).split(":") if entry.startswith("/")]
    os.environb[b"PATH"] = to_bytes(":".join(path + inherited + processes.SYSTEM_PATH))
    os.environb[b"PATH"] += b"".join(b":" + os.fsencode(directory) for directory in slurm_programs.directories())
    system = os.uname()
    return {
        "uid": os.geteuid(),
        "hostname": system.nodename,
        "kernel": system.release,
        "machine": system.machine,
        "python": "{}.{}.{}".format(*sys.version_info[:3]),
        "time": time.time(),
        # sudo drops SSH_CONNECTION, so the launcher hands it over as an argument.
        "ssh_connection": sys.argv[2] if len(sys.argv) > 2 else "",
    }


def _end() -> None:
    processes.ending.set()
    with processes.uninterrupted:
        processes.kill_all()
        os._exit(0)  # threads stuck in the kernel would block an orderly exit


def _listen(requests: "queue.Queue[bytes]") -> None:
    try:
        for line in sys.stdin.buffer:
            requests.put(line)
    finally:
        _end()


def _handle(request: Dict[str, Any]) -> str:
    try:
        if request.get("code"):
            exec(request["code"], {})
        module = sys.modules["{}.{}".format(__package__, request["module"])]
        value = getattr(module, request["function"])(**request["arguments"])
        return json.dumps({"value": value}, separators=(",", ":"))
    except Exception as error:
        return json.dumps({"error": str(error) or type(error).__name__})


def _send(marker: bytes, answer: bytes) -> None:
    """In lines that a pipe takes whole, since a login script may have left something that prints to it too.

    A line that starts with + is a piece of the answer, and an empty one ends the pieces.
    """
    size = select.PIPE_BUF - len(marker) - 2
    pieces = [b"+" + answer[start : start + size] for start in range(0, len(answer), size)]
    for line in [*pieces, b""] if len(pieces) > 1 else [answer]:
        sys.stdout.buffer.write(marker + line + b"\n")
        sys.stdout.buffer.flush()


def main() -> None:
    marker = sys.argv[1].upper().encode()
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: threading.Thread(target=_end).start())
    requests: "queue.Queue[bytes]" = queue.Queue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    try:
        while True:
            answer = _handle(json.loads(requests.get(timeout=processes.idle_seconds[0]).decode()))
            if processes.ending.is_set():
                break  # a command that we killed ourselves is no evidence about the node
            _send(marker, answer.encode())
    finally:
        _end()
