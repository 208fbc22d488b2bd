"""One running agent: starting it over a stream, through sudo if asked, and calling it."""

import json
import secrets
import shlex
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from nodeproof.transport import bundle
from nodeproof.transport.endpoint import AgentError, Endpoint, TransportError
from nodeproof.transport.stream import ProcessStream, Stream

MAX_ANSWER = 128 << 20
MAX_BANNER = 1 << 20
_PYTHONS = ("/usr/bin/python3", "/usr/libexec/platform-python", "python3", "python")
# The marker is printed in upper case, so that an error message quoting the command cannot be taken for it.
_BOOTSTRAP = (
    "import sys;"
    'sys.version_info>=(3,6) or sys.exit("nodeproof: no Python 3.6");'
    'sys.stdout.write(sys.argv[1].upper()+"READY"+chr(10));sys.stdout.flush();'
    "exec(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))"
)
_START_FAILURES = [
    ("nodeproof: no Python 3.6", "no Python 3.6 or later", "install python3, or set ansible_python_interpreter"),
    ("a password is required", "sudo wants a password", "give it with -K, or allow this account NOPASSWD"),
    ("must have a tty", "sudo insists on a terminal", "add 'Defaults:USER !requiretty' to sudoers"),
    ("not in the sudoers", "this account may not use sudo", "add it to sudoers, or log in as root with -u root"),
    ("not allowed to", "sudo does not let this account run Python", "allow it in sudoers, or use -u root"),
    ("sudo: not found", "sudo is not installed", "install it, or log in as root with -u root"),
]


def _launcher(endpoint: Endpoint, marker: str) -> str:
    """A command that any login shell can run: one line, with no character that csh or fish treats specially."""
    default = (sys.executable,) if endpoint.local else _PYTHONS
    candidates = shlex.join([endpoint.python] if endpoint.python else default)
    sudo = ""
    if endpoint.become:
        ask = ["-S", "-p", f"{marker}-password:"] if endpoint.become_password is not None else ["-n"]
        sudo = shlex.join(["env", "LC_ALL=C", "sudo", *ask, "-u", endpoint.become_user, "--"])
    connection = "" if endpoint.local else '"$SSH_CONNECTION"'
    script = (
        f'for p in {candidates}; do p=$(command -v "$p") && [ -x "$p" ] && '
        f'exec {sudo} "$p" -E -s -S -B -c {shlex.quote(_BOOTSTRAP)} {marker} {connection}; done; '
        "echo nodeproof: no Python 3.6; exit 1"
    )
    # Python looks for modules in its working directory first, and a user's home is no place for root to look.
    return shlex.join(["/bin/sh", "-c", f"cd /; {script}"])


def local_stream(command: str) -> Stream:
    return ProcessStream("local", ["/bin/sh", "-c", f"exec {command}"])


class Session:
    """Calls are made one at a time. After a TransportError the session is closed."""

    def __init__(self, endpoint: Endpoint, open_stream: Callable[[str], Stream], deadline: float) -> None:
        self.endpoint = endpoint
        self.closed = False
        self.last_used = time.monotonic()
        self._marker = "np" + secrets.token_hex(8)
        self._buffer = bytearray()
        self._lock = threading.Lock()
        self._loaded = set(bundle.closure("server"))
        self._stream = open_stream(_launcher(endpoint, self._marker))
        self.transport = self._stream.transport
        try:
            self._await_ready(deadline)
            program = bundle.program("server").encode()
            self._unsent = b"%d\n%s" % (len(program), program)
            self.identity: dict[str, Any] = self.call("server", "hello", deadline, path=endpoint.path)
        except BaseException:
            self.close()
            raise

    def _await_ready(self, deadline: float) -> None:
        ready, prompt = f"{self._marker.upper()}READY\n".encode(), f"{self._marker}-password:".encode()
        password = self.endpoint.become_password
        seen = b""
        prompted = False
        while ready not in seen:
            try:
                chunk = self._stream.receive(deadline)
            except TimeoutError:
                raise TransportError(f"no answer in time while logging in{self._last_words(seen)}") from None
            if not chunk or len(seen) > MAX_BANNER:
                raise self._start_failure(seen)
            seen += chunk
            # Sent unasked, the password would reach the program wherever sudo needs none.
            if prompt in seen and password is not None:
                if prompted:
                    raise TransportError("sudo rejected the password", "check the password given with -K")
                prompted = True
                seen = seen.replace(prompt, b"")
                try:
                    self._stream.send(password.encode() + b"\n", deadline)
                except OSError:
                    raise self._start_failure(seen) from None
        self._stream.stop_merging()

    def _last_words(self, seen: bytes) -> str:
        text = seen.decode(errors="replace")
        if self.endpoint.become_password:
            text = text.replace(self.endpoint.become_password, "***")
        lines = text.strip().splitlines()
        return f": {lines[-1][:300]}" if lines else ""

    def _start_failure(self, seen: bytes) -> TransportError:
        output = seen.decode(errors="replace")
        for sign, problem, fix in _START_FAILURES:
            if sign in output:
                return TransportError(problem, fix)
        if "sudo" in output and "No such file" in output:
            return TransportError(*_START_FAILURES[-1][1:])
        return self._stream.explain(output) or TransportError(f"the agent did not start{self._last_words(seen)}")

    def call(self, module: str, function: str, deadline: float, /, **arguments: Any) -> Any:
        """Call a function of an agent module, sending the module first if the agent lacks it."""
        request = {"module": module, "function": function, "arguments": arguments}
        with self._lock:
            if self.closed:
                raise TransportError("the connection was lost")
            if missing := tuple(name for name in bundle.closure(module) if name not in self._loaded):
                request["code"] = bundle.loader(missing)
                self._loaded.update(missing)
            try:
                self._stream.send(self._unsent + json.dumps(request).encode() + b"\n", deadline)
                self._unsent = b""
                answer = json.loads(self._read_answer(deadline))
                if "error" in answer:
                    raise AgentError(str(answer["error"]))
                self.last_used = time.monotonic()
                return answer["value"]
            except TimeoutError:
                problem = "the node stopped answering"
            except (OSError, EOFError):
                problem = "the connection was lost"
            except (ValueError, TypeError, KeyError, RecursionError) as error:
                problem = f"the node's answer cannot be read ({error})"
            self.close()
            raise TransportError(problem)

    def _read_answer(self, deadline: float) -> bytes:
        marker = self._marker.upper().encode()
        searched = 0
        while True:
            end = self._buffer.find(b"\n", searched)
            if end >= 0:
                _, marked, answer = bytes(self._buffer[:end]).partition(marker)
                del self._buffer[: end + 1]
                searched = 0
                if marked:
                    return answer
                continue  # whatever a login script left printing
            searched = len(self._buffer)
            if searched > MAX_ANSWER:
                raise ValueError(f"it is over {MAX_ANSWER >> 20} MiB")
            if not (chunk := self._stream.receive(deadline)):
                raise EOFError
            self._buffer += chunk

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._stream.close()
