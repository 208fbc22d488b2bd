"""One running agent: starting it over a stream, through sudo if asked, and calling it."""

import json
import logging
import re
import secrets
import shlex
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from nodeproof.transport import answers, bundle, limits
from nodeproof.transport.endpoint import Endpoint, NodeDown, TransportError
from nodeproof.transport.stream import ProcessStream, Stream

MAX_BANNER = 1 << 20
_log = logging.getLogger(__name__)
PYTHONS = ("/usr/bin/python3", "/usr/libexec/platform-python", "python3", "python")
# The marker is printed in upper case, so that an error message quoting the command cannot be taken for it.
_BOOTSTRAP = (
    "import sys;"
    'sys.version_info>=(3,6) or sys.exit(sys.argv[1].upper()+"NOPYTHON");'
    'sys.stdout.write(sys.argv[1].upper()+"READY"+chr(10));sys.stdout.flush();'
    "exec(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))"
)
_SUDO_FAILURES = [
    ("a password is required", "sudo wants a password", "give it with -K, or allow this account NOPASSWD"),
    ("incorrect password attempt", "sudo rejected the password", "check the password given with -K"),
    ("must have a tty", "sudo insists on a terminal", "add 'Defaults:USER !requiretty' to sudoers"),
    ("not in the sudoers", "this account may not use sudo", "add it to sudoers, or log in as root with -u root"),
    ("is not allowed to (execute|run sudo)", "sudo does not let this account run Python", "allow it in sudoers"),
    ("sudo: unknown user", "sudo does not know the user to become", "correct ansible_become_user"),
    ("env: .?sudo.?: No such file", "sudo is not installed", "install it, or log in as root with -u root"),
]


def _launcher(endpoint: Endpoint, marker: str) -> str:
    """A command that any login shell can run: one line, with no character that csh or fish treats specially."""
    default = (sys.executable,) if endpoint.local else PYTHONS
    candidates = shlex.join([endpoint.python] if endpoint.python else default)
    sudo = ""
    if endpoint.become:
        # sudo prints %% as %, so that a trace of this command cannot be taken for the prompt.
        ask = ["-S", "-p", f"{marker}%%password:"] if endpoint.become_password is not None else ["-n"]
        words = shlex.join(["env", "LC_ALL=C", "sudo", *ask, "-u", endpoint.become_user, "--"])
        # An account that is already the right one needs no sudo, and its node may have none.
        sudo = f'[ "$(id -un)" = {shlex.quote(endpoint.become_user)} ] || set -- {words}; '
    connection = "" if endpoint.local else '"$SSH_CONNECTION"'
    script = (
        f'{sudo}for p in {candidates}; do p=$(command -v "$p") && [ -x "$p" ] && '
        f'exec "$@" "$p" -E -s -S -B -c {shlex.quote(_BOOTSTRAP)} {marker} {connection}; done; '
        f"printf %s {marker.upper()} NOPYTHON; exit 1"
    )
    # Python looks for modules in its working directory first, and a user's home is no place for root to look.
    return shlex.join(["/bin/sh", "-c", f"cd /; {script}"])


def local_stream(command: str) -> Stream:
    return ProcessStream("local", ["/bin/sh", "-c", f"exec {command}"])


