"""One worker on each node for a whole test. Unlike a WorkerGroup's, each goes on when another is lost."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nodeproof.facts import Facts, NoEvidence
from nodeproof.facts.probing import ask
from nodeproof.formats import FormatError
from nodeproof.live.readiness import NotReady, Participant, reading_facts, require_user
from nodeproof.live.worker_group import Worker
from nodeproof.resources.kind import Fleet, Node, Rounds
from nodeproof.results import Result, unreachable
from nodeproof.transport import bundle
from nodeproof.transport.connector import Connector
from nodeproof.transport.endpoint import AgentError, TransportError
from nodeproof.transport.session import Session
from nodeproof.transport.shapes import exactly

_POLL_SECONDS = 1


@dataclass
class Remotes:
    connector: Connector
    fleet: Fleet
    """Its nodes are those that have a worker."""
    left_out: list[Result] = field(default_factory=list)
    workers: dict[str, Worker] = field(default_factory=dict)

    def lost(self, *hosts: str) -> dict[str, str]:
        return {host: f"{host} was lost: {self.workers[host].error}" for host in hosts if self.workers[host].error}

    def ask(
        self,
        order: str,
        arguments: Mapping[str, Mapping[str, Any]],
        answer_type: Any,
        seconds: float = 0,
        one_for_each: str = "",
    ) -> dict[str, Any]:
        """The answers, by host. A node that gives none of that type within `seconds` and the usual timeout is lost.

        With `one_for_each`, an answer is a list of that type, as long as the argument of that name.
        """

        def follow(host: str) -> None:
            worker, deadline = self.workers[host], self.connector.deadline() + seconds
            worker.answer, send = None, {worker.name: json.dumps([order, arguments[host]])}
            worker.answer_type = (
                exactly(len(arguments[host][one_for_each]), answer_type) if one_for_each else answer_type
            )
            try:
                while worker.pending and time.monotonic() < deadline:
                    patience = self.connector.deadline() + _POLL_SECONDS
                    for event in worker.session.call("workers", "exchange", patience, send=send, wait=_POLL_SECONDS):
                        worker.hear(event)
                    send = {}
            except (TransportError, AgentError, ValueError, TypeError, KeyError, AttributeError) as error:
                worker.fail(str(error))
            if worker.pending:
                worker.fail("its worker stopped answering")

        # Every node at once, whatever -f says: they wait for each other.
        self.connector.each(follow, arguments, width=len(arguments))
        return {host: self.workers[host].answer for host in arguments if not self.workers[host].error}


@contextlib.contextmanager
def remotes(
    module: str,
    check: str,
    nodes: Sequence[Participant],
    rounds: Callable[[Node], Rounds],
    connector: Connector,
    env: Mapping[str, str] = {},
    as_user: bool = True,
) -> Iterator[Remotes]:
    """Collect each node's facts, and run an agent module's `main()` there until the context ends."""
    roles = {node.name: node.role for node in nodes}
    found = Remotes(connector, Fleet(roles, tuple(roles), job_env=env))
    sessions: list[Session] = []

    def start(node: Participant) -> tuple[Node, Worker] | Result:
        deadline = connector.deadline()
        try:
            sessions.append(session := connector.acquire(node.endpoint, deadline))
            require_user(node, session, deadline)
            known = Node(node.name, roles[node.name], Facts(session.identity), found.fleet)
            with reading_facts(), contextlib.suppress(NoEvidence, FormatError):  # the facts' reader meets those again
                for batch in rounds(known):
                    ask(session, known.facts, batch, deadline)
            user = node.user if as_user else None
            program = bundle.program(module)
            session.call("workers", "spawn", deadline, program=program, environments={module: {}}, user=user)
        except (TransportError, AgentError) as error:
            return unreachable(node.name, str(error), error.fix)
        except NotReady as error:
            return error.result(node.name, check)
        return known, Worker(session, module)

    def stop(session: Session) -> None:
        with contextlib.suppress(TransportError, AgentError):  # an agent takes its workers with it
            session.call("workers", "stop", connector.deadline())
        connector.release(session)

    found.fleet.as_user = next((node.user for node in nodes if node.user), None)
    try:
        for node, started in zip(nodes, connector.each(start, nodes), strict=True):
            if isinstance(started, Result):
                found.left_out.append(started)
            else:
                found.fleet.nodes[node.name], found.workers[node.name] = started
        yield found
    finally:
        connector.each(stop, list(sessions))
