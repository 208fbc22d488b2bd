"""testinfra's `host` over nodeproof's connection to a node."""

from typing import Any

from testinfra.backend.base import BaseBackend
from testinfra.host import Host

from nodeproof.agent.text import to_bytes
from nodeproof.transport.connector import Connector
from nodeproof.transport.endpoint import Endpoint, TransportError


class _Backend(BaseBackend):  # type: ignore[misc]
    NAME = "nodeproof"

    def __init__(self, endpoint: Endpoint, connector: Connector) -> None:
        super().__init__(endpoint.name)
        self._endpoint, self._connector = endpoint, connector
        self._lost: TransportError | None = None

    def get_encoding(self) -> str:
        return "UTF-8"

    def run(self, command: str, *args: str, **kwargs: Any) -> Any:
        # Raised, never returned as a failed command: `assert not host.file(...).exists` would pass on a dead node.
        if self._lost:
            raise self._lost
        command = self.get_command(command, *args)
        try:
            with self._connector.session(self._endpoint, self._connector.deadline()) as session:
                arguments = {"argv": ["/bin/sh", "-c", command], "timeout": self._connector.timeout}
                output = session.call("processes", "run", self._connector.deadline() + 5, **arguments)
        except TransportError as error:
            self._lost = error
            raise
        return self.result(output["status"], to_bytes(command), to_bytes(output["stdout"]), to_bytes(output["stderr"]))


def host_for(endpoint: Endpoint, connector: Connector) -> Any:
    backend = _Backend(endpoint, connector)
    backend.set_host(host := Host(backend))
    return host
