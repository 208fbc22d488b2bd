"""What `init` gives."""

import json
import re
import subprocess
import sys

import yaml
from jsonschema import validate

from support.admin import Admin, nodeproof

PORT_RANGE = "cat /proc/sys/net/ipv4/ip_local_port_range"


def test_a_new_site_changes_nothing_until_one_line_is_deleted(start_lab, tmp_path):
    lab = start_lab(faults=["port-range", "head-firewall"])
    assert "read_only" in nodeproof("init", tmp_path).stdout
    admin, settings = Admin(tmp_path, lab.inventory), tmp_path / "nodeproof.yml"
    admin.write("roles/own.yml", "files: {/etc/own: {content: x}}")
    admin.write("playbooks/own.yml", "[{hosts: all, roles: [own]}]")
    assert admin.apply(tmp_path / "playbooks/own.yml").status == 2
    held = admin.apply("--skip", "slurm")
    assert (held.status, lab.run("cn01", f"{PORT_RANGE}; ls /etc/own", check=False).stdout) == (2, "32768\t60999\n")
    assert all("nodeproof.yml" in outcome.stderr for outcome in (held, admin.plan("--only", "sysctl")))

    settings.write_text(settings.read_text().replace("read_only: true\n", ""))
    assert admin.apply("--skip", "slurm").status == 0
    assert lab.run("cn01", PORT_RANGE).stdout == "2048\t65000\n"


def test_no_two_sites_get_one_name(tmp_path):
    names = set()
    for parent in ("a", "b"):
        nodeproof("init", tmp_path / parent / "GPU site")
        names.add(yaml.safe_load((tmp_path / parent / "GPU site/nodeproof.yml").read_text())["name"])
    assert [name[:9] for name in names] == ["gpu-site-"] * 2


def test_each_file_names_a_schema_that_accepts_it(tmp_path):
    nodeproof("init", tmp_path)
    files = [*tmp_path.glob("roles/*"), *tmp_path.glob("playbooks/*")]
    assert len(files) > 3
    for path in files:
        named = re.match(r"# yaml-language-server: \$schema=(\S+)\n", path.read_text())[1]
        validate(yaml.safe_load(path.read_text()), json.loads((path.parent / named).read_text()))
    assert ".nodeproof/" in (tmp_path / ".gitignore").read_text().splitlines()


def test_pytest_gets_every_argument_and_gives_its_status(tmp_path):
    (tmp_path / "test_a.py").write_text("def test_good(): pass\ndef test_bad(): assert 0\n")
    command = [sys.executable, "-m", "nodeproof", "pytest", "-q", "test_a.py", "-k", "bad", "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "1 failed, 1 deselected" in done.stdout, done.stdout + done.stderr
