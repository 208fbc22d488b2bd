"""A two-way byte stream to a command, and its form for a child process."""

import contextlib
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable
from typing import Protocol

from nodeproof.transport.endpoint import TransportError


class Stream(Protocol):
    """Deadlines are readings of time.monotonic(); missing one raises TimeoutError."""

    transport: str
    route: str
    """For messages: ` through BASTION`, or nothing."""

    def send(self, data: bytes, deadline: float) -> None: ...

    def receive(self, deadline: float) -> bytes:
        """The next output, standard error included until `stop_merging`; empty at the end."""

    def stop_merging(self) -> None: ...

    def explain(self, output: str) -> TransportError | None:
        """The transport's own reason why the stream ended early, if it has one."""

    def close(self) -> None: ...


def remaining(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left


class ProcessStream:
    route = ""

    def __init__(
        self, transport: str, argv: list[str], explain_exit: Callable[[int, str], TransportError | None] | None = None
    ) -> None:
        self.transport = transport
        self._explain_exit = explain_exit
        self._merging = True
        # In its own session it has no terminal to prompt on, and Ctrl-C cannot cut a change short.
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, start_new_session=True)
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._stdin, self._stdout, self._stderr = self._process.stdin, self._process.stdout, self._process.stderr
        os.set_blocking(self._stdin.fileno(), False)
        self._readable = selectors.PollSelector()
        for output in (self._stdout, self._stderr):
            self._readable.register(output, selectors.EVENT_READ)

    def send(self, data: bytes, deadline: float) -> None:
        unsent = memoryview(data)
        with selectors.PollSelector() as writable:
            writable.register(self._stdin, selectors.EVENT_WRITE)
            while unsent:
                if writable.select(remaining(deadline)):
                    unsent = unsent[os.write(self._stdin.fileno(), unsent) :]

    def receive(self, deadline: float) -> bytes:
        while True:
            ended = self._stdout not in self._readable.get_map() and self._process.poll() is not None
            pause = min(0.1, remaining(deadline))
            ready = self._readable.select(0 if ended else pause)
            if ended and not ready:
                return b""
            for key, _ in ready:
                chunk = os.read(key.fd, 1 << 18)
                if not chunk:
                    self._readable.unregister(key.fileobj)
                elif key.fileobj is self._stdout or self._merging:
                    return chunk

    def stop_merging(self) -> None:
        self._merging = False

    def explain(self, output: str) -> TransportError | None:
        status = self._process.poll()
        return self._explain_exit(status, output) if self._explain_exit and status is not None else None

    def close(self) -> None:
        self._stdin.close()
        # An agent ends by itself on EOF. A local one is never killed: it may be finishing a change.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0.1 if self._merging else 2)
        if self._process.poll() is None and (self._merging or self.transport != "local"):
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait(2)
        self._stdout.close()
        self._stderr.close()
