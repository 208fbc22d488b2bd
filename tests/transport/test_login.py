import random
import socket
import subprocess

import pytest

from nodeproof.agent.text import to_bytes, to_text
from nodeproof.transport.endpoint import TransportError
from support.proofs import eventually


@pytest.fixture
def ssh_agent(tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("a") / "s"
    with subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        eventually(path.exists)
        monkeypatch.setenv("SSH_AUTH_SOCK", str(path))
        yield lambda *keys: subprocess.run(["ssh-add", "-q", *keys], check=True)
        process.terminate()


def authorize(client, public):
    client.lab.run("cn01", "cat >> /etc/ssh/authorized_keys", public)


def test_fabric_makes_one_connection_for_each_node(client, connector):
    nodes = ["head", "cn01"]

    def ask(name):
        with connector.session(client.endpoint(name), connector.deadline()) as session:
            probes = [["one", "value", "/etc/hostname"], ["run", ["printenv", "SSH_CONNECTION"], "", [], None, None]]
            name, connection = session.call("probes", "answer_all", connector.deadline(), probes=probes, timeout=30)
            assert connection["stdout"].strip() == session.identity["ssh_connection"]
            return session.transport, name["text"]

    def connections():
        script = "awk '/^Tcp: [0-9]/ {print $7}' /proc/net/snmp"  # the kernel's count of those accepted
        return [int(client.lab.run(node, script).stdout) for node in nodes]

    before = connections()
    for _ in range(3):
        assert connector.each(ask, nodes) == [("fabric", "head\n"), ("fabric", "cn01\n")]
    assert connections() == [count + 1 for count in before]


def test_a_kept_session_is_not_lent_to_another_user(client, connector):
    for user, uid in [("root", 0), ("alice", 1000), ("root", 0)]:
        with connector.session(client.endpoint(user=user), connector.deadline()) as session:
            assert session.identity["uid"] == uid


def test_megabytes_of_binary_data_arrive_whole(client, connector, options):
    data = random.Random(1).randbytes(2 << 20)
    with connector.session(client.endpoint(options=options), connector.deadline()) as session:
        probes = [["run", ["cat"], to_text(data), [], None, None]]
        [answer] = session.call("probes", "answer_all", connector.deadline(), probes=probes, timeout=50)
    assert to_bytes(answer["stdout"]) == data


def test_include_and_match_are_honoured(client):
    (client.directory / "users.conf").write_text("Match final originalhost cn01\n  ConnectTimeout 50\n")
    (client.directory / "more.conf").write_text("Host cn01\n  User alice # not root\n  ProxyJump none\n")
    client.configure(f"Include {client.directory}/*.conf")
    session = client.log_in()
    assert (session.transport, session.identity["uid"]) == ("fabric", 1000)


def test_a_broken_ssh_config_is_named_with_its_line(client):
    client.configure("Prot 22")
    assert f"{client.config}: line 1" in str(client.refusal())


def test_settings_meant_for_a_terminal_do_no_harm(client, transport, options):
    client.configure("RequestTTY force\nRemoteCommand tmux")
    assert client.log_in(options=(*options, "-tt"), timeout=20).transport == transport


def test_a_proxy_command_goes_to_the_systems_ssh(client):
    client.configure(f"ProxyCommand ssh -F {client.lab.ssh_config} -W %n:22 head")
    session = client.log_in()
    assert (session.transport, session.identity["ssh_connection"].split()[0]) == ("ssh", "10.10.0.1")


@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
def test_fabric_uses_other_key_types(client, kind):
    key, public = client.new_key(kind)
    authorize(client, public)
    client.configure(identity=False)
    assert client.log_in(options=("-i", str(key))).transport == "fabric"


@pytest.mark.parametrize("locked", [False, True])
def test_a_refused_login_says_who_and_what_to_do(client, locked):
    key, public = client.new_key(passphrase="not given" if locked else "")
    authorize(client, public if locked else "")
    client.configure(f"IdentityFile {key}", identity=False)
    error = client.refusal(user="alice")
    assert str(error).startswith("login as alice was refused")
    assert "ssh-agent" in error.fix


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_a_key_held_only_by_the_agent(client, ssh_agent, connector, kind):
    key, public = client.new_key(kind)
    authorize(client, public)
    ssh_agent(client.new_key()[0], key)
    key.unlink()
    client.configure(identity=False)
    assert connector.each(lambda _: client.log_in().transport, range(4)) == ["fabric"] * 4
    client.configure("IdentitiesOnly yes", identity=False)
    assert "was refused" in str(client.refusal())


def test_the_named_key_is_tried_first_in_a_crowded_agent(client, ssh_agent):
    key, public = client.new_key()
    authorize(client, public)
    ssh_agent(*(client.new_key()[0] for _ in range(8)), key)
    key.unlink()
    client.configure(f"IdentityFile {key}", identity=False)
    assert client.log_in().transport == "fabric"


def test_an_agent_that_is_gone_is_passed_over(client, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(client.directory / "gone"))
    assert client.log_in().transport == "fabric"


def test_an_agent_that_is_stuck_is_named(client, monkeypatch, tmp_path_factory):
    with socket.socket(socket.AF_UNIX) as stuck:
        stuck.bind(path := str(tmp_path_factory.mktemp("a") / "s"))
        stuck.listen()
        monkeypatch.setenv("SSH_AUTH_SOCK", path)
        assert str(client.refusal(timeout=5)) == "ssh-agent does not answer"


def test_user_certificates(own_client, ssh_agent):
    client = own_client()
    (authority, public), (key, _) = client.new_key(), client.new_key()
    client.lab.run("cn01", "cat > /etc/ssh/user_ca", public)
    client.reconfigure_sshd("cn01", "TrustedUserCAKeys /etc/ssh/user_ca")
    subprocess.run(["ssh-keygen", "-q", "-s", authority, "-I", "admin", "-n", "alice", f"{key}.pub"], check=True)
    beside, apart = key.with_name(f"{key.name}-cert.pub"), client.directory / "certificate"

    client.configure(f"IdentityFile {key}", identity=False)
    assert client.log_in(user="alice").identity["uid"] == 1000

    beside.rename(apart)
    assert "was refused" in str(client.refusal(user="alice"))
    client.configure(f"IdentityFile {key}\nCertificateFile {apart}", identity=False)
    assert client.log_in(user="alice").transport == "ssh"

    apart.rename(beside)
    ssh_agent(key)
    client.configure(identity=False)
    assert client.log_in(user="alice").identity["uid"] == 1000


def test_an_algorithm_that_paramiko_lacks_goes_to_the_systems_ssh(client):
    client.configure("Ciphers chacha20-poly1305@openssh.com\nKexAlgorithms sntrup761x25519-sha512@openssh.com")
    assert client.log_in().transport == "ssh"


def test_an_address_family_that_the_kernel_lacks_is_passed_over(client, monkeypatch):
    look_up = socket.getaddrinfo
    unsupported = (socket.AF_UNSPEC, socket.SOCK_STREAM, 0, "", ("::1", 0))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments: [unsupported, *look_up(*arguments)])
    assert client.log_in().transport == "fabric"