class Session:
    """Calls are made one at a time. After a TransportError the session is closed."""

    def __init__(self, endpoint: Endpoint, open_stream: Callable[[str], Stream], deadline: float) -> None:
        if endpoint.become and re.search(r"[\r\n\0]", endpoint.become_password or ""):
            # sudo would read one line, and leave the rest to the program.
            raise TransportError("the sudo password holds a line break or a NUL", "give it as one line")
        self.endpoint = endpoint
        self.closed = False
        self.last_used = time.monotonic()
        self._marker = "np" + secrets.token_hex(8)
        self.last_weight = 0
        """The memory that the latest answer takes."""
        self._inbox = limits.Inbox(self._marker.upper().encode())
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
        ready, prompt = f"{self._marker.upper()}READY\n".encode(), f"{self._marker}%password:".encode()
        password = self.endpoint.become_password
        seen = b""
        prompted = False
        while ready not in seen:
            try:
                chunk = self._stream.receive(deadline)
            except TimeoutError:
                problem = f"no answer in time while logging in{self._last_words(seen)}"
                raise NodeDown(problem) from None
            except OSError:
                chunk = b""
            if len(seen) > MAX_BANNER:
                raise TransportError(
                    f"the login prints over {MAX_BANNER >> 20} MiB", "quieten the account's login scripts"
                )
            if not chunk:
                raise self._start_failure(seen)
            seen += chunk
            # Sent unasked, the password would reach the program wherever sudo needs none.
            if prompt in seen and password is not None:
                if prompted:
                    raise TransportError("sudo rejected the password", "check the password given with -K")
                prompted = True
                seen = seen.replace(prompt, b"")
                try:
                    self._stream.send(password.encode(errors="surrogateescape") + b"\n", deadline)
                except OSError:
                    raise self._start_failure(seen) from None
        self._stream.stop_merging()

    def _without_password(self, seen: bytes) -> str:
        if self.endpoint.become_password:
            seen = seen.replace(self.endpoint.become_password.encode(errors="surrogateescape"), b"***")
        return seen.decode(errors="replace")

    def _last_words(self, seen: bytes) -> str:
        lines = self._without_password(seen).strip().splitlines()
        return f": {lines[-1][:300]}" if lines else ""

    def _start_failure(self, seen: bytes) -> TransportError:
        output = seen.decode(errors="replace")
        if f"{self._marker.upper()}NOPYTHON" in output:
            where = f" at {self.endpoint.python}" if self.endpoint.python else ""
            return TransportError(
                f"no Python 3.6 or later{where}", "install python3, or set ansible_python_interpreter"
            )
        if self.endpoint.become:
            for sign, problem, fix in _SUDO_FAILURES:
                if re.search(sign, output):
                    return TransportError(problem, fix)
        return self._stream.explain(self._without_password(seen)) or TransportError(
            f"the agent did not start{self._last_words(seen)}", "check that `ssh HOST python3 -V` works"
        )

    def call(self, module: str, function: str, deadline: float, /, **arguments: Any) -> Any:
        """Call a function of an agent module, sending the module first if the agent lacks it."""
        request = {"module": module, "function": function, "arguments": arguments}
        if "argv" in arguments:
            _log.info("%s: run: %s", self.endpoint.name, shlex.join(arguments["argv"]))
        elif module != "probes":  # those are logged one by one
            _log.debug("%s: call %s.%s", self.endpoint.name, module, function)
        with self._lock:
            if self.closed:
                raise TransportError("the connection was lost")
            if missing := tuple(name for name in bundle.closure(module) if name not in self._loaded):
                request["code"] = bundle.loader(missing)
            line = json.dumps(request).encode() + b"\n"
            self._loaded.update(missing)
            try:
                self._stream.send(self._unsent + line, deadline)
                self._unsent = b""
                value = answers.value_in(self._read_answer(deadline), f"{module}.{function}", arguments)
                if module == "undo":  # every node's journal is held at once
                    limits.keep(self, self.last_weight)
                self.last_used = time.monotonic()
                return value
            except KeyboardInterrupt:
                self.close()  # or the next call, such as one that gives a node back, would get this one's answer
                raise
            except TimeoutError:
                failure: TransportError = NodeDown(f"the node stopped answering{self._stream.route}")
            except (OSError, EOFError):
                failure = NodeDown(f"the connection{self._stream.route} was lost")
            except ValueError as error:
                fix = "check the node's Python and login scripts"
                failure = TransportError(f"the node's answer cannot be read ({error})", fix)
            except TransportError as error:
                failure = type(error)(str(error), error.fix)  # the original's traceback holds the answer
            value = None  # and the new one's keeps this frame
            self.close()
            raise failure

    def _read_answer(self, deadline: float) -> bytes:
        while (line := self._inbox.line()) is None:
            if not (chunk := self._stream.receive(deadline)):
                raise EOFError
            self._inbox.add(chunk)
        self.last_weight = limits.weight(line)
        return line

    def close(self) -> None:
        self._inbox.close()
        if not self.closed:
            self.closed = True
            self._stream.close()
