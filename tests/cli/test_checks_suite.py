"""`pytest checks` in a fresh site."""

import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from nodeproof.commands.example_site import copy_example
from support.admin import Admin
from support.needs import CHECKOUT

OWN_TESTS = """
import pytest

def test_host_is_the_node(host, node):
    assert host.check_output("hostname") == node.name
    assert host.check_output("printf %s", "a 'b' $c") == "a 'b' $c"

@pytest.mark.hosts("login")
def test_login_only(host):
    assert not host.exists("nvidia-smi")
"""


@pytest.fixture
def suite(lab, tmp_path):
    copy_example(tmp_path)
    (tmp_path / "checks/test_own.py").write_text(OWN_TESTS)

    def run():
        command = [sys.executable, "-m", "pytest", "checks", "-v", f"--inventory={lab.inventory}"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done, dict(re.findall(r"^\S+::(\S+) ([A-Z]+) ", done.stdout, re.MULTILINE))

    return run


def test_a_healthy_lab_passes_over_one_connection_per_node(lab, suite):
    done, outcomes = suite()
    assert done.returncode == 0, done.stdout
    wanted = ["test_role[cn01-gpu.count]", "test_host_is_the_node[head]", "test_login_only[head]", "test_all_reduce"]
    assert [outcomes[name] for name in wanted] == ["PASSED"] * 4
    assert "test_login_only[cn01]" not in outcomes
    assert lab.run("cn01", "grep -c Accepted /var/log/sshd.log").stdout == "1\n"


def test_faults_and_dead_nodes_fail(lab, suite):
    lab.run("head", "sysctl -w net.ipv4.ip_local_port_range='4000 5001'")
    lab.run("cn01", "kill $(cat /run/sshd.pid)")
    done, outcomes = suite()
    assert done.returncode == 1
    wanted = ["test_role[head-sysctl.net.ipv4.ip_local_port_range]", "test_role[cn01-connection]", "test_all_reduce"]
    assert [outcomes[name] for name in [*wanted, "test_no_file_stops_logins[cn01]"]] == ["FAILED"] * 4
    assert "found: 4000 5001" in done.stdout


@pytest.mark.slow
def test_the_job_passes_and_then_fails_with_its_stage(start_lab, tmp_path):
    lab = start_lab(slurm=True)
    copy_example(tmp_path)
    command = [sys.executable, "-m", "pytest", "checks/test_job.py", f"--inventory={lab.inventory}"]
    healthy = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert healthy.returncode == 0, healthy.stdout
    assert "1 passed" in healthy.stdout, healthy.stdout
    lab.run("cn01", "chown root /home/alice")
    broken = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert broken.returncode == 1
    assert "found: fails at stage home" in broken.stdout


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["-k", "good", "--limit=here"], "partial run: 1 of 2 role checks, 1 of 2 nodes"),
        (["-m", "not live"], None),
    ],
)
def test_a_narrowed_session_says_so_and_a_whole_one_does_not(tmp_path, arguments, said):
    site = Admin(tmp_path).declare(f"files: {{{tmp_path}/good: {{}}, {tmp_path}/other: {{}}}}")
    site.write("inventory/hosts", "here ansible_connection=local\nthere ansible_connection=local\n")
    for name in ("good", "other"):
        site.write(name, "")
    shutil.copytree(CHECKOUT / "checks", tmp_path / "checks", ignore=shutil.ignore_patterns("test_site.py"))
    command = [sys.executable, "-m", "pytest", "checks", "--junitxml=junit.xml", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    in_junit = [each.get("value") for each in ElementTree.parse(tmp_path / "junit.xml").iter("property")]
    assert re.findall("^nodeproof: (.*)", done.stdout, re.MULTILINE) == in_junit == ([said] if said else [])
