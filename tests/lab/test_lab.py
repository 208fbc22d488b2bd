import socket
import subprocess
import sys
from pathlib import Path

import pytest

from nodeproof.lab.cluster import Lab
from nodeproof.lab.host import as_root
from support import needs
from support.admin import nodeproof
from support.lab_owner import ENVIRONMENT, alive, descendants, names, owner_of, parent_of
from support.proofs import eventually

SYSCTLS = ("net/ipv4/ip_local_port_range", "net/ipv4/ip_local_reserved_ports", "net/ipv4/ip_forward", "kernel/hostname")


def command_line(*arguments, stdin="", **environment):
    command = [sys.executable, "-m", "nodeproof", "lab", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, env=ENVIRONMENT | environment)


def this_machine():
    ruleset = subprocess.run(as_root([needs.program("nft"), "-s", "list", "ruleset"]), capture_output=True, check=True)
    files = [Path("/proc/self/mounts"), *(Path("/proc/sys", name) for name in SYSCTLS)]
    return socket.if_nameindex(), ruleset.stdout, [file.read_text() for file in files]


def test_up_status_exec_and_down(lab_image, tmp_path):
    place = ("--dir", tmp_path / "my lab")
    try:
        up = command_line("up", "-n", "2", "--no-slurm", "--fault", "port-range", *place)
        assert up.returncode == 0, up.stderr
        assert "cn[01-02],head are up" in nodeproof("lab", "status", *place).stdout
        script = "hostname; sysctl -n net.ipv4.ip_local_port_range; cat; exit 7"
        done = command_line("exec", *place, "cn02", "--", "sh", "-c", script, stdin="typed")
        assert (done.returncode, done.stdout.split()) == (7, ["cn02", "32768", "60999", "typed"])
        assert command_line("exec", *place, "cn01", "A=1; echo $A $(hostname)").stdout == "1 cn01\n"
        for arguments, complaint in (
            (("exec", *place, "cn03", "A=1", "B=2"), "names no command"),
            (("up", *place), "already running"),
            (("exec", *place, "cn03", "true"), "no node called cn03"),
            (("reboot", *place, "cn01"), "lab up --vm"),
        ):
            refused = nodeproof("lab", *arguments)
            assert refused.status == 2
            assert complaint in refused.stderr
    finally:
        assert nodeproof("lab", "down", *place).status == 0
    assert not place[1].exists()
    assert "no lab is running" in nodeproof("lab", "status", *place).stderr
    assert nodeproof("lab", "down", *place).status == 0


@pytest.mark.parametrize("command", ["up", "down"])
def test_a_directory_of_other_things_is_left_alone(lab_image, tmp_path, command):
    (tmp_path / "thesis").write_text("years")
    assert nodeproof("lab", command, "--dir", tmp_path).status == 2
    assert [path.name for path in tmp_path.iterdir()] == ["thesis"]


def test_a_mistyped_fault(tmp_path):
    assert "did you mean 'port-range'" in nodeproof("lab", "up", "--fault", "portrange", "--dir", tmp_path).stderr


def test_a_release_that_the_lab_lacks(tmp_path):
    refused = nodeproof("lab", "up", "--release", "jammy", "--dir", tmp_path / "lab")
    assert refused.status == 2
    assert "trixie (13), bookworm (12) and sid" in refused.stderr
    assert not (tmp_path / "lab").exists()


def test_the_host_is_unchanged(start_lab):
    before = this_machine()
    lab = start_lab(slurm=True, faults=["head-firewall"])
    lab.run("cn01", "sysctl net.ipv4.ip_local_port_range='5000 6001'; nft add table inet more; mount -t tmpfs x /mnt")
    assert lab.run("cn01", "test -w /proc/sys/vm/swappiness", check=False).returncode == 1  # that one is the host's
    assert this_machine() == before
    lab.down()
    assert this_machine() == before


@pytest.mark.parametrize("victim", ["owner", "supervisor", "first process"])
def test_a_crash_leaves_nothing(lab_image, tmp_path, victim):
    before, lab = this_machine(), Lab(tmp_path / "lab")
    with owner_of(lab) as owner:
        assert owner.stdout.readline() == b"up\n"
        first, processes = lab.state["switch"], descendants(owner.pid)
        assert names(processes).count("sshd") == 2
        pid = {"owner": owner.pid, "supervisor": parent_of(first), "first process": first}[victim]
        subprocess.run(as_root(["sh", "-c", f"kill -9 {pid}"]), check=True)
        eventually(lambda: not alive(processes))
        assert not lab.running
        assert this_machine() == before
    assert not lab.directory.exists()


def test_where_no_lab_can_start_the_demo_only_checks_this_machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = this_machine(), sorted(Path("/etc/sysctl.d").glob("*"))
    demo = command_line("demo", PATH=str(tmp_path))
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "No lab can start here: the lab needs" in demo.stdout
    assert [line for line in demo.stdout.splitlines() if line.startswith("$ ")] == ["$ nodeproof check"]
    assert "sysctl.net.ipv4.ip_local_reserved_ports" in demo.stdout
    assert f"{tmp_path}/nodeproof-demo.html" in demo.stdout.splitlines()[-1]
    assert "sysctl.net.ipv4.ip_local_reserved_ports" in (tmp_path / "nodeproof-demo.html").read_text()
    assert (this_machine(), sorted(Path("/etc/sysctl.d").glob("*"))) == before
