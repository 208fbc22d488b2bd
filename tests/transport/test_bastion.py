import math
import subprocess
import tempfile

import pytest

from nodeproof.transport.endpoint import TransportError
from support.proofs import eventually

NODES = ["cn01", "cn02", "cn03"]
# The names resolve inside the lab alone.
BEHIND = "Host cn*\n  HostName %h\n  Port 22\n"


@pytest.fixture(scope="module")
def shared_lab(start_module_lab):
    return start_module_lab(3)


def origins(client, connector, names, options=()):
    """For each node: the transport, the node that answered and the address that it saw us come from."""

    def ask(name):
        try:
            with connector.session(client.endpoint(name, options=options), connector.deadline()) as session:
                return session.transport, session.identity["hostname"], session.identity["ssh_connection"].split()[0]
        except TransportError as error:
            return str(error)

    return connector.each(ask, names)


@pytest.mark.parametrize("given", [(), ("-J", "root@head"), ("-o", "ProxyJump=head")])
def test_nodes_share_one_bastion_connection(client, connector, transport, options, given):
    client.configure(BEHIND + ("" if given else "  ProxyJump head"))
    before = client.logins("head")
    assert origins(client, connector, NODES, (*options, *given)) == [(transport, node, "10.10.0.1") for node in NODES]
    assert client.logins("head") == before + 1


@pytest.mark.parametrize("jumps", ["  ProxyJump head,cn01", "Host cn01\n  ProxyJump head\nHost cn*\n  ProxyJump cn01"])
def test_hops_are_taken_in_order_and_once(client, connector, jumps):
    client.configure(BEHIND + jumps)
    before = client.logins("head"), client.logins("cn01")
    assert origins(client, connector, NODES[1:]) == [("fabric", node, "10.10.1.1") for node in NODES[1:]]
    assert (client.logins("head") - 1, client.logins("cn01") - 1) == before


@pytest.mark.parametrize(
    "hop", ["alice@127.0.0.1:{port}", "alice@[::ffff:127.0.0.1]:{port}", "ssh://alice@head", "%r@head"]
)
def test_ways_to_write_a_hop(client, connector, hop):
    hop = hop.format(port=client.lab.state["ports"]["head"])
    key = client.lab.directory / "id_ed25519"
    client.configure(f"{BEHIND}  ProxyJump {hop}\nHost *127.0.0.1\n  HostKeyAlias head\n  IdentityFile {key}")
    assert origins(client, connector, ["cn01"]) == [("fabric", "cn01", "10.10.0.1")]


def test_jump_none_on_the_command_line_wins(client, connector, transport, options):
    client.configure("Host cn01\n  ProxyJump head")
    assert origins(client, connector, ["cn01"], (*options, "-J", "none")) == [(transport, "cn01", "10.10.255.254")]


@pytest.mark.parametrize("changed", ["head", "cn01"])
def test_keys_are_checked_on_the_bastion_and_behind_it(client, changed):
    client.configure(BEHIND + "  ProxyJump head")
    other = {"head": "cn01", "cn01": "head"}[changed]
    client.known_hosts.write_text(f"{changed} {client.new_key()[1]}{other} {client.host_key}")
    error = client.refusal(accept_new_keys=True)
    assert str(error).startswith(("bastion head: " if changed == "head" else "") + "its host key has changed")
    assert f"ssh-keygen -R {changed} " in error.fix


def test_a_node_that_is_down_spares_the_others(client, connector, transport, options):
    client.configure(f"Host cn02\n  Port 23\n{BEHIND}  ProxyJump head")
    first, second = origins(client, connector, NODES[:2], options)
    assert (first, second) == ((transport, "cn01", "10.10.0.1"), "the bastion cannot reach it")


def test_a_bastion_that_refuses_us_is_tried_once(client, connector):
    client.configure(BEHIND + "  ProxyJump stranger@head")
    assert all(text.startswith("bastion stranger@head: login as") for text in origins(client, connector, NODES))
    assert client.lab.run("head", "grep -c '^Invalid user stranger' /var/log/sshd.log").stdout == "1\n"


def test_a_bastion_that_was_down_is_tried_again_after_a_while(client, connector):
    client.configure(BEHIND + "  ProxyJump head\nHost head\n  ProxyCommand false")
    assert origins(client, connector, ["cn01"])[0].startswith("bastion head: ")
    client.configure(BEHIND + "  ProxyJump head")
    for gateway in connector._gateways._gateways.values():
        gateway.retry_at = math.inf
    assert origins(client, connector, ["cn01"])[0].startswith("bastion head: ")
    for gateway in connector._gateways._gateways.values():
        gateway.retry_at = 0
    assert origins(client, connector, ["cn01"]) == [("fabric", "cn01", "10.10.0.1")]


def test_a_loop_is_named(client):
    client.configure("Host cn01 cn02\n  ProxyJump head\nHost head\n  ProxyJump cn02")
    assert "ProxyJump loops" in str(client.refusal())


@pytest.mark.parametrize("name", ["t", "100% " + "long" * 30])
def test_closing_ends_the_bastion_connection(client, connector, monkeypatch, name):
    (directory := client.directory / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    client.configure(BEHIND + "  ProxyJump alice@head")
    assert origins(client, connector, ["cn01"]) == [("fabric", "cn01", "10.10.0.1")]
    assert client.lab.run("head", "pgrep -u alice sshd").stdout
    connector.close()
    eventually(lambda: not client.lab.run("head", "pgrep -u alice sshd", check=False).stdout)
    eventually(lambda: subprocess.run(["pgrep", "-f", str(client.config)], capture_output=True).returncode == 1)
    assert not list(directory.iterdir())
