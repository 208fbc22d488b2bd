import logging
import secrets
import subprocess
import traceback

import pytest


@pytest.fixture
def password():
    return f"pä ss\\'\"{secrets.token_hex(8)}"


@pytest.fixture
def account(client, password):
    return lambda sudoers: client.add_user(f"u{secrets.token_hex(4)}", password=password, sudoers=sudoers)


def test_without_a_password(client, account, options):
    user = account("ALL=(ALL) NOPASSWD: ALL")
    assert client.log_in(user=user, options=options).identity["uid"] != 0
    assert client.log_in(user=user, options=options, become=True).identity["uid"] == 0
    assert client.log_in(user=user, options=options, become=True, become_user="alice").identity["uid"] == 1000


@pytest.mark.parametrize("sudoers", ["ALL=(ALL) ALL", "ALL=(ALL) NOPASSWD: ALL"])
def test_the_password_goes_to_sudo_alone(client, connector, account, password, options, caplog, capfd, sudoers):
    caplog.set_level(logging.DEBUG)
    user = account(f"{sudoers}\nDefaults logfile=/var/log/sudo.log, log_input, !compress_io")
    endpoint = client.endpoint(user=user, options=options, become=True, become_password=password)
    with connector.session(endpoint, connector.deadline()) as session:
        assert session.identity["uid"] == 0
        here = subprocess.run(["ps", "axeww"], capture_output=True, errors="replace").stdout
        there = client.lab.run("cn01", "ps axeww").stdout
    connector.close()
    logs = client.lab.run("cn01", "find /var/log -type f -newer /lab/init -exec cat {} + | tr -cd '[:print:]'").stdout
    assert "sudo -S" in there
    assert f"{user} :" in logs
    for text in (here, there, logs, caplog.text, *capfd.readouterr(), repr(endpoint)):
        assert password[-16:] not in text


def test_a_trace_of_the_command_is_not_taken_for_the_prompt(client, account, password, options):
    user = account("ALL=(ALL) NOPASSWD: ALL")
    client.lab.run("cn01", f"echo 'set -x' > /home/{user}/.bashrc")
    assert client.log_in(user=user, options=options, become=True, become_password=password).identity["uid"] == 0


@pytest.mark.parametrize("tries", [3, 1])
def test_a_wrong_password(client, account, options, tries):
    user = account("ALL=(ALL) ALL")
    client.lab.run("cn01", f"echo 'Defaults:{user} passwd_tries={tries}' >> /etc/sudoers.d/{user}")
    wrong = secrets.token_hex(8)
    error = client.refusal(user=user, options=options, become=True, become_password=wrong)
    assert str(error) == "sudo rejected the password"
    assert wrong not in "".join(traceback.format_exception(error)) + error.fix


def test_a_password_of_two_lines_is_never_sent(client, account, password):
    error = client.refusal(user=account("ALL=(ALL) ALL"), become=True, become_password=f"{password}\nmore")
    assert "line break" in str(error)


def test_a_missing_password(client, account, options):
    error = client.refusal(user=account("ALL=(ALL) ALL"), options=options, become=True)
    assert str(error) == "sudo wants a password"
    assert "-K" in error.fix


@pytest.mark.parametrize(("sudoers", "become_user", "problem"), [
    (None, "root", "this account may not use sudo"),
    ("ALL=(ALL) /usr/bin/true", "root", "sudo does not let this account run Python"),
    ("elsewhere=(ALL) ALL", "root", "sudo does not let this account run Python"),
    ("ALL=(ALL) ALL", "nobody-at-all", "sudo does not know the user to become"),
])  # fmt: skip
def test_sudo_says_no(client, account, password, sudoers, become_user, problem):
    error = client.refusal(user=account(sudoers), become=True, become_user=become_user, become_password=password)
    assert str(error) == problem
    assert error.fix


def test_requiretty(client, account):
    user = account("ALL=(ALL) NOPASSWD: ALL")
    client.lab.run("cn01", f"echo 'Defaults:{user} requiretty' >> /etc/sudoers.d/{user}")
    assert "!requiretty" in client.refusal(user=user, become=True).fix


def test_no_sudo(own_client):
    client = own_client()
    client.lab.run("cn01", "rm /usr/bin/sudo")
    assert str(client.refusal(user="alice", become=True)) == "sudo is not installed"
    assert client.log_in(user="root", become=True).identity["uid"] == 0
