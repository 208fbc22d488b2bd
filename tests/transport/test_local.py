import os
import threading
import time

import pytest

from nodeproof.transport.connector import Connector
from nodeproof.transport.endpoint import AgentError, Endpoint, TransportError
from support.proofs import eventually

HERE = Endpoint("here", local=True)


def test_a_local_node_needs_no_ssh(connector, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with connector.session(HERE, connector.deadline()) as session:
        assert session.transport == "local"
        assert (session.identity["uid"], session.identity["hostname"]) == (os.geteuid(), os.uname().nodename)
        assert session.identity["ssh_connection"] == ""
    with pytest.raises(TransportError, match="no ssh on this machine"):
        connector.acquire(Endpoint("localhost"), connector.deadline())


def test_a_failed_call_leaves_the_session_usable(connector):
    with connector.session(HERE, connector.deadline()) as session:
        with pytest.raises(AgentError, match="no_such"):
            session.call("probes", "no_such", connector.deadline())
        with pytest.raises(AgentError, match="JSON"):
            session.call("text", "to_bytes", connector.deadline(), text="bytes cannot travel")
        with pytest.raises(TypeError):
            session.call("executor", "apply", connector.deadline(), changes={"a set"})
        with pytest.raises(AgentError, match="cannot keep a journal"):
            session.call("executor", "apply", connector.deadline(), changes=[], run="", who="", root="")


@pytest.mark.parametrize("keep", [True, False])
def test_sessions_are_reused_only_if_asked(keep):
    connector = Connector(keep=keep)
    with connector.session(HERE, connector.deadline()) as first:
        pass
    with connector.session(HERE, connector.deadline()) as second:
        assert (second is first, first.closed) == (keep, not keep)
    connector.close()
    assert second.closed


def test_an_idle_session_that_has_died_is_replaced(connector):
    with connector.session(HERE, connector.deadline()) as first:
        probes = [["run", ["sh", "-c", "echo $PPID"], "", [], None, None]]
        [answer] = first.call("probes", "answer_all", connector.deadline(), probes=probes, timeout=30)
    os.kill(int(answer["stdout"]), 9)
    first.last_used = time.monotonic() - 3600
    with connector.session(HERE, connector.deadline()) as second:
        assert second.call("probes", "answer_all", connector.deadline(), probes=[], timeout=1) == []


def test_a_login_that_ends_after_close_is_dropped(connector, tmp_path):
    (python := tmp_path / "python").write_text(
        f'#!/bin/sh\ncd {tmp_path}; touch begun; until [ -e go ]; do sleep 0.05; done; exec python3 "$@"\n'
    )
    python.chmod(0o755)

    def interrupt():
        eventually((tmp_path / "begun").exists)
        connector.close()
        (tmp_path / "go").touch()

    threading.Thread(target=interrupt).start()
    with pytest.raises(TransportError, match="interrupted"):
        connector.acquire(Endpoint("here", local=True, python=str(python)), connector.deadline())


def test_each_keeps_order_and_width():
    together, threads = threading.Barrier(3, timeout=60), set()

    def work(number):
        together.wait()
        threads.add(threading.get_ident())
        return number * 2

    assert Connector(forks=3).each(work, range(9)) == list(range(0, 18, 2))
    assert len(threads) == 3
    assert Connector().each(work, []) == []


def test_each_raises_without_waiting_for_the_rest():
    released = threading.Event()
    with pytest.raises(ZeroDivisionError):
        Connector(forks=2).each(lambda number: released.wait(600) if number else 1 / number, [1, 0])
    released.set()


def test_work_that_was_given_up_logs_in_no_more(connector):
    begun, given_up, ended, sessions = threading.Event(), threading.Event(), threading.Event(), []

    def work(is_straggler):
        if not is_straggler:
            begun.wait(60)
            raise KeyboardInterrupt
        begun.set()
        given_up.wait(60)
        try:
            sessions.append(connector.acquire(HERE, connector.deadline()))
        finally:
            ended.set()

    with pytest.raises(KeyboardInterrupt):
        connector.each(work, [True, False])
    given_up.set()
    assert ended.wait(60)
    assert sessions == []
    assert connector.each(lambda _: connector.acquire(HERE, connector.deadline()).identity["python"], [1])[0]
