import json

import pytest

from support.admin import Admin
from support.proofs import connects
from support.slurm import configure

NET = "network: {cluster_subnet: [10.10.0.0/16, 10.20.0.0/16]}\n"
WIDE = "sysctl: {net.ipv4.ip_local_port_range: 2048 65000, net.ipv4.ip_local_reserved_ports: '%s'}\n"
RANGE = WIDE % "2049,6379,6817-6819,28028,29400,29500"


def allow(ports, sources="[10.10.0.0/16, 10.20.0.0/16]"):
    return f"firewall: {{allow: [{{ports: {ports}, from: {sources}}}]}}\n"


def declare_apart(admin, compute, head):
    admin.write("roles/compute.yml", compute)
    admin.write("roles/head.yml", head or "vars: {}")
    plays = [{"hosts": "cn01", "roles": ["compute"]}, {"hosts": "head", "roles": ["head"]}]
    admin.write("playbooks/site.yml", json.dumps(plays))
    return admin


def block(lab, node, match):
    lab.run(node, f"nft insert rule inet filter input {match} drop")


def summary(outcome):
    return {f"{found.host} {found.check} {found.status}" for found in outcome.wrong}


def test_a_head_node_that_no_role_speaks_of_is_named_and_the_fix_works(start_lab, tmp_path):
    lab = start_lab(faults=["head-firewall"])
    assert not connects(lab, "cn01", "head", 40000)
    admin = declare_apart(Admin(tmp_path / "site", lab.inventory), RANGE + allow("2048-65000"), "")
    plan = admin.plan()
    assert (summary(plan), plan.changes) == ({"head ports.ephemeral fail"}, [])
    line = plan.result("ports.ephemeral", "head").fix.partition("role: ")[2]
    assert line == "{ports: 2048-65000, from: [10.10.0.0/16, 10.20.0.0/16]}"
    admin.write("roles/head.yml", f"firewall: {{allow: [{line}]}}")
    checked = admin.check()
    assert [found.check.split(".")[:2] for found in checked.wrong] == [["firewall", "allow"]]
    assert checked.result("ports.ephemeral", "head").status == "skip"
    assert summary(admin.check("--only", "ports")) == {"head ports.ephemeral fail"}
    assert admin.fix().result("ports.ephemeral", "head").status == "pass"
    assert connects(lab, "cn01", "head", 40000)


def test_every_job_network_counts(lab, admin):
    block(lab, "cn01", "ip saddr 10.20.0.0/16 tcp dport 2048-32767")
    assert not connects(lab, "head", "cn01", 5000, "10.20.1.1")
    (found,) = admin.declare(NET + allow("2048-65000", "10.10.0.0/16")).check().wrong
    assert (found.host, found.check, found.status) == ("cn01", "ports.ephemeral", "fail")
    assert found.fix.endswith("{ports: 2048-65000, from: [10.20.0.0/16]}")
    assert admin.declare("network: {cluster_subnet: 10.10.0.0/16}").check().wrong == []
    assert summary(admin.declare(RANGE).check()) == {"cn01 ports.ephemeral warn"}  # the networks are a guess
    block(lab, "cn01", "tcp dport 5000")
    assert summary(admin.check()) == {"cn01 ports.ephemeral fail"}
    assert [found.check for found in admin.declare("sysctl: {net.ipv4.tcp_syncookies: 1}", "head").check().results] == [
        "sysctl.net.ipv4.tcp_syncookies"
    ]


def test_fixed_and_reserved_ports(lab, admin):
    block(lab, "cn01", "tcp dport { 6379, 8786 }")
    lab.run("cn01", "sysctl -w net.ipv4.ip_local_reserved_ports=2049,6379,8786,29400")
    checked = admin.declare(NET, "cn01").check()
    assert summary(checked) == {"cn01 ports.reserved warn"}  # a reserved port is never handed out, so may be shut
    assert checked.result("ports.reserved").fix.endswith("reserved_ports: 2049,6379,8786,29400,29500")
    checked = admin.declare(NET + "ports: {fixed: [8786, 9000]}", "cn01").check()
    assert checked.result("ports.fixed").actual == "8786 blocked"
    assert checked.result("ports.reserved").actual == "9000,29500 exposed"


def test_slurms_ports_come_from_slurm_conf(start_lab, tmp_path):
    lab = start_lab(slurm=True)
    admin = Admin(tmp_path / "site", lab.inventory).declare(NET)
    configure(lab, ("MpiDefault", "SrunPortRange=65100-65200\nMpiDefault"))
    assert admin.check().wrong == []
    for node in ("head", "cn01"):
        block(lab, node, "tcp dport { 6817, 6818 }")
    block(lab, "head", "tcp dport 65150")
    assert summary(admin.check()) == {"head ports.slurmctld fail", "cn01 ports.slurmd fail", "head ports.srun fail"}


SLURM = "slurm: {srun_port_range: 65100-65200}\n"
DENY = "firewall: {deny: [{ports: 40000, from: %s}]}\n"


@pytest.mark.parametrize(
    ("compute", "head", "expected"),
    [
        (RANGE + allow("2048-65000"), RANGE + allow("2048-65000"), []),
        (RANGE, "", []),
        (allow("22"), "", []),
        (RANGE + allow("32768-60999"), allow("32768-60999"), ["cn01 ephemeral fail"]),
        (RANGE + allow("2048-65000"), "", ["head ephemeral warn"]),
        (RANGE + allow("2048-65000"), allow("22"), ["head ephemeral fail"]),
        (NET + allow("1024-65535"), allow("1024-65535", "10.10.0.0/16"), ["head ephemeral fail"]),
        (NET + DENY % "0.0.0.0/0", DENY % "192.0.2.0/24", ["cn01 ephemeral fail"]),
        (RANGE + DENY % "0.0.0.0/0", "", ["cn01 ephemeral fail"]),
        (WIDE % "2049,6379,29400", "", ["cn01 reserved warn"]),
        (allow("[6818, 32768-65535]"), SLURM + allow("[6817, 32768-65000]"), ["head srun fail"]),
        (allow("[6818, 32768-65535]"), SLURM + allow("32768-65535"), ["cn01 slurm fail", "head slurm fail"]),
        (allow("32768-60999") + "ports: {fixed: 29500}", allow("32768-60999"), ["cn01 fixed fail"]),
    ],
)
def test_lint(tmp_path, compute, head, expected):
    admin = Admin(tmp_path)
    admin.write("inventory/hosts", "head\ncn01\n")
    outcome = declare_apart(admin, compute, head).run("lint")
    assert sorted(summary(outcome)) == [each.replace(" ", " ports.", 1) for each in expected]
    assert outcome.status == any(each.endswith("fail") for each in expected)
