"""The same node gives the same results, however it is reached."""

import shlex

import pytest

from nodeproof.transport.session import Session
from support import misbehaving as bad
from support.changes import content

ROLE = """
    sysctl: {net.ipv4.tcp_retries2: 9, net.ipv4.ip_local_port_range: 2048 65000}
    files: {/etc/motd: {content: "Grüße\\n"}, /etc/large: {content: "small\\n", mode: "0600"}}
    packages: {rdma-core: present}
    firewall: {deny: {ports: 7000, from: 0.0.0.0/0}}
    gpu: {count: 2}
    commands: {loud: {check: "echo out; echo err >&2; exit 3"}}
    check_only: [commands.*]
    warn_only: [commands.*]
"""
LARGE = r"printf '\377\0\r\n~.\n' > /etc/large; head -c 3000000 /dev/zero | tr '\0' x >> /etc/large"
FAILING = {"sysctl.net.ipv4.tcp_retries2", "files./etc/motd", "files./etc/large", "firewall.deny.tcp:7000:0.0.0.0/0"}
ROUTES = ["fabric", "ssh", "fabric-bastion", "ssh-bastion", "local"]


@pytest.fixture(scope="module")
def lab(start_module_lab):
    lab = start_module_lab()
    lab.run("cn01", LARGE)
    return lab


def admin_by(route, lab, directory):
    transport, _, bastion = route.partition("-")
    behind = "Host cn01\n  HostName %h\n  Port 22\n  ProxyJump head\n" if bastion else ""
    (config := directory / "ssh_config").write_text(behind + lab.ssh_config.read_text())
    variables = {"ansible_ssh_extra_args": bad.SYSTEM_SSH if transport == "ssh" else ""}
    if transport == "local":
        # A local agent, in the node's namespaces: the others can be compared with it, and this machine is not changed.
        enter = lab.enter("cn01", ["env", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", "python3"])
        (python := directory / "python").write_text(f'#!/bin/sh\nexec {shlex.join(enter)} "$@"')
        python.chmod(0o755)
        variables = {"ansible_connection": "local", "ansible_python_interpreter": str(python)}
    return bad.admin_of(directory / "site", config, {"cn01": variables}).declare(ROLE)


@pytest.fixture(scope="module")
def reference(lab, tmp_path_factory):
    return admin_by("fabric", lab, tmp_path_factory.mktemp("reference")).plan("--timeout", 300)


@pytest.fixture(params=ROUTES)
def admin(lab, reference, tmp_path, request, monkeypatch):
    def bastion_logins():
        return lab.run("head", "cat /var/log/sshd.log").stdout.count("Accepted publickey")

    used, close, before = set(), Session.close, bastion_logins()
    monkeypatch.setattr(Session, "close", lambda session: (used.add(session.transport), close(session))[1])
    yield admin_by(request.param, lab, tmp_path)
    assert (used, bastion_logins() > before) == ({request.param.partition("-")[0]}, "bastion" in request.param)


def test_check(admin, reference):
    run = admin.check("--timeout", 300)
    assert {result.check for result in run.results if result.status == "fail"} == FAILING
    assert run.result("commands.loud").message == "out\nerr"
    assert run.status == 1
    assert run.results == reference.results


def test_apply_and_rollback(lab, admin, reference):
    state = "sha256sum /etc/large /etc/nftables.conf; nft list ruleset; sysctl net.ipv4.tcp_retries2"
    before = lab.run("cn01", state).stdout
    applied = admin.apply("--timeout", 300)
    made = content(lab, "cn01", "/etc/motd")
    undone = admin.run("rollback --yes", "--timeout", 300)
    assert (applied.status, made) == (0, "Grüße\n")
    assert [(each.diff, each.state) for each in applied.changes] == [(each.diff, "done") for each in reference.changes]
    assert (undone.status, lab.run("cn01", state).stdout) == (0, before)
