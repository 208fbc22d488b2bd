"""Noise, and short outages, at the worst moment."""

import time
from types import SimpleNamespace

import pytest

from nodeproof.transport import limits
from nodeproof.transport.endpoint import NODE_DOWN, NodeDown, TransportError
from nodeproof.transport.ssh import bastions

CHATTER = "(while echo tick; do sleep 0.001; done) </dev/null &"


def user_who_runs(client, name, script):
    client.lab.run("cn01", f"cat > /home/{client.add_user(name)}/.bashrc", script)
    return name


def test_a_background_job_of_the_login_spoils_no_long_answer(client, connector, transport, options):
    user = user_who_runs(client, f"noisy-{transport}", CHATTER)
    deadline = time.monotonic() + 600
    with connector.session(client.endpoint(user=user, options=options), deadline) as session:
        for _ in range(3):
            said = session.call("processes", "run", deadline, argv=["seq", "500000"], timeout=300)["stdout"]
            assert said.count("\n") == 500000


def test_pieces_without_end_are_too_large(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ANSWER", 1000)
    inbox = limits.Inbox(b"MARK")
    for _ in range(9):
        inbox.add(b"MARK+" + b"x" * 100 + b"\n")
        assert inbox.line() is None
    with pytest.raises(TransportError, match="too large"):
        inbox.add(b"MARK+" + b"x" * 100 + b"\n")
    inbox.close()


def test_a_connection_that_dies_during_the_login_is_not_blamed_on_python(client):
    user = user_who_runs(client, "cut-off", "sleep 1; kill -KILL $PPID $$")
    error = client.refusal(user=user)
    assert (str(error), error.fix) == ("the connection was lost while logging in", NODE_DOWN)


def test_a_login_that_just_ends_is_no_lost_connection(client):
    assert str(client.refusal(user=user_who_runs(client, "leaver", "exit 1"))) == "the agent did not start"


@pytest.mark.parametrize(("takes", "pause"), [(0.1, 2), (60, 15)])
def test_a_bastion_that_fails_quickly_is_soon_tried_again(monkeypatch, takes, pause):
    now, attempts = [0.0], []

    def connect(*_):
        attempts.append(now[0])
        now[0] += takes
        raise NodeDown("down")

    monkeypatch.setattr(bastions, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(bastions.Gateways, "_connect", connect)
    own = bastions.Gateways(accept_new_keys=False)
    for now[0] in (0, takes + pause - 0.5, takes + pause + 0.5):
        with pytest.raises(TransportError, match="bastion head: down"):
            own.reach(("head",), None, time.monotonic() + 600)
    own.close()
    assert attempts == [0, takes + pause + 0.5]
