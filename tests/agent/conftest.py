import sys
import time

import pytest

from nodeproof.transport.connector import Connector
from nodeproof.transport.endpoint import Endpoint
from support import needs


class Agent:
    def __init__(self, session):
        self.session = session

    def call(self, module, function, **arguments):
        return self.session.call(module, function, time.monotonic() + 120, **arguments)

    def ask(self, *probe, timeout=60):
        return self.call("probes", "answer_all", probes=[probe], timeout=timeout)[0]

    def run(self, *argv, stdin="", env=(), user=None, timeout=None):
        return self.ask("run", argv, stdin, env, user, timeout)


@pytest.fixture(params=["3.6", "current"])
def python(request):
    return str(needs.tool("python3.6")) if request.param == "3.6" else sys.executable


@pytest.fixture
def start_agent(monkeypatch):
    # What sudo and many an sshd give. Python 3.6 then takes file names to be ASCII.
    monkeypatch.setenv("LC_ALL", "C")
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    connector = Connector()
    yield lambda endpoint: Agent(connector.acquire(endpoint, connector.deadline()))
    connector.close()


@pytest.fixture
def local_agent(start_agent, python):
    return lambda **settings: start_agent(Endpoint("here", local=True, python=python, **settings))


@pytest.fixture
def agent(local_agent):
    return local_agent()


@pytest.fixture(scope="module")
def shared_lab(start_module_lab):
    return start_module_lab()


@pytest.fixture
def node_agent(start_agent, shared_lab):
    """Starts an agent on cn01, for what needs root, other users or a kernel's own settings."""
    config = str(shared_lab.ssh_config)
    return lambda user="root": start_agent(Endpoint("cn01", ssh_options=("-l", user), ssh_config=config))
