"""SSH inside this process, through Fabric, with the host-key check and key order that OpenSSH would use."""

import contextlib
import errno
import logging
import os
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import fabric
import paramiko
from paramiko.auth_strategy import AuthStrategy, InMemoryPrivateKey

from nodeproof.transport.endpoint import NodeDown, TransportError
from nodeproof.transport.ssh import known_hosts
from nodeproof.transport.ssh.bastions import Gateway
from nodeproof.transport.ssh.known_hosts import KnownKeys
from nodeproof.transport.ssh.ssh_config import SshConfig
from nodeproof.transport.stream import remaining

# Otherwise paramiko prints a traceback for every dead node.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
_SMALL_REQUEST = 4096
_NO_BANNER = "sshd sends no SSH banner; it may be full, or be turning this address away after failed logins"


class NeedsSystemSsh(Exception):
    """paramiko could not agree on algorithms or log in, where the system's ssh still might."""


class _Transport(paramiko.Transport):
    """Prefers GCM, which needs no MAC: paramiko checks one byte by byte, in Python."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        options = self.get_security_options()
        options.ciphers = sorted(options.ciphers, key=lambda name: "-gcm@" not in name)


class _KnownKeyOnly(paramiko.MissingHostKeyPolicy):
    """Fabric's default accepts any key. With no keys loaded into the client, every key is put to this policy."""

    def __init__(self, config: SshConfig, known: KnownKeys) -> None:
        self._config = config
        self._known = known

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        offered = (key.get_name(), key.get_base64())
        if key.get_base64() in self._known.revoked:
            raise known_hosts.revoked_key()
        if offered not in self._known.trusted:
            raise known_hosts.changed_key(self._config, self._known.file)


class _Agent(paramiko.agent.AgentSSH):
    """paramiko's own waits for ever on an ssh-agent that is stuck, as a forwarded one is once its link has died."""

    def __init__(self, timeout: float) -> None:
        super().__init__()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(timeout)
        try:
            if path := os.environ.get("SSH_AUTH_SOCK"):
                self._socket.connect(path)
                getattr(self, "_connect")(self._socket)  # noqa: B009 - not in the type stubs
        except TimeoutError:
            self.close()
            raise TransportError("ssh-agent does not answer", "restart it, or unset SSH_AUTH_SOCK") from None
        except (OSError, paramiko.SSHException):
            self.close()  # like ssh, go on with the key files

    def close(self) -> None:
        self._socket.close()


def _private_key(path: Path) -> paramiko.PKey | None:
    """Loading is slow, so it is done again only when the key or the certificate beside it changes."""
    files = (path, Path(f"{path}-cert.pub"))
    try:
        return _load_key(path, tuple(file.stat().st_ctime_ns for file in files if file.exists()))
    except OSError:
        return None


@cache
def _load_key(path: Path, versions: tuple[int, ...]) -> paramiko.PKey | None:
    try:
        return paramiko.PKey.from_path(path)
    except Exception:  # absent, locked or of a type that paramiko lacks; each raises its own kind
        return None


def _public_half(path: Path) -> str | None:
    for candidate in (Path(f"{path}.pub"), path):
        with contextlib.suppress(OSError, IndexError, ValueError):
            words = candidate.read_text().split()
            if not words[0].startswith("-----"):
                return words[1]
    return key.get_base64() if (key := _private_key(path)) else None


class _OpenSshOrder(AuthStrategy):
    """Agent keys that ssh_config names, the agent's others unless IdentitiesOnly, then key files."""

    def __init__(self, config: SshConfig, agent: _Agent) -> None:
        super().__init__(paramiko.SSHConfig())
        self._config = config
        self._agent = agent

    def get_sources(self) -> Iterator[InMemoryPrivateKey]:
        files = self._config.identity_files
        held = self._agent.get_keys()
        named = {_public_half(path) for path in files} if held else set()
        keys: list[paramiko.PKey] = [key for key in held if key.get_base64() in named]
        if not self._config.enabled("identitiesonly"):
            keys += [key for key in held if key.get_base64() not in named]
        keys += [key for path in files if (key := _private_key(path))]
        return (InMemoryPrivateKey(self._config.get("user"), key) for key in keys)


def _disabled_algorithms(config: SshConfig, known: KnownKeys) -> dict[str, list[str]]:
    """What ssh_config rules out, and host key types that known_hosts could not vouch for."""
    offered = {
        "ciphers": "ciphers",
        "macs": "macs",
        "kex": "kexalgorithms",
        "keys": "hostkeyalgorithms",
        "pubkeys": "pubkeyacceptedalgorithms",
    }
    disabled = {}
    for kind, setting in offered.items():
        allowed = config.get(setting).split(",")
        supported = getattr(paramiko.Transport, f"_preferred_{kind}")
        disabled[kind] = [name for name in supported if config.get(setting) and name not in allowed]
    known_types = {key_type for key_type, _ in known.trusted}
    for name in getattr(paramiko.Transport, "_preferred_keys"):  # noqa: B009 - not in the type stubs
        disabled["keys"].append(f"{name}-cert-v01@openssh.com")
        if ("ssh-rsa" if name.startswith("rsa-") else name) not in known_types:
            disabled["keys"].append(name)
    return disabled


