import pytest

from nodeproof.tickets.knowledge import load_knowledge
from nodeproof.tickets.ticket import read_ticket


@pytest.fixture(scope="session")
def knowledge():
    return load_knowledge()


@pytest.fixture
def ticket_of(knowledge, tmp_path):
    def read(*logs):
        paths = [tmp_path / f"{number}.log" for number in range(len(logs))]
        for path, log in zip(paths, logs, strict=True):
            path.write_bytes(log if isinstance(log, bytes) else log.encode())
        return read_ticket(paths, knowledge)

    return read
