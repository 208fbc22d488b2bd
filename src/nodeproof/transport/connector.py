"""Sessions to many nodes: choosing a transport for each, keeping them for reuse, and working on them in parallel."""

import contextlib
import queue
import resource
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from dataclasses import replace
from typing import TypeVar

from nodeproof.transport import system_ssh
from nodeproof.transport.endpoint import NODE_DOWN, Endpoint, TransportError
from nodeproof.transport.gateways import Gateways
from nodeproof.transport.known_hosts import KnownKeys
from nodeproof.transport.session import Session, local_stream
from nodeproof.transport.ssh_config import SshConfig
from nodeproof.transport.stream import Stream, remaining

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
_TRUSTED_IDLE_SECONDS = 30
_HEARTBEAT_SECONDS = 20
_DESCRIPTORS_PER_SESSION = 4


def _raise_descriptor_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def _work_through(work: Callable[[Item], Outcome], pending: queue.SimpleQueue[tuple[Item, Future[Outcome]]]) -> None:
    with contextlib.suppress(queue.Empty):
        while True:
            item, future = pending.get_nowait()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work(item))
                except BaseException as error:
                    future.set_exception(error)


class Connector:
    """With `keep`, a node's session is reused until `close`, as far as file descriptors allow."""

    def __init__(self, forks: int = 32, timeout: float = 60, accept_new_keys: bool = False, keep: bool = False) -> None:
        self.forks = forks
        self.timeout = timeout
        self._accept_new_keys = accept_new_keys
        self._gateways = Gateways(accept_new_keys)
        spare = _raise_descriptor_limit() // _DESCRIPTORS_PER_SESSION - 2 * forks
        self._capacity = min(1024, max(0, spare)) if keep else 0
        self._idle: dict[Endpoint, Session] = {}
        self._busy: set[Session] = set()
        self._closings = 0
        self._lock = threading.Lock()

    def deadline(self) -> float:
        return time.monotonic() + self.timeout

    def each(self, work: Callable[[Item], Outcome], items: Iterable[Item], width: int | None = None) -> list[Outcome]:
        """`work` on every item, `forks` at a time, in the items' order."""
        jobs: list[tuple[Item, Future[Outcome]]] = [(item, Future()) for item in items]
        pending: queue.SimpleQueue[tuple[Item, Future[Outcome]]] = queue.SimpleQueue()
        for job in jobs:
            pending.put(job)
        futures = [future for _, future in jobs]
        try:
            # Not ThreadPoolExecutor: after Ctrl-C, Python would wait for its threads, and they for dead nodes.
            for _ in range(min(width or self.forks, len(jobs))):
                threading.Thread(target=_work_through, args=(work, pending), daemon=True).start()
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
            return [future.result() for future in futures]
        except BaseException:
            for future in futures:
                future.cancel()
            self.close()  # wakes the threads that wait on a node
            raise

    def acquire(self, endpoint: Endpoint, deadline: float) -> Session:
        with self._lock:
            closings = self._closings
            session = self._idle.pop(endpoint, None)
        if session and time.monotonic() - session.last_used > _TRUSTED_IDLE_SECONDS:
            with contextlib.suppress(TransportError):
                session.call("probes", "answer_all", min(deadline, time.monotonic() + 5), probes=[], timeout=1)
        if session is None or session.closed:
            try:
                session = Session(endpoint, lambda command: self._open(endpoint, command, deadline), deadline)
            except (TimeoutError, subprocess.TimeoutExpired):
                raise TransportError("no answer in time while logging in", NODE_DOWN) from None
            except OSError as error:
                raise TransportError(
                    f"this machine cannot open a connection: {error}", "try fewer forks (-f)"
                ) from None
        with self._lock:
            if closings == self._closings:
                self._busy.add(session)
                return session
        session.close()  # a login that ends after Ctrl-C must not go on to change its node
        raise TransportError("the run was interrupted")

    def release(self, session: Session) -> None:
        with self._lock:
            self._busy.discard(session)
            if not session.closed and session.endpoint not in self._idle and len(self._idle) < self._capacity:
                self._idle[session.endpoint] = session
                return
        session.close()

    def idle_session(self, endpoint: Endpoint) -> Session | None:
        with self._lock:
            return self._idle.get(endpoint)

    @contextlib.contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Meanwhile, let the agents of idle sessions know that their controller is alive."""
        stopping = threading.Event()

        def greet(session: Session) -> None:
            with contextlib.suppress(TransportError):
                session.call("probes", "clock", self.deadline())

        def beat() -> None:
            while not stopping.wait(_HEARTBEAT_SECONDS):
                with self._lock:
                    sessions = list(self._idle.values())
                for session in sessions:  # each on its own, so that a dead node delays no other
                    threading.Thread(target=greet, args=(session,), daemon=True).start()

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            stopping.set()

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
        proxy = []
        if gateway:
            proxy = [gateway.proxy_option(config)]
            config = replace(config, options=system_ssh.without_jump(options))
        ssh = system_ssh.command(config, self._accept_new_keys, remaining(deadline), *proxy)
        return system_ssh.open_stream(config, ssh, command)

    def close(self) -> None:
        with self._lock:
            sessions = [*self._idle.values(), *self._busy]
            self._closings += 1
            self._idle.clear()
            self._busy.clear()
        for session in sessions:
            session.close()
        self._gateways.close()
