"""Ranks and their crew on this machine, over loopback."""

import array
import contextlib
import os
import socket
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeproof.agent import workers
from nodeproof.agent.rank import Rank
from nodeproof.agent.tcp_rank import TcpRank
from nodeproof.live import collective
from nodeproof.live.readiness import Participant
from nodeproof.transport.connector import Connector
from nodeproof.transport.endpoint import Endpoint
from support import needs
from support.admin import Admin
from support.proofs import eventually

LOOPBACK = {"NCCL_SOCKET_IFNAME": "=lo", "NCCL_SOCKET_FAMILY": "AF_INET", "NCCL_COMM_ID": ""}


def job(rank, ranks, count):
    return {"rank": rank, "ranks": ranks, "bytes": 4 * count, "token": "t" * 32}


def summed(ranks):
    return [sum(column) for column in zip(*(array.array(r.typecode, r.contribution()) for r in ranks), strict=True)]


@pytest.fixture
def ring(monkeypatch):
    """Makes prepared ranks, and returns them with the meeting place."""
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
    made = []

    def make(size, count):
        made.extend(TcpRank(job(rank, size, count), lambda what: None) for rank in range(size))
        answers = [rank.prepare() for rank in made]
        return made, answers[0]["meeting"]

    yield make
    for held in (value for rank in made for value in vars(rank).values() if isinstance(value, socket.socket)):
        held.close()


def reduce_together(ranks, meeting):
    sums = []

    def take_part(rank):
        rank.join(meeting)
        rank.all_reduce(2)
        sums.append(list(array.array("I", rank.result())))

    for rank in ranks:  # not a pool, which would wait for ever on a ring that hangs
        threading.Thread(target=take_part, args=(rank,), daemon=True).start()
    eventually(lambda: len(sums) == len(ranks))
    return sums


@pytest.mark.parametrize(("size", "count"), [(1, 1), (2, 1), (3, 2), (5, 3), (7, 1000), (3, 300_001), (16, 253)])
def test_any_number_of_ranks_sums_any_number_of_elements(ring, size, count):
    ranks, meeting = ring(size, count)
    assert reduce_together(ranks, meeting) == [summed(ranks)] * size
    assert [rank.wrong_sum(rank.result()) for rank in ranks] == [None] * size


def test_strangers_are_ignored_whether_they_talk_or_not(ring):
    ranks, meeting = ring(3, 100)
    listeners = [ranks[0].root, *(listener for rank in ranks for listener in (rank.callback, rank.ring))]
    another_run = (b"x" * 32 + b'[1, ["127.0.0.1", 0], ["127.0.0.1", 0]]').ljust(256)
    with contextlib.ExitStack() as strangers:
        for listener in listeners:
            socket.create_connection(listener.getsockname()).close()
            for words in (b"", b"GET / HTTP/1.0\r\n\r\n", b"\xff" * 4096, another_run):
                strangers.enter_context(socket.create_connection(listener.getsockname())).sendall(words)
        assert reduce_together(ranks, meeting) == [summed(ranks)] * 3


def test_a_peer_that_goes_away_is_named(ring):
    ranks, meeting = ring(3, 100)
    reduce_together(ranks, meeting)
    ranks[1].next.close()
    with pytest.raises(RuntimeError, match="connection with rank 1: "):
        ranks[2].all_reduce(1)


@given(st.integers(1, 70), st.integers(1, 600), st.data())
def test_any_one_wrong_element_is_found(size, count, data):
    ranks = [Rank(job(rank, size, count), print) for rank in range(size)]
    sums = array.array("f", summed(ranks))
    assert ranks[0].wrong_sum(sums.tobytes()) is None
    assert ranks[0].wrong_sum(sums[:-1].tobytes())
    position = data.draw(st.integers(0, count - 1))
    right = int(sums[position])
    sums[position] += 1
    assert ranks[0].wrong_sum(sums.tobytes()) == f"wrong sum: element {position} is {right + 1}, not {right}"


@pytest.mark.parametrize(("ranks", "expected"), [(1, None), (2, 4.0), (4, 6.0), (8, 7.0)])
def test_bus_bandwidth(ranks, expected):
    assert collective.bus_bandwidth(2_000_000_000, 0.5, ranks) == expected


def test_ranks_run_on_python_3_6():
    python = str(needs.tool("python3.6"))
    nodes = [Participant(Endpoint(f"n{number}", local=True, python=python)) for number in range(3)]
    outcome = collective.run(nodes, collective.Settings(size=1003, env=LOOPBACK), Connector())
    assert [result.status for result in outcome.results] == ["pass"] * 3, outcome.results[0]
    assert outcome.results[0].message.startswith("1000 bytes all-reduce over TCP on lo")


def test_a_worker_is_reported_dead_though_its_child_holds_its_pipes():
    program = "import subprocess, sys; print(subprocess.Popen(['sleep', '600']).pid); sys.exit('last words')"
    events = []
    try:
        workers.spawn(program, {"only": {}}, None)
        deadline = time.monotonic() + 60
        while len(events) < 2 and time.monotonic() < deadline:
            events += workers.exchange({}, 0.1)
    finally:
        workers.stop()
    assert events[1:] == [{"worker": "only", "exit": 1, "log": "last words\n"}]
    eventually(lambda: not os.path.exists(f"/proc/{events[0]['line']}/exe"))


@pytest.mark.parametrize(
    ("option", "value", "complaint"),
    [
        ("--size", "0", "--size takes bytes"),
        ("--size", "", "--size takes bytes"),
        ("--size", "1.5G", "--size takes bytes"),
        ("--size", "500G", "at most 4G"),
        ("--env", "NCCL_DEBUG", "NAME=VALUE"),
        ("--backend", "ncl", "nccl"),
        ("--deadline", "nan", "--deadline"),
        ("--iterations", "0", "--iterations"),
    ],
)
def test_bad_options_are_refused_before_the_site_is_read(tmp_path, option, value, complaint):
    outcome = Admin(tmp_path).text("live collective", option, value)
    assert outcome.status == 2
    assert complaint in outcome.stderr
