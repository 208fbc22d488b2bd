"""Sessions to many nodes: choosing a transport for each, keeping them for reuse, and working on them in parallel."""

import contextlib
import resource
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from nodeproof.transport import system_ssh
from nodeproof.transport.endpoint import Endpoint, TransportError
from nodeproof.transport.gateways import Gateways
from nodeproof.transport.known_hosts import KnownKeys
from nodeproof.transport.session import Session, local_stream
from nodeproof.transport.ssh_config import SshConfig
from nodeproof.transport.stream import Stream, remaining

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
_TRUSTED_IDLE_SECONDS = 30
_DESCRIPTORS_PER_SESSION = 4


def _raise_descriptor_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


class Connector:
    """With `keep`, a node's session is reused until `close`, as far as file descriptors allow."""

    def __init__(self, forks: int = 32, timeout: float = 60, accept_new_keys: bool = False, keep: bool = False) -> None:
        self.forks = forks
        self.timeout = timeout
        self._accept_new_keys = accept_new_keys
        self._gateways = Gateways(accept_new_keys)
        spare = _raise_descriptor_limit() // _DESCRIPTORS_PER_SESSION - 2 * forks
        self._capacity = min(1024, max(0, spare)) if keep else 0
        self._idle: dict[str, Session] = {}
        self._busy: set[Session] = set()
        self._lock = threading.Lock()

    def deadline(self) -> float:
        return time.monotonic() + self.timeout

    def each(self, work: Callable[[Item], Outcome], items: Iterable[Item], width: int | None = None) -> list[Outcome]:
        """`work` on every item, `forks` at a time, in the items' order."""
        pool = ThreadPoolExecutor(width or self.forks)
        try:
            return list(pool.map(work, items))
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            self.close()  # wakes the threads that wait on a node
            raise
        finally:
            pool.shutdown(wait=False)

    def acquire(self, endpoint: Endpoint, deadline: float) -> Session:
        with self._lock:
            session = self._idle.pop(endpoint.name, None)
        if session and time.monotonic() - session.last_used > _TRUSTED_IDLE_SECONDS:
            with contextlib.suppress(TransportError):
                session.call("probes", "answer_all", min(deadline, time.monotonic() + 5), probes=[], timeout=1)
        if session is None or session.closed:
            try:
                session = Session(endpoint, lambda command: self._open(endpoint, command, deadline), deadline)
            except (TimeoutError, subprocess.TimeoutExpired):
                raise TransportError("no answer in time while logging in") from None
            except OSError as error:
                raise TransportError(
                    f"this machine cannot open a connection: {error}", "try fewer forks (-f)"
                ) from None
        with self._lock:
            self._busy.add(session)
        return session

    def release(self, session: Session) -> None:
        with self._lock:
            self._busy.discard(session)
            name = session.endpoint.name
            if not session.closed and name not in self._idle and len(self._idle) < self._capacity:
                self._idle[name] = session
                return
        session.close()

    @contextlib.contextmanager
    def session(self, endpoint: Endpoint, deadline: float) -> Iterator[Session]:
        session = self.acquire(endpoint, deadline)
        try:
            yield session
        finally:
            self.release(session)

    def _open(self, endpoint: Endpoint, command: str, deadline: float) -> Stream:
        if endpoint.local:
            return local_stream(command)
        # Imported here because Fabric is slow to load and local runs do without it.
        from nodeproof.transport.fabric_ssh import FabricStream, NeedsSystemSsh

        options = (*endpoint.ssh_options, *(("-F", endpoint.ssh_config) if endpoint.ssh_config else ()))
        config = SshConfig.resolve(endpoint.address or endpoint.name, options, remaining(deadline))
        gateway = self._gateways.reach(config.jumps, endpoint.ssh_config, deadline) if config.jumps else None
        if not config.needs_system_ssh:
            known = KnownKeys.look_up(config, remaining(deadline))
            # An unknown host goes to ssh as well, which refuses it or records its key the way ssh_config asks.
            if known.trusted and not known.has_authority:
                with contextlib.suppress(NeedsSystemSsh):
                    return FabricStream(config, known, gateway, command, deadline)
        proxy = [gateway.proxy_option(config)] if gateway else []
        config = replace(config, options=system_ssh.without_jump(options))
        ssh = system_ssh.command(config, self._accept_new_keys, remaining(deadline), *proxy)
        return system_ssh.open_stream(config, ssh, command)

    def close(self) -> None:
        with self._lock:
            sessions = [*self._idle.values(), *self._busy]
            self._idle.clear()
            self._busy.clear()
        for session in sessions:
            session.close()
        self._gateways.close()
