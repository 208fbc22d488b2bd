"""200 real nodes, a bastion with sshd's defaults, and a controller that cannot have more than 1,024 descriptors."""

import pytest

from support import misbehaving as bad
from support import needs

pytestmark = pytest.mark.slow
NODES = [f"cn{number:03}" for number in range(1, 201)]
ONLY = ("--timeout", 600, "--skip", "uniform")
NAMED = 'files: {/etc/hostname: {content: "{{ inventory_hostname }}\\n"}}'


@pytest.fixture(scope="module")
def lab(start_module_lab):
    lab = start_module_lab(len(NODES))
    assert lab.run("head", "sshd -T | grep -E '^max(startups|sessions)'").stdout.split()[1::2] == ["10", "10:30:100"]
    return lab


def run(lab, directory, role, command, *more, bastion, by_ssh, all_cores=False):
    behind = "Host cn*\n  HostName %h\n  Port 22\n  ProxyJump head\n" if bastion else ""
    (config := directory / "ssh_config").write_text(behind + lab.ssh_config.read_text())
    hosts = {node: {"ansible_ssh_extra_args": bad.SYSTEM_SSH if node in by_ssh else ""} for node in NODES}
    admin = bad.admin_of(directory / "site", config, hosts).declare(role, serial="100%")
    # Forked workers would each have descriptors of their own.
    limited = [needs.program("prlimit"), "--nofile=1024:1024", *(() if all_cores else bad.on_one_core())]
    outcome = bad.run_apart(admin, command, *ONLY, *more, through=limited)
    assert (outcome.wrong, outcome.status) == ([], 0)
    assert [result.host for result in outcome.results] == NODES
    return outcome


def test_a_bastion_serves_them_all_at_once(lab, tmp_path):
    run(lab, tmp_path, NAMED, "check", "-f", 200, bastion=True, by_ssh=(), all_cores=True)


def test_more_forks_than_there_are_descriptors_for(lab, tmp_path):
    run(lab, tmp_path, NAMED, "check", "-f", 1000, bastion=False, by_ssh=NODES)


def test_an_apply_keeps_no_more_sessions_than_it_can(lab, tmp_path):
    role = "files: {/etc/motd: {content: x}}"
    applied = run(lab, tmp_path, role, "apply --yes", bastion=True, by_ssh=NODES[::2])
    assert [(change.host, change.state) for change in applied.changes] == [(node, "done") for node in NODES]
