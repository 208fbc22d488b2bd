import shlex
import subprocess

import pytest


@pytest.mark.parametrize("hashed", [False, True])
def test_a_known_key_is_accepted(client, transport, options, hashed):
    if hashed:
        subprocess.run(["ssh-keygen", "-H", "-f", client.known_hosts], check=True, capture_output=True)
        assert "cn01 " not in client.known_hosts.read_text()
    assert client.log_in(options=options).transport == transport


@pytest.mark.parametrize("lines", ["cn*  {good}", "cn01 {stale}cn01 {good}", "junk\n@revoked * {stale}a,cn01 {good}"])
def test_fabric_reads_known_hosts_as_ssh_does(client, lines):
    client.known_hosts.write_text(lines.format(good=client.host_key, stale=client.new_key()[1]))
    assert client.log_in().transport == "fabric"


def test_a_key_is_found_under_address_and_port(client):
    port = client.lab.state["ports"]["cn01"]
    client.config.write_text(client.config.read_text().replace("HostKeyAlias cn01", ""))
    client.known_hosts.write_text(f"[127.0.0.1]:{port} {client.host_key}")
    assert client.log_in().transport == "fabric"


@pytest.mark.parametrize("lines", ["", "head {good}", "*,!cn01 {good}"])
def test_an_unknown_key_is_refused(client, lines):
    client.known_hosts.write_text(text := lines.format(good=client.host_key))
    before = client.logins("cn01")
    error = client.refusal()
    assert str(error) == "its host key is not in known_hosts"
    assert "--accept-new-host-keys" in error.fix
    assert (client.known_hosts.read_text(), client.logins("cn01")) == (text, before)


@pytest.mark.parametrize("by_flag", [True, False])
def test_a_new_key_is_recorded_when_asked(client, by_flag):
    client.known_hosts.write_text("")
    client.configure("" if by_flag else "StrictHostKeyChecking accept-new")
    assert client.log_in(accept_new_keys=by_flag).identity["hostname"] == "cn01"
    assert client.host_key.split()[1] in client.known_hosts.read_text()
    client.configure()
    assert client.log_in().transport == "fabric"


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa"])
@pytest.mark.parametrize("lenient", [False, True])
def test_a_changed_key_is_always_refused(client, options, kind, lenient):
    client.known_hosts.write_text(text := f"cn01 {client.new_key(kind)[1]}")
    client.configure("StrictHostKeyChecking no" if lenient else "")
    before = client.logins("cn01")
    assert "host key has changed" in str(client.refusal(options=options, accept_new_keys=lenient))
    assert (client.known_hosts.read_text(), client.logins("cn01")) == (text, before)


def test_the_advice_for_a_changed_key_works(client, options):
    client.known_hosts.write_text(f"cn01 {client.new_key()[1]}")
    command = shlex.split(client.refusal(options=options).fix.partition("old one: ")[2])
    assert command == ["ssh-keygen", "-R", "cn01", "-f", str(client.known_hosts)]
    subprocess.run(command, check=True, capture_output=True)
    assert client.log_in(accept_new_keys=True).identity["hostname"] == "cn01"


@pytest.mark.parametrize("lines", ["@revoked * {key}", "cn01 {key}@revoked * {key}"])
def test_a_revoked_key_is_refused(client, options, lines):
    client.known_hosts.write_text(lines.format(key=client.host_key))
    error = client.refusal(options=options, accept_new_keys=True)
    assert str(error) == "its host key is revoked"
    assert "new host key" in error.fix


def test_a_key_is_revoked_under_any_name_of_its_type(client):
    client.known_hosts.write_text(f"cn01 {client.host_key}@revoked cn01 rsa-sha2-512 {client.host_key.split()[1]}\n")
    assert str(client.refusal()) == "its host key is revoked"


def test_a_revocation_list_is_honoured(client):
    client.configure(f"RevokedHostKeys {client.lab.directory}/host_key.pub")
    assert str(client.refusal()) == "its host key is revoked"


def test_fabric_asks_for_the_key_type_that_is_known(own_client):
    client = own_client()
    client.lab.run("cn01", "ssh-keygen -q -t rsa -b 2048 -N '' -f /etc/ssh/rsa")
    client.reconfigure_sshd("cn01", "HostKey /etc/ssh/rsa")
    client.known_hosts.write_text("cn01 " + client.lab.run("cn01", "cat /etc/ssh/rsa.pub").stdout)
    assert client.log_in().transport == "fabric"


@pytest.mark.parametrize(("principal", "validity", "problem"), [
    ("cn01", "-1d:+1d", None),
    ("cn01", "-2d:-1d", "its host certificate is not valid: expired"),
    ("cn02", "-1d:+1d", "its host certificate is not valid: name is not a listed principal"),
])  # fmt: skip
def test_host_certificates(own_client, principal, validity, problem):
    client = own_client()
    authority, public = client.new_key()
    (key := client.directory / "host.pub").write_text(client.host_key)
    sign = ["ssh-keygen", "-q", "-s", authority, "-h", "-I", "node", "-n", principal, "-V", validity, key]
    subprocess.run(sign, check=True)
    client.lab.run("cn01", "cat > /etc/ssh/cert.pub", (client.directory / "host-cert.pub").read_text())
    client.reconfigure_sshd("cn01", "HostCertificate /etc/ssh/cert.pub")
    client.known_hosts.write_text(f"@cert-authority cn* {public}")
    if problem:
        assert str(client.refusal()) == problem
    else:
        assert client.log_in().transport == "ssh"
