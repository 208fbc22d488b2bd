"""ProxyJump over one connection per bastion. One each would trip the bastion's MaxStartups."""

import contextlib
import fcntl
import hashlib
import os
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from nodeproof.transport.endpoint import NodeDown, TransportError
from nodeproof.transport.ssh import system_ssh
from nodeproof.transport.ssh.ssh_config import SshConfig
from nodeproof.transport.stream import remaining

_MAX_HOPS = 8
_SOONEST_RETRY_SECONDS, _LATEST_RETRY_SECONDS = 2, 15
# An OpenSSH master holds the connection, so a bastion may need anything that ssh can do. If the controller is
# killed, the master ends by itself this long after its last tunnel.
_LINGER_SECONDS = 30
_HOP = re.compile(r"(?:ssh://)?(?:(?P<user>.+)@)?(?:\[(?P<address>.+)\]|(?P<name>.*?))(?::(?P<port>\d+))?")


def _private_directory() -> Path:
    # A socket's path has about 100 bytes, of which ssh needs 17, and ssh expands % and $ in it.
    fits = re.fullmatch(r"[\w/.-]{1,40}", tempfile.gettempdir(), re.ASCII)
    return Path(tempfile.mkdtemp(prefix="nodeproof-", dir=None if fits else "/tmp"))


def _resolve(hops: tuple[str, ...], config_file: str | None, deadline: float) -> SshConfig:
    # Not as an ssh:// address, which cannot hold an IPv6 one.
    parts = _HOP.fullmatch(hops[-1])
    assert parts
    given = {"-F": config_file, "-l": parts["user"], "-p": parts["port"]}
    if len(hops) > 1:
        given["-o"] = "ProxyJump=none"  # as in ssh, the hops before it replace its own
    options = tuple(word for flag, value in given.items() if value for word in (flag, value))
    return SshConfig.resolve(parts["address"] or parts["name"], options, remaining(deadline))


class Gateway:
    def __init__(self, control_path: Path) -> None:
        self.control_path = control_path
        self.lock = threading.Lock()
        self.failure: TransportError | None = None
        self.retry_at = 0.0

    def _client(self, *arguments: str) -> list[str]:
        # Should the master be gone, ssh would dial the destination itself; the ProxyCommand stops that.
        return ["ssh", "-F", os.devnull, "-oProxyCommand=false", "-S", str(self.control_path), *arguments, "gateway"]

    def proxy_option(self, config: SshConfig) -> str:
        tunnel = shlex.join(self._client("-W", f"[{config.hostname}]:{config.port}"))
        return "-oProxyCommand=" + tunnel.replace("%", "%%")

    def tunnel(self, config: SshConfig) -> tuple[socket.socket, "subprocess.Popen[bytes]"]:
        """A socket that leads to the host's sshd, and the process that carries it."""
        ours, theirs = socket.socketpair()
        with theirs:
            command = self._client("-W", f"[{config.hostname}]:{config.port}")
            return ours, subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=subprocess.DEVNULL, process_group=0
            )

    def close(self) -> None:
        if self.control_path.exists():
            with contextlib.suppress(subprocess.TimeoutExpired):
                subprocess.run(self._client("-O", "exit"), capture_output=True, timeout=5)


@contextlib.contextmanager
def _alone_among_processes(gateway: Gateway, deadline: float) -> Iterator[None]:
    with open(f"{gateway.control_path}.lock", "w") as file:
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(min(0.02, remaining(deadline)))
        yield


class Gateways:
    def __init__(self, accept_new_keys: bool, borrowed: Path | None = None) -> None:
        """`borrowed` is the `directory` of another process's gateways, which are shared and are its to close."""
        self._accept_new_keys = accept_new_keys
        self._gateways: dict[str, Gateway] = {}
        self._lock = threading.RLock()
        self._borrowed = borrowed
        self._directory: Path | None = None

    def directory(self) -> Path:
        with self._lock:
            if self._borrowed:
                return self._borrowed
            self._directory = self._directory or _private_directory()
            return self._directory

    def reach(
        self, hops: tuple[str, ...], config_file: str | None, deadline: float, via: tuple[str, ...] = ()
    ) -> Gateway:
        """The last of `hops`, connected through those before it."""
        if hops[-1] in via or len(via) > _MAX_HOPS:
            raise TransportError(f"ProxyJump loops through {hops[-1]}", "give the bastion `ProxyJump none`")
        name = hashlib.sha256(repr((hops, config_file)).encode()).hexdigest()[:16]
        with self._lock:
            gateway = self._gateways.setdefault(name, Gateway(self.directory() / name))
        if not gateway.lock.acquire(timeout=remaining(deadline)):
            raise NodeDown(f"bastion {hops[-1]}: no answer in time")
        try:
            # One that was down may be back. One that refused us is not asked again, lest it ban us.
            if isinstance(gateway.failure, NodeDown) and time.monotonic() > gateway.retry_at:
                gateway.failure = None
            if not gateway.failure and not gateway.control_path.exists():
                began = time.monotonic()
                try:
                    with _alone_among_processes(gateway, deadline):
                        if not gateway.control_path.exists():
                            self._connect(gateway, hops, config_file, deadline, via)
                except (TimeoutError, subprocess.TimeoutExpired):
                    gateway.failure = NodeDown(f"bastion {hops[-1]}: no answer in time")
                except TransportError as error:
                    gateway.failure = type(error)(f"bastion {hops[-1]}: {error}", error.fix)
                # Nodes fail at once meanwhile, so an attempt that costs little is soon made again.
                now = time.monotonic()
                gateway.retry_at = now + min(max(_SOONEST_RETRY_SECONDS, 4 * (now - began)), _LATEST_RETRY_SECONDS)
            if gateway.failure:
                raise type(gateway.failure)(str(gateway.failure), gateway.failure.fix)
        finally:
            gateway.lock.release()
        return gateway

    def _connect(
        self, gateway: Gateway, hops: tuple[str, ...], config_file: str | None, deadline: float, via: tuple[str, ...]
    ) -> None:
        config = _resolve(hops, config_file, deadline)
        first = ["-N", "-f", "-M", "-S", str(gateway.control_path), f"-oControlPersist={_LINGER_SECONDS}"]
        if earlier := hops[:-1] or config.jumps:
            first.append(self.reach(earlier, config_file, deadline, (*via, hops[-1])).proxy_option(config))
        command = system_ssh.command(config, self._accept_new_keys, remaining(deadline), *first)
        with tempfile.TemporaryFile("w+", errors="replace") as log:  # not a pipe: the master would hold that open
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=remaining(deadline),
                start_new_session=True,
            )
            if done.returncode:
                log.seek(0)
                raise system_ssh.explain(config, log.read())

    def close(self) -> None:
        with self._lock:
            directory, self._gateways, self._directory = self._directory, {}, None
        if directory:
            for path in directory.glob("*"):
                if path.is_socket():
                    Gateway(path).close()
            shutil.rmtree(directory, ignore_errors=True)