class FabricStream:
    transport = "fabric"
    route = ""

    def __init__(
        self, config: SshConfig, known: KnownKeys, gateway: Gateway | None, command: str, deadline: float
    ) -> None:
        self._carrier: subprocess.Popen[bytes] | None = None
        self._connection: fabric.Connection | None = None
        if gateway:
            self._socket, self._carrier = gateway.tunnel(config)
        else:
            self._socket = _dial(config, deadline)
        try:
            with self._watchdog(deadline):
                self._channel = self._log_in(config, known, command, deadline)
        except BaseException as error:
            timed_out = time.monotonic() >= deadline
            self.close()
            if isinstance(error, TransportError) or not isinstance(error, Exception):
                raise
            if timed_out:
                raise NodeDown("no answer in time while logging in") from None
            if "protocol banner" in str(error):
                where = "the bastion cannot reach it" if gateway else _NO_BANNER
                raise NodeDown(where) from None
            raise NeedsSystemSsh from None

    def _log_in(self, config: SshConfig, known: KnownKeys, command: str, deadline: float) -> paramiko.Channel:
        wait = remaining(deadline) + 1  # the watchdog comes first
        # One each: agent keys are not thread-safe.
        with contextlib.closing(_Agent(remaining(deadline))) as agent:
            self._connection = fabric.Connection(
                config.hostname,
                user=config.get("user"),
                port=config.port,
                config=fabric.Config(lazy=True),  # a shared one leaks settings between threads
                connect_kwargs={
                    "sock": self._socket,
                    "transport_factory": _Transport,
                    "auth_strategy": _OpenSshOrder(config, agent),
                    "disabled_algorithms": _disabled_algorithms(config, known),
                    "timeout": wait,
                    "banner_timeout": config.connect_timeout(wait),
                    "auth_timeout": wait,
                },
            )
            self._connection.client.set_missing_host_key_policy(_KnownKeyOnly(config, known))
            self._connection.open()
        if not self._connection.transport.is_authenticated():  # the key was only the first factor
            raise paramiko.AuthenticationException
        # Connection.run() is slow with stdin and corrupts binary data; a raw channel does neither.
        channel: paramiko.Channel = self._connection.transport.open_session(timeout=wait)
        channel.set_combine_stderr(True)
        channel.exec_command(command)
        return channel

    @contextlib.contextmanager
    def _watchdog(self, deadline: float) -> Iterator[None]:
        """paramiko has waits that no timeout covers. Cutting the socket ends them all."""
        timer = threading.Timer(remaining(deadline), self._cut)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _cut(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def send(self, data: bytes, deadline: float) -> None:
        try:
            # A watchdog is a thread. The last request was answered, so a small one fits the socket's buffer.
            with self._watchdog(deadline) if len(data) > _SMALL_REQUEST else contextlib.nullcontext():
                self._channel.settimeout(remaining(deadline))
                self._channel.get_transport().clear_to_send_timeout = remaining(deadline)  # while keys are renewed
                self._channel.sendall(data)
        except (paramiko.SSHException, EOFError, OSError) as error:
            raise (TimeoutError if time.monotonic() >= deadline else BrokenPipeError) from error

    def receive(self, deadline: float) -> bytes:
        while True:
            self._channel.settimeout(min(0.1, remaining(deadline)))
            try:
                if self._channel.recv_stderr_ready():  # unread, it would stall the channel
                    self._channel.recv_stderr(1 << 22)
                return self._channel.recv(1 << 20)
            except TimeoutError:
                continue
            except (paramiko.SSHException, EOFError, OSError):
                return b""

    def stop_merging(self) -> None:
        self._channel.set_combine_stderr(False)

    def explain(self, output: str) -> TransportError | None:
        if self._channel.eof_received or self._channel.exit_status >= 0:  # the command ended, and sshd said so
            return None
        return NodeDown(f"the connection{self.route} was lost while logging in")

    def close(self) -> None:
        self._cut()
        if self._connection:
            self._connection.client.close()
        self._socket.close()
        if self._carrier:
            self._carrier.kill()
            self._carrier.wait()


def _dial(config: SshConfig, deadline: float) -> socket.socket:
    family = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}.get(config.get("addressfamily"), socket.AF_UNSPEC)
    reason = "no address"
    try:
        addresses = socket.getaddrinfo(config.hostname, config.port, family, socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise TransportError("its name does not resolve", "correct the name, or set ansible_host") from None
    for index, (address_family, kind, protocol, _, address) in enumerate(addresses):
        try:
            with contextlib.ExitStack() as on_failure:
                # Inside the try: a kernel without IPv6 refuses the socket itself, and the next address may work.
                connection = on_failure.enter_context(socket.socket(address_family, kind, protocol))
                connection.settimeout(config.connect_timeout(remaining(deadline) / (len(addresses) - index)))
                connection.connect(address)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # 5 ms a round trip, not 48
                on_failure.pop_all()
                return connection
        except OSError as error:
            if error.errno == errno.EMFILE:
                raise
            reason = error.strerror or "no answer in time"
    raise NodeDown(f"cannot connect to port {config.port}: {reason}")
