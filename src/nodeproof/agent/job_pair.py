"""The two-node job of `live job`: srun starts a task on each node, and they send each other data by host name."""

import signal
import socket
import subprocess
import sys
import threading
from typing import List, Optional

_MARK = "nodeproof-task "
_BYTES = 1 << 20


def _listener() -> socket.socket:
    try:
        listener = socket.socket(socket.AF_INET6)
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    except OSError:
        listener = socket.socket()
    listener.bind(("", 0))
    listener.listen(1)
    return listener


def _receive(listener: socket.socket, seconds: float, counts: List[int]) -> None:
    try:
        listener.settimeout(seconds)
        connection = listener.accept()[0]
        connection.settimeout(seconds)
        counts.extend(len(data) for data in iter(lambda: connection.recv(1 << 16), b""))
    except OSError:
        return  # what is missing shows in the count


def _exchange(listener: socket.socket, our_address: str, other: str, seconds: float) -> str:
    counts: List[int] = []
    receiving = threading.Thread(target=_receive, args=(listener, seconds, counts))
    receiving.start()
    host, _, port = other.rpartition(":")
    try:
        with socket.create_connection((host, int(port)), seconds) as connection:
            connection.sendall(bytes(_BYTES))
    except OSError as error:
        return "failed {} cannot send to {} port {}: {}".format(our_address, host, port, error.strerror or error)
    receiving.join()
    if sum(counts) < _BYTES:
        return "missed {} received {} of {} bytes from {}".format(our_address, sum(counts), _BYTES, host)
    return "done"


def task(seconds: float) -> None:
    """Says where it listens, is told where both tasks do, and says how the exchange went."""
    listener, name = _listener(), socket.gethostname()
    our_address = "{}:{}".format(name, listener.getsockname()[1])
    print(_MARK + our_address, flush=True)
    other = next(word for word in sys.stdin.readline().split() if word != our_address)
    print(_MARK + _exchange(listener, name, other, seconds), flush=True)


def run(task_command: List[str], seconds: float) -> Optional[str]:
    """What went wrong, if anything did."""
    command = ["srun", "--nodes=2", "--ntasks=2", "--kill-on-bad-exit", *task_command]
    srun = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert srun.stdin and srun.stdout
    watchdog = threading.Timer(seconds, srun.kill)
    watchdog.daemon = True
    watchdog.start()
    lines: List[str] = []
    others: List[str] = []
    for raw in srun.stdout:
        line = raw.decode(errors="replace").strip()
        if _MARK not in line:
            others.append(line)
            continue
        lines.append(line.partition(_MARK)[2])
        if len(lines) == 2:
            srun.stdin.write(" ".join(lines).encode() + b"\n")
            srun.stdin.flush()
    outcomes = lines[2:]
    if srun.wait() == 0 and outcomes == ["done", "done"]:
        return None
    # A sender knows why; the receiver only that nothing came.
    problems = sorted(outcome for outcome in outcomes if outcome != "done")
    if problems:
        return problems[0].partition(" ")[2]
    if srun.returncode == -signal.SIGKILL and not others:
        heard = " and ".join(address.rpartition(":")[0] for address in lines[:2]) or "no node"
        return "srun on {} heard from {} alone in {:.0f} s".format(socket.gethostname(), heard, seconds)
    return "; ".join(others[:2]) or "srun exited with {}".format(srun.returncode)
