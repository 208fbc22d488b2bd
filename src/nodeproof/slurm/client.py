"""Putting questions to slurmctld, through a machine that has Slurm's commands."""

import contextlib
import time
from collections.abc import Mapping, Sequence

from nodeproof.facts import Output
from nodeproof.formats import FormatError
from nodeproof.slurm.names import Host
from nodeproof.slurm.states import JOBS_NODES, SHOW_NODES, SlurmNode, SlurmNodes
from nodeproof.transport.connector import Connector
from nodeproof.transport.endpoint import AgentError, Endpoint, TransportError
from nodeproof.transport.session import Session

_QUERY_SECONDS = 30


class NoSlurm(Exception):
    """Slurm does not answer, or refuses."""


def run_on(session: Session, argv: Sequence[str], env: Mapping[str, str]) -> str:
    arguments = {"argv": argv, "timeout": _QUERY_SECONDS, "env": {"SLURM_TIME_FORMAT": "standard", **env}}
    output = Output(**session.call("processes", "run", time.monotonic() + 2 * _QUERY_SECONDS, **arguments))
    if output.status:
        raise NoSlurm(f"{argv[0]} on {session.endpoint.name}: {output.complaint}")
    return output.stdout


class Client:
    nodes: SlurmNodes
    """As of the last `refresh`."""

    def ask(self, *argv: str) -> str:
        raise NotImplementedError

    def refresh(self) -> None:
        try:
            self.nodes = SlurmNodes(self.ask(*SHOW_NODES), self.ask(*JOBS_NODES))
        except FormatError as error:
            raise NoSlurm(str(error)) from None

    def _session_to(self, endpoint: Endpoint, connector: Connector) -> Session | None:
        """One that is open already."""
        return connector.idle_session(endpoint)

    def locate(self, endpoints: Sequence[Endpoint], connector: Connector) -> dict[str, SlurmNode]:
        """Slurm's node for each host that has one. A host is logged in to only if its names do not tell."""

        def find(endpoint: Endpoint) -> SlurmNode | None:
            listed = self.nodes.find(Host(endpoint.name, endpoint.address))
            session = self._session_to(endpoint, connector)
            if not session and not listed:
                with contextlib.suppress(TransportError), connector.session(endpoint, connector.deadline()) as session:
                    pass
            if not session:
                return listed
            return self.nodes.find(Host(endpoint.name, endpoint.address, str(session.identity["hostname"])))

        found = zip(endpoints, connector.each(find, endpoints), strict=True)
        return {endpoint.name: node for endpoint, node in found if node}


class FailoverClient(Client):
    """Asks the first of several hosts that can be reached, since a rollout may be rebooting one."""

    def __init__(self, hosts: Sequence[tuple[Endpoint, Mapping[str, str]]], connector: Connector) -> None:
        """Each host comes with the environment for Slurm's commands there."""
        self._hosts, self._connector = hosts, connector

    def ask(self, *argv: str) -> str:
        problem = "no node runs Slurm"
        for endpoint, env in self._hosts:
            try:
                with self._connector.session(endpoint, self._connector.deadline()) as session:
                    return run_on(session, argv, env)
            except (TransportError, AgentError) as error:
                problem = f"{argv[0]} on {endpoint.name}: {error}"
        raise NoSlurm(problem)


class SubmitHost(Client):
    """A machine that can submit jobs. Raises NoSlurm unless Slurm answers there."""

    def __init__(self, session: Session, env: dict[str, str], user: str | None) -> None:
        self.session, self.env, self.user = session, env, user
        self.refresh()

    def ask(self, *argv: str) -> str:
        try:
            return run_on(self.session, argv, self.env)
        except (TransportError, AgentError) as error:
            raise NoSlurm(f"{argv[0]} on {self.session.endpoint.name}: {error}") from None

    def _session_to(self, endpoint: Endpoint, connector: Connector) -> Session | None:
        return self.session if endpoint == self.session.endpoint else super()._session_to(endpoint, connector)

    @property
    def default_partition(self) -> str | None:
        """Only a preference among a node's partitions, so a failure of sinfo costs nothing."""
        with contextlib.suppress(NoSlurm):
            names = self.ask("sinfo", "--noheader", "--format=%P").split()
            return next((name[:-1] for name in names if name.endswith("*")), None)
        return None
