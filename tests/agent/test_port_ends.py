"""The listener and the dialler of `live ports`, on loopback."""

import json
import socket
import subprocess

import pytest

from nodeproof.transport import bundle
from support.proofs import eventually

TOKEN = "a" * 32


@pytest.fixture
def order(python):
    pipe = subprocess.PIPE
    with subprocess.Popen([python, "-c", bundle.program("port_ends")], stdin=pipe, stdout=pipe, text=True) as worker:

        def give(what, /, **arguments):
            print(json.dumps([what, arguments]), file=worker.stdin, flush=True)
            return json.loads(worker.stdout.readline())["done"]

        yield give


def listen(order, seconds=120):
    def on_a_free_port():
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        holders = order("listen", places=[["127.0.0.1", port, True]], token=TOKEN, name="cn01", seconds=seconds)
        return holders == ["ours"] and port

    return eventually(on_a_free_port)


@pytest.mark.parametrize(
    ("token", "name", "state"), [(TOKEN, "cn01", "open"), ("b" * 32, "cn01", "cut"), (TOKEN, "cn02", "cut")]
)
def test_only_this_runs_token_at_the_right_node_counts(order, token, name, state):
    call = {"address": "127.0.0.1", "port": listen(order), "name": name, "packet": None, "source": None}
    assert order("dial", calls=[call], token=token, patience=30)[0]["state"] == state


def test_a_wrong_token_gets_no_reply(order):
    with socket.create_connection(("127.0.0.1", listen(order)), 60) as caller, pytest.raises(ConnectionResetError):
        caller.sendall(b"b" * 32)
        caller.recv(99)


def test_a_listener_that_is_never_told_to_close_does_so_itself(order):
    port = listen(order, seconds=0.2)

    def is_free():
        with socket.socket() as other:
            try:
                other.bind(("127.0.0.1", port))
            except OSError:
                return False
            return True

    assert eventually(is_free)
