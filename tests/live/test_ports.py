"""Real connections through real firewalls, between head and three compute nodes."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.admin import Admin
from support.proofs import connects, eventually

CHECK = "live.ports"
NODES = ("head", "cn01", "cn02", "cn03")
ROLE = "network: {cluster_subnet: [10.10.0.0/16, 10.20.0.0/16]}\n"
QUICK = ("--patience", 0.5)
WORKERS = "pgrep -f -- ' -I -B -[c] '"
RESTORE = """
[ -e /lab/ports.tar ] || tar -C / -cf /lab/ports.tar etc/hosts etc/nftables.conf
tar -C / -xf /lab/ports.tar && nft -f /etc/nftables.conf && ip link set ib0 mtu 1500
"""
SERVICE = """
import socket, sys
server = socket.create_server(("", 29500))
print(flush=True)
while True:
    print(server.accept()[0].recv(99), flush=True)
"""


@pytest.fixture(scope="module")
def four(start_module_lab):
    return start_module_lab(compute_nodes=3)


@pytest.fixture(scope="module")
def sixteen(start_module_lab):
    return start_module_lab(compute_nodes=16)


@pytest.fixture
def site(four, tmp_path):
    for node in NODES:
        four.run(node, RESTORE)
    admin = Admin(tmp_path / "site", four.inventory).declare(ROLE)
    admin.lab = four
    return admin


def rule(site, node, text):
    site.lab.run(node, f"nft 'insert rule inet filter input {text}'")


def listeners(lab, node):
    places = (line.split()[3] for line in lab.run(node, "ss -Htln").stdout.splitlines())
    return [place for place in places if not place.endswith(":22")]


def test_healthy_nodes_pass_in_one_round_and_keep_no_socket(site):
    outcome = site.run("live ports")
    assert (outcome.status, outcome.wrong, outcome.json["rounds"][0]["count"]) == (0, [], 1)
    found = "open on 10.10.0.0/16 (packets of 1500), 10.20.0.0/16 (packets of 1500)"
    assert [outcome.result(CHECK, node).actual for node in NODES] == [found] * 4
    assert "Round 1: 2 pairs" in outcome.stderr
    assert site.lab.run("cn01", "ss -Htan '( sport != :22 )'").stdout == ""


def test_a_node_by_itself_does_not_pass(site):
    outcome = site.run("live ports", "-l", "cn01")
    assert (outcome.status, outcome.result(CHECK).message) == (3, "it has no partner")


def test_drops_rejections_and_single_ports_are_told_apart_without_root(site):
    rule(site, "cn01", "iifname ib0 ct state new tcp dport 2048-9999 reject with tcp reset")
    rule(site, "cn01", "iifname ib0 tcp dport { 29400, 29500 } drop")
    rule(site, "cn01", "iifname ib0 ct state new tcp dport 50001-65000 reject with icmpx admin-prohibited")
    outcome = site.run("live ports", "-l", "cn01,cn02", "-u", "alice", "--seed", 1, "--patience", 1.3)
    assert outcome.result(CHECK, "cn01").message.startswith(
        "ports 2048-9999,50001-65000 rejected (cn02 to cn01 at 10.20.1.1); "
        "ports 29400,29500 dropped (cn02 to cn01 at 10.20.1.1)"
    )
    assert outcome.json["blamed"]["undecided"] == ["cn01", "cn02"]


def test_the_ruleset_leads_to_a_hole_that_no_sample_meets(site):
    rule(site, "cn02", "tcp dport 41234-41236 reject with tcp reset")
    outcome = site.run("live ports", "--samples", 0)
    assert outcome.json["blamed"]["nodes"] == ["cn02"]
    assert outcome.result(CHECK, "cn02").message.startswith("ports 41234-41236 rejected by rule `tcp dport 41234-41236")


def test_a_one_way_block_is_named_as_that_link(site):
    rule(site, "cn03", "ip saddr 10.20.1.1 ct state new reject with tcp reset")
    assert connects(site.lab, "cn03", "cn01", 40000, "10.20.1.1")
    assert not connects(site.lab, "cn01", "cn03", 40000, "10.20.1.3")
    outcome = site.run("live ports", "--all-pairs")
    assert (outcome.json["blamed"]["nodes"], outcome.json["blamed"]["links"]) == ([], [["cn01", "cn03"]])
    assert outcome.result(CHECK, "cn01").message.endswith("(cn01 to cn03 at 10.20.1.3)")


def test_a_blocked_head_is_dialled_by_every_compute_node_and_blamed_alone(site):
    site.write("roles/gpu.yml", ROLE + "gpu: {count: 2}")
    site.write("playbooks/site.yml", "[{hosts: head, roles: [tested]}, {hosts: compute, roles: [gpu]}]")
    site.lab.run("head", "sed -i '/ip saddr/d' /etc/nftables.conf && nft -f /etc/nftables.conf")
    outcome = site.run("live ports", *QUICK)
    assert outcome.json["blamed"]["nodes"] == ["head"]
    assert "Round 1: 5 pairs" in outcome.stderr
    assert outcome.result(CHECK, "head").message.startswith("ports 2048-65000 dropped by the drop policy of")


def test_a_node_that_admits_the_head_alone_is_a_bad_node_and_not_a_bad_link(sixteen, tmp_path):
    admin = Admin(tmp_path / "site", sixteen.inventory).declare(ROLE)
    admin.write("roles/gpu.yml", ROLE + "gpu: {count: 2}")
    admin.write("playbooks/site.yml", "[{hosts: head, roles: [tested]}, {hosts: compute, roles: [gpu]}]")
    sixteen.run("cn02", "nft insert rule inet filter input ip saddr 10.20.1.0/24 ct state new reject with tcp reset")
    try:
        outcome = admin.run("live ports", "-l", "head,cn0[1-5]")
    finally:
        sixteen.run("cn02", "nft -f /etc/nftables.conf")
    assert (outcome.json["blamed"]["nodes"], outcome.json["blamed"]["links"]) == (["cn02"], [])


@pytest.mark.parametrize("closed", ["cn01", "cn03"])
def test_reaching_the_head_alone_is_no_pass_wherever_the_node_stands(site, closed):
    site.write("roles/gpu.yml", ROLE + "gpu: {count: 2}")
    site.write("playbooks/site.yml", "[{hosts: head, roles: [tested]}, {hosts: compute, roles: [gpu]}]")
    rule(site, closed, "ip saddr 10.20.1.0/24 ct state new reject with tcp reset")
    outcome = site.run("live ports")
    assert (outcome.status, outcome.json["blamed"]["nodes"], outcome.json["blamed"]["links"]) == (1, [closed], [])
    three = site.run("live ports", "-l", f"head,cn02,{closed}")
    assert (three.status, three.json["blamed"]["links"]) == (1, [sorted(["cn02", closed])])


def test_in_a_users_slurm_job_the_daemons_ports_are_dialled(start_lab, tmp_path):
    lab = start_lab(compute_nodes=2, slurm=True)
    lab.run("cn02", "nft insert rule inet filter input iifname ib0 tcp dport 6818 reject with tcp reset")
    admin = Admin(tmp_path / "site", lab.inventory).declare(ROLE + "slurm: {sharing: shared}")
    outcome = admin.run("live ports", "-u", "alice")
    assert (outcome.json["launcher"], outcome.json["blamed"]["nodes"]) == ("slurm", ["cn02"])
    assert outcome.result(CHECK, "cn02").message.startswith("port 6818 rejected (")


def test_an_mtu_black_hole_is_measured(site):
    site.lab.run("cn02", "nft add table inet hole")
    site.lab.run("cn02", "nft 'add chain inet hole in { type filter hook prerouting priority 0; }'")
    site.lab.run("cn02", "nft 'add rule inet hole in iifname ib0 ip length > 1400 drop'")
    outcome = site.run("live ports", *QUICK)
    assert outcome.json["blamed"]["nodes"] == ["cn02"]
    assert outcome.result(CHECK, "cn02").message.startswith(
        "MTU black hole: packets of 1401 bytes vanish with no ICMP error; 1400 get through"
    )


def test_an_odd_mtu_and_a_wrong_name_are_laid_at_the_node_that_differs(site):
    site.lab.run("cn01", "ip link set ib0 mtu 1400")
    site.lab.run("cn03", "sed -i 's/10.10.1.2 cn02/10.10.1.1 cn02/' /etc/hosts")
    outcome = site.run("live ports")
    assert [(each.host, each.status, each.message) for each in outcome.wrong if each.check.startswith(CHECK)] == [
        ("cn01", "warn", "ib0 has MTU 1400, and others on 10.20.0.0/16 have 1500"),
        ("cn03", "fail", "cn02 resolves here to 10.10.1.1, which does not lead peers to it"),
    ]
    assert outcome.json["blamed"]["nodes"] == ["cn03"]


def test_a_service_is_sent_nothing_and_a_port_that_nobody_has_is_refused(site):
    program = ["timeout", "300", "python3", "-c", "import os; print(os.getpid(), end='')" + SERVICE]
    with subprocess.Popen(site.lab.enter("cn01", program), stdout=subprocess.PIPE, text=True) as service:
        pid = int(service.stdout.readline())
        try:
            outcome = site.run("live ports", "-l", "cn01,cn02", "--as-user", "alice", "--port", 999)
            assert [service.stdout.readline() for _ in range(2)] == ["b''\n"] * 2
        finally:
            site.lab.run("cn01", f"kill {pid}")
    result = outcome.result(CHECK, "cn01")
    assert (result.status, result.message.partition(":")[0]) == ("warn", "999 refused")


@pytest.mark.parametrize("signal", [2, 9], ids=["ctrl-c", "kill"])
def test_a_controller_that_ends_leaves_no_listener(site, signal):
    rule(site, "cn01", "tcp dport 65000 drop")
    program = "import signal; signal.signal(2, signal.default_int_handler); from nodeproof.cli import main; main()"
    command = [sys.executable, "-c", program, "live", "ports", *site.options, "-l", "cn01,cn02", "--patience", "60"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as controller:
        try:
            places = eventually(lambda: listeners(site.lab, "cn01"))
            assert {place.partition(":")[0] for place in places} <= {"10.10.1.1", "10.20.1.1"}
            controller.send_signal(signal)
            assert "Traceback" not in controller.communicate(timeout=60)[1]
        finally:
            controller.kill()
    for node in ("cn01", "cn02"):
        eventually(lambda node=node: not site.lab.run(node, WORKERS, check=False).stdout, seconds=30)
        assert listeners(site.lab, node) == []


def test_a_node_that_dies_is_named_and_its_partner_is_not(site):
    rule(site, "cn02", "tcp dport 65000 drop")  # holds the round open

    def die():
        eventually(lambda: site.lab.run("cn03", "ss -Htn state syn-sent").stdout)
        site.lab.run("cn02", f"kill -9 $(ps -o ppid= -p $({WORKERS})) $({WORKERS})")

    with ThreadPoolExecutor() as pool:
        dying = pool.submit(die)
        outcome = site.run("live ports", "--patience", 4)
        dying.result()
    assert outcome.json["blamed"]["nodes"] == ["cn02"]
    assert [(each.host, each.actual) for each in outcome.wrong] == [("cn02", "lost during the test")]


def test_a_rollout_that_fixes_a_block_on_every_node_succeeds(site):
    for node in NODES[1:]:
        site.lab.run(
            node, "sed -i 's/tcp dport 111 drop/tcp dport 40000-65000 reject with tcp reset/' /etc/nftables.conf"
        )
        site.lab.run(node, "nft -f /etc/nftables.conf")
    role = ROLE + "firewall: {allow: [{ports: 2048-65000, from: [10.10.0.0/16, 10.20.0.0/16]}]}"
    outcome = site.declare(role, "compute", serial=[1], verify=["ports"]).apply()
    assert outcome.status == 0, outcome.stdout + outcome.stderr
    assert [outcome.result(CHECK, node).status for node in NODES[1:]] == ["pass"] * 3


def test_a_rollout_that_shuts_the_canarys_ports_is_rolled_back(site):
    role = ROLE + "firewall: {deny: [{ports: 29500, from: 0.0.0.0/0}]}"
    outcome = site.declare(role, "compute", serial=[1], verify=["ports"]).apply()
    assert outcome.status == 1
    assert "Rolling back cn01: live.ports fails: port 29500 dropped by rule" in outcome.stderr
    assert {change.host for change in outcome.changes if change.state in ("done", "undone")} == {"cn01"}
    assert connects(site.lab, "cn02", "cn01", 29500)


def test_one_firewalled_node_of_sixteen_is_named_with_its_rule_in_three_rounds(sixteen, tmp_path):
    sixteen.run("cn07", "nft insert rule inet filter input tcp dport 40000-65000 drop")
    admin = Admin(tmp_path / "site", sixteen.inventory).declare(ROLE, "compute")
    outcome = admin.run("live ports", "--timeout", 300, *QUICK)
    assert (outcome.json["blamed"]["nodes"], outcome.json["blamed"]["links"]) == (["cn07"], [])
    assert outcome.json["rounds"][0]["count"] <= 3
    assert {each.host for each in outcome.wrong} == {"cn07"}
    message = outcome.result(CHECK, "cn07").message
    assert message.startswith("ports 40000-65000 dropped by rule `tcp dport 40000-65000 drop`")
    # The rule also drops replies to cn07, which is not to be laid at its partner's ports.
    assert message.count(" dropped") == 1
    assert "replies are blocked" in message


@pytest.mark.parametrize(("option", "value"), [("--port", "70000"), ("--port", "web"), ("--patience", "nan")])
def test_a_bad_option_is_named(tmp_path, option, value):
    outcome = Admin(tmp_path).declare("{}").text("live ports", option, value)
    assert outcome.status == 2
    assert option in outcome.stderr
