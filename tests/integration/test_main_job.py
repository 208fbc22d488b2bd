"""The example site against a lab with three planted faults, each proved by other means to be there and then gone."""

import sqlite3

from nodeproof.commands.example_site import copy_example
from nodeproof.lab.blueprint import FAULTS
from support.admin import Admin
from support.proofs import connects, jobs_share

NODES = ("head", "cn01", "cn02", "cn03")


def port_range(lab, node):
    return lab.run(node, "cat /proc/sys/net/ipv4/ip_local_port_range").stdout.split()


def test_planted_faults_are_found_explained_and_fixed(start_lab, tmp_path):
    lab = start_lab(3, slurm=True, faults=FAULTS)
    copy_example(tmp_path)
    admin = Admin(tmp_path, lab.inventory)
    assert [port_range(lab, node) for node in NODES] == [["32768", "60999"]] * 4
    assert not connects(lab, "cn01", "head", 29500)
    assert not jobs_share(lab)

    check = admin.check()
    assert check.status == 1
    assert "/etc/sysctl.conf:2" in check.result("sysctl.net.ipv4.ip_local_port_range", "cn02").message
    assert "drop policy of inet filter input" in check.result("firewall.allow", "head").message
    assert "no DefMemPerCPU" in check.result("slurm.sharing", "head").message
    blocked = admin.run("live collective", "--backend", "tcp", "--deadline", "3", "--launcher", "ssh")
    assert (blocked.status, blocked.json["blamed"]["nodes"]) == (1, ["head"])

    plan = admin.plan()
    assert plan.status == 1
    assert {change.host for change in plan.changes if "+DefMemPerCPU=4096" in change.diff} == set(NODES)
    assert "New jobs without --mem get 4096 MB" in admin.text("plan").stdout
    assert port_range(lab, "cn01") == ["32768", "60999"]
    assert lab.run("cn01", "ls /var/lib/nodeproof", check=False).returncode

    applied = admin.fix()
    assert [(c.host, c.diff) for c in applied.changes] == [(c.host, c.diff) for c in plan.changes]
    assert [port_range(lab, node) for node in NODES] == [["2048", "65000"]] * 4
    assert connects(lab, "cn01", "head", 29500)
    assert jobs_share(lab)
    assert len({lab.run(node, "cat /etc/slurm/slurm.conf").stdout for node in NODES}) == 1

    for node in NODES:
        lab.run(node, "sysctl --system; nft -f /etc/nftables.conf")
    assert port_range(lab, "cn03") == ["2048", "65000"]
    assert connects(lab, "cn01", "head", 65000)
    assert not connects(lab, "cn01", "head", 65001)
    assert admin.check().status == 0
    assert admin.run("live collective", "--backend", "tcp").status == 0
    assert admin.run("live collective", "--size", "1M").status == 0

    assert lab.run("cn01", f"ls /var/lib/nodeproof/journal/{applied.json['run']}").stdout
    database = sqlite3.connect(tmp_path / ".nodeproof/history.sqlite")
    assert database.execute("PRAGMA user_version").fetchone()[0] >= 1
    database.close()
