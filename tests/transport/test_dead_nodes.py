"""Deadlines are judged by how many connections were made and by coming back at all, never by the clock."""

import contextlib
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest

from nodeproof.transport.connector import Connector
from nodeproof.transport.endpoint import TransportError
from support.proofs import eventually

CONTROLLER = """
import signal, sys
from nodeproof.transport.connector import Connector
from nodeproof.transport.endpoint import Endpoint

def work(name):
    endpoint = Endpoint(name, ssh_config=sys.argv[1], ssh_options=tuple(sys.argv[2:]), become=True)
    with connector.session(endpoint, connector.deadline()) as session:
        probes = [["run", ["sh", "-c", "sleep 600 & sleep 601"], "", [], None, None]]
        session.call("probes", "answer_all", connector.deadline(), probes=probes, timeout=600)

signal.signal(signal.SIGINT, signal.default_int_handler)
connector = Connector(timeout=600)
connector.each(work, ["cn01"])
"""


@contextlib.contextmanager
def mute_server(greeting=b""):
    """Yields its port and the connections that it has taken."""
    taken = []

    def serve():
        with contextlib.suppress(OSError):
            while True:
                taken.append(listener.accept()[0])
                taken[-1].sendall(greeting)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1], taken
        listener.shutdown(socket.SHUT_RDWR)
    for connection in taken:
        connection.close()


@contextlib.contextmanager
def controller(client, *options):
    with subprocess.Popen([sys.executable, "-c", CONTROLLER, client.config, *options]) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_closed_port(client, options):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        error = client.refusal(options=(*options, "-p", str(reserved.getsockname()[1])))
    assert "Connection refused" in str(error)
    assert "node is up" in error.fix


@pytest.mark.parametrize("greeting", [b"", b"SSH-2.0-OpenSSH_9.2\r\n"])
def test_a_mute_node_costs_one_deadline(client, options, greeting, capfd):
    with mute_server(greeting) as (port, taken):
        error = client.refusal(options=(*options, "-p", str(port)), timeout=2)
    assert "no answer in time" in str(error) or "timed out" in str(error)
    assert "node is up" in error.fix
    assert len(taken) <= 1
    assert capfd.readouterr().err == ""


def test_a_mute_bastion_costs_one_deadline_for_all(client):
    connector = Connector(forks=1, timeout=2)

    def refusal(_):
        with pytest.raises(TransportError) as caught:
            connector.acquire(client.endpoint(), connector.deadline())
        return str(caught.value)

    with mute_server() as (port, taken), contextlib.closing(connector):
        client.configure(f"Host cn01\n  ProxyJump head\nHost head\n  Port {port}")
        assert all(text.startswith("bastion head: ") for text in connector.each(refusal, range(5)))
    assert len(taken) <= 1


def test_a_login_script_that_hangs(client, transport, options):
    user = client.add_user(f"hung-{transport}")
    client.lab.run("cn01", f"echo 'cat > /dev/null' > /home/{user}/.bashrc")
    assert "no answer in time" in str(client.refusal(user=user, options=options, timeout=2))


def test_a_node_that_hangs_in_mid_answer(client, connector, options):
    half = "head -c 100000 /dev/zero > /proc/$PPID/fd/1; kill -STOP $PPID"
    with connector.session(client.endpoint(options=options), connector.deadline()) as session:
        probes = [["run", ["sh", "-c", half], "", [], None, None]]
        with pytest.raises(TransportError, match="stopped answering"):
            session.call("probes", "answer_all", time.monotonic() + 2, probes=probes, timeout=1)
        with pytest.raises(TransportError, match="connection was lost"):
            session.call("probes", "answer_all", connector.deadline(), probes=[], timeout=1)
    with connector.session(client.endpoint(options=options), connector.deadline()) as fresh:
        assert fresh.call("probes", "answer_all", connector.deadline(), probes=[], timeout=1) == []


def test_a_link_that_goes_dark_during_a_large_request(own_client, connector, options):
    client = own_client()
    with connector.session(client.endpoint(options=options), connector.deadline()) as session:
        client.lab.run("cn01", "nft insert rule inet filter input tcp dport 22 drop")
        with pytest.raises(TransportError, match="stopped answering"):
            session.call("text", "to_bytes", time.monotonic() + 2, text="x" * (16 << 20))


def test_an_agent_that_dies(client, connector, options):
    with connector.session(client.endpoint(options=options), connector.deadline()) as session:
        probes = [["run", ["sh", "-c", "kill -KILL $PPID"], "", [], None, None]]
        with pytest.raises(TransportError, match="connection was lost"):
            session.call("probes", "answer_all", connector.deadline(), probes=probes, timeout=30)


def test_nothing_is_left_on_the_node(own_client, connector, options):
    client = own_client()
    client.add_user("admin", sudoers="ALL=(ALL) NOPASSWD: ALL")

    def files():
        sudos_own = "-path /run -prune -o -name .sudo_as_admin_successful"
        return client.lab.run("cn01", f"find / /dev/shm -xdev {sudos_own} -o -print | sort").stdout

    def programs():
        names = client.lab.run("cn01", "ps -e -o args= | grep -E '^(sleep 60|sudo|/usr/bin/python3)'", check=False)
        return names.stdout

    before = files()
    with connector.session(client.endpoint(options=options), connector.deadline()) as session:
        probes = [["run", ["sh", "-c", "sleep 602 &"], "", [], None, None], ["glob", "read", "/etc/sysctl.d/*"]]
        session.call("probes", "answer_all", connector.deadline(), probes=probes, timeout=30)
        assert "python3" in programs()
    connector.close()
    eventually(lambda: not programs())

    with controller(client, *options, "-l", "admin") as process:
        eventually(lambda: "sleep 601" in programs())
        process.kill()
        eventually(lambda: not programs())
    assert files() == before


def test_ctrl_c_does_not_wait_for_a_mute_node(client):
    with mute_server() as (port, taken), controller(client, "-p", str(port)) as process:
        eventually(lambda: taken)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
