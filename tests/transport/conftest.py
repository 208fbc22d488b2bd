import itertools
import subprocess

import pytest

from nodeproof.transport.connector import Connector
from nodeproof.transport.endpoint import Endpoint, TransportError
from support import needs
from support.proofs import eventually


class Client:
    """The controller's side of a lab: its own ssh_config, known_hosts and keys, free for a test to change."""

    def __init__(self, lab, directory):
        self.lab = lab
        self.directory = directory
        self.config = directory / "ssh_config"
        self.known_hosts = directory / "known_hosts"
        self.known_hosts.write_text((lab.directory / "known_hosts").read_text())
        self.host_key = (lab.directory / "host_key.pub").read_text()
        self._numbers = itertools.count()
        self.configure()

    def configure(self, first="", identity=True):
        """`first` wins over the lab's settings."""
        lines = self.lab.ssh_config.read_text().splitlines(keepends=True)
        rest = "".join(line for line in lines if identity or "Identit" not in line)
        ours = f"UserKnownHostsFile {self.known_hosts}\nGlobalKnownHostsFile /dev/null\n"
        no_default_keys = f"IdentityFile {self.directory}/absent\n"
        self.config.write_text(f"{first}\nHost *\n{ours}{no_default_keys}{rest}")

    def endpoint(self, name="cn01", user=None, options=(), **settings):
        options = (*options, "-l", user) if user else options
        return Endpoint(name, ssh_options=options, ssh_config=str(self.config), **settings)

    def log_in(self, name="cn01", accept_new_keys=False, timeout=60, **settings):
        """A session that has answered, and is closed again."""
        connector = Connector(timeout=timeout, accept_new_keys=accept_new_keys)
        try:
            with connector.session(self.endpoint(name, **settings), connector.deadline()) as session:
                return session
        finally:
            connector.close()

    def refusal(self, *arguments, **settings):
        with pytest.raises(TransportError) as caught:
            self.log_in(*arguments, **settings)
        return caught.value

    def new_key(self, kind="ed25519", passphrase=""):
        path = self.directory / f"key{next(self._numbers)}"
        size = ["-b", "2048"] if kind == "rsa" else []
        subprocess.run(["ssh-keygen", "-q", "-t", kind, *size, "-N", passphrase, "-f", path], check=True)
        return path, path.with_suffix(".pub").read_text()

    def logins(self, node):
        return self.lab.run(node, "cat /var/log/sshd.log").stdout.count("Accepted publickey")

    def add_user(self, name, shell="/bin/bash", password=None, sudoers=None):
        self.lab.run("cn01", f"useradd --create-home --shell {shell} --password '*' {name}")
        if password:
            self.lab.run("cn01", "chpasswd", f"{name}:{password}\n")
        if sudoers:
            self.lab.run("cn01", f"cat > /etc/sudoers.d/{name}", f"{name} {sudoers}\n")
        return name

    def reconfigure_sshd(self, node, lines):
        reconfigure_sshd(self.lab, node, lines)


def reconfigure_sshd(lab, node, lines):
    """Returns once sshd has started again. It listens first, and writes its pid file after that."""
    starts = "test -s /run/sshd.pid && grep -c 'Server listening on 0.0.0.0' /var/log/sshd.log"
    before = int(lab.run(node, starts).stdout)
    lab.run(node, "cat >> /etc/ssh/sshd_config && sshd -t && kill -HUP $(cat /run/sshd.pid)", lines + "\n")
    eventually(lambda: int(lab.run(node, starts, check=False).stdout or 0) > before)


@pytest.fixture(autouse=True)
def no_ssh_agent(monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)


@pytest.fixture(scope="module")
def shared_lab(start_module_lab):
    lab = start_module_lab()
    if needs.RELEASE != "bookworm":  # OpenSSH 9.8 and later shut out an address that fails as often as these tests do
        for node in ("head", "cn01"):
            reconfigure_sshd(lab, node, "PerSourcePenalties no")
    return lab


@pytest.fixture
def client(shared_lab, tmp_path):
    return Client(shared_lab, tmp_path)


@pytest.fixture
def own_client(start_lab, tmp_path):
    """Makes the client of a lab that no other test uses."""
    return lambda compute_nodes=1: Client(start_lab(compute_nodes), tmp_path)


@pytest.fixture
def connector():
    connector = Connector(keep=True)
    yield connector
    connector.close()


@pytest.fixture(params=["fabric", "ssh"])
def transport(request):
    return request.param


@pytest.fixture
def options(transport):
    """Arguments for ssh that lead to the transport under test."""
    return ("-oIdentityAgent=/dev/null",) if transport == "ssh" else ()
