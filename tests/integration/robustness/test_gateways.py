"""Two groups of nodes, each behind its own gateway, of which the west one dies."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support import misbehaving as bad
from support.misbehaving import statuses, why_lost
from support.proofs import eventually

ROLE = """
    commands:
      way: {check: "echo ${SSH_CONNECTION%% *}", output: "{{ gateway_address }}", timeout: 600}
      wait: {check: "touch /lab/asked; while [ -e /lab/hold ]; do sleep 0.1; done", timeout: 600}
"""
GATEWAYS = {"cn02": "cn01", "cn03": "head", "cn04": "cn01", "cn05": "head"}
ADDRESSES = {"head": "10.10.0.1", "cn01": "10.10.1.1"}
EAST, WEST = ("cn03", "cn05"), ("cn02", "cn04")
DIE = "[ -e /lab/init ] && kill -KILL -1"


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(5)


@pytest.fixture(params=["", bad.SYSTEM_SSH], ids=["fabric", "ssh"])
def admin(lab, tmp_path, request):
    lab.run("cn01", "pgrep -f '^sshd.*listener' || /usr/sbin/sshd -E /var/log/sshd.log")
    eventually(lambda: lab.run("cn01", "ss -Hltn sport = :22").stdout)
    lab.run("cn02", "rm -f /lab/asked /lab/hold")
    behind = f"Host {' '.join(GATEWAYS)}\n  HostName %h\n  Port 22\n"
    (config := tmp_path / "ssh_config").write_text(behind + lab.ssh_config.read_text())
    hosts = {
        node: {"ansible_ssh_extra_args": f"-J {gateway} {request.param}", "gateway_address": ADDRESSES[gateway]}
        for node, gateway in GATEWAYS.items()
    }
    return bad.admin_of(tmp_path / "site", config, hosts).declare(ROLE)


def require_passes(run, nodes):
    for node in nodes:
        assert statuses(run, node) == {"commands.way": "pass", "commands.wait": "pass"}


def test_each_group_goes_through_its_own(admin):
    require_passes(admin.check("--timeout", 300), GATEWAYS)


def test_one_that_is_dead_costs_its_own_group(lab, admin):
    lab.run("cn01", DIE)
    run = bad.run_apart(admin, "check", "--timeout", 300)
    require_passes(run, EAST)
    assert all(why_lost(run, node).startswith("bastion cn01: ") for node in WEST)
    assert run.status == 3


def test_one_that_dies_costs_the_nodes_being_read_and_those_to_come(lab, admin):
    lab.run("cn02", "touch /lab/hold")
    with ThreadPoolExecutor() as background:
        running = background.submit(bad.run_apart, admin, "check", "--timeout", 600, "-f", 1)
        eventually(lambda: lab.run("cn02", "test -e /lab/asked", check=False).returncode == 0, 300)
        lab.run("cn01", DIE)
        run = running.result()
    require_passes(run, EAST)
    assert why_lost(run, "cn02") == "the connection through cn01 was lost"
    assert why_lost(run, "cn04").startswith("bastion cn01: ")
    assert run.status == 3