def test_tcsh_and_chatter_at_login(own_client, transport, options):
    client = own_client()
    client.add_user("carol", "/usr/bin/tcsh", "it's $ecret!", "ALL=(ALL) ALL")
    client.lab.run("cn01", "echo 'Permission denied to all others' > /etc/issue.net")
    client.reconfigure_sshd("cn01", "Banner /etc/issue.net")
    chatter = "echo Welcome\nprintf 'quota \\377 {'\nsh -c 'echo warning >&2'\n"
    client.lab.run("cn01", "cat > /home/carol/.cshrc", chatter)
    session = client.log_in(user="carol", options=options, become=True, become_password="it's $ecret!")
    assert (session.transport, session.identity["uid"]) == (transport, 0)
    assert session.identity["ssh_connection"].split()[2:] == ["10.10.1.1", "22"]


def test_a_login_script_that_floods_standard_error_later(client, connector, transport, options):
    user = client.add_user(f"flood-{transport}")
    script = "(until [ -e ~/go ]; do sleep 0.1; done; head -c 8000000 /dev/zero >&2; echo noise; touch ~/done) &\n"
    client.lab.run("cn01", f"cat > /home/{user}/.bashrc", script)
    wait = f"cd /home/{user}; touch go; until [ -e done ]; do sleep 0.1; done; echo through"
    with connector.session(client.endpoint(user=user, options=options), connector.deadline()) as session:
        probes = [["run", ["sh", "-c", wait], "", [], None, None]]
        [answer] = session.call("probes", "answer_all", connector.deadline(), probes=probes, timeout=40)
    assert answer.get("stdout") == "through\n"


def test_a_login_that_is_turned_away_quotes_the_node(client, options, transport):
    user = client.add_user(f"barred-{transport}")
    client.lab.run("cn01", f"cat > /home/{user}/.bashrc", "echo You are not allowed to use this node; exit 1\n")
    error = client.refusal(user=user, options=options)
    assert str(error) == "the agent did not start: You are not allowed to use this node"


def test_no_python(own_client, options):
    client = own_client()
    client.lab.run("cn01", "mv /usr/bin/python3 /usr/bin/other-python")
    error = client.refusal(options=options)
    assert str(error) == "no Python 3.6 or later"
    assert "ansible_python_interpreter" in error.fix
    with pytest.raises(TransportError, match="at /opt/python"):
        client.log_in(options=options, python="/opt/python")
    assert client.log_in(options=options, python="other-python").identity["hostname"] == "cn01"
    client.lab.run("cn01", "mv /usr/bin/other-python /tmp/p; ln -s /usr/bin/python3.1? /usr/libexec/platform-python")
    assert client.log_in(options=options).identity["hostname"] == "cn01"
