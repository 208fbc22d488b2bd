"""Verdicts that the first packet alone would get wrong, each beside a real connection that carries data."""

import subprocess
from pathlib import Path

import pytest

from support.admin import Admin
from support.firewalls import HEAD, Firewall

RULES = Path(__file__).parent / "rules"
ALLOW = "firewall: {allow: {ports: 5000, from: %s}}"
NETS = {4: "10.10.0.0/16", 6: "'fd00:10::/64'"}
_RESET = """nft flush ruleset; rm -f /etc/iptables/* /etc/systemd/system/*/netfilter-persistent.service
rm -f /etc/systemd/system/*/nftables.service"""
_NAME_SERVER = """
import select, socket, sys
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 53))
print(flush=True)
while sys.stdin not in select.select([server, sys.stdin], [], [])[0]:
    query, client = server.recvfrom(512)
    question = query[12 : query.index(0, 12) + 5]
    known = question.startswith(b"\\6mirror\\4site\\7example\\0")
    answer = bytes.fromhex("c00c 0001 0001 00000001 0004 0a0a0101") * (known and question[-3] == 1)
    flags = bytes([0x81, 0x80 if known else 0x83, 0, 1, 0, bool(answer), 0, 0, 0, 0])
    server.sendto(query[:2] + flags + question + answer, client)
"""


@pytest.fixture(scope="module")
def shared_firewall(start_module_lab):
    return Firewall(start_module_lab())


@pytest.fixture
def firewall(shared_firewall):
    shared_firewall.run(_RESET)
    for node in ("head", "cn01"):
        shared_firewall.lab.run(node, "ip neighbour flush all")
    return shared_firewall


@pytest.fixture
def admin(firewall, tmp_path):
    return Admin(tmp_path / "site", firewall.lab.inventory)


def chain(hook, rules, priority=0, policy="accept"):
    """SSH stays open, whatever the rules."""
    head = f"type filter hook {hook} priority {priority}; policy {policy}; tcp dport 22 accept; tcp sport 22 accept"
    return f"chain {hook} {{ {head}; {rules}; }};"


def load(firewall, *parts):
    """As the rules that run, and that a boot loads."""
    firewall.run(
        """cat >/etc/nftables.conf; nft -f /etc/nftables.conf
        touch /etc/systemd/system/sysinit.target.wants/nftables.service""",
        f"flush ruleset\ntable inet filter {{ {' '.join(parts)} }}\n",
    )


def load_iptables(firewall, text):
    firewall.run(
        """mkdir -p /etc/iptables; tee /etc/iptables/rules.v4 | iptables-restore
        touch /etc/systemd/system/multi-user.target.wants/netfilter-persistent.service""",
        text,
    )


def filter_table(*rules, policy="ACCEPT"):
    return "\n".join(["*filter", f":INPUT {policy}", "-A INPUT -p tcp --dport 22 -j ACCEPT", *rules, "COMMIT", ""])


_SEEN = "set seen { type ipv4_addr; flags dynamic; };"


@pytest.mark.parametrize(
    ("rules", "told"),
    [
        (
            [chain("input", "ct state new tcp dport 5000 accept", policy="drop")],
            "the drop policy of inet filter input blocks all but the first packet to port 5000",
        ),
        (
            [_SEEN, chain("input", "tcp dport 5000 add @seen { ip saddr }; ip saddr @seen drop")],
            "rule `ip saddr @seen drop` in inet filter input blocks port 5000",
        ),
        (
            ["chain empty { };", chain("input", "tcp dport 5000 goto empty", policy="drop")],
            "the drop policy of inet filter input blocks port 5000",
        ),
        (
            filter_table("-A INPUT -m recent --set", "-A INPUT -m recent --rcheck --seconds 60 -j DROP"),
            "-j DROP` in ip filter INPUT blocks port 5000",
        ),
    ],
    ids=["no rule for established traffic", "dynamic set", "goto", "recent"],
)
def test_a_block_in_the_input_chain_is_fixed(firewall, admin, rules, told):
    if isinstance(rules, str):
        load_iptables(firewall, rules)
    else:
        load(firewall, *rules)
    found = admin.declare(ALLOW % NETS[4], "head").check().result("firewall.allow")
    assert (found.status, found.manual) == ("fail", False) and told in found.message
    assert not firewall.talks(5000)
    assert admin.apply().status == 0
    assert firewall.talks(5000)


@pytest.mark.parametrize(
    ("version", "rules", "told", "advice"),
    [
        (
            6,
            [chain("input", "ct state established accept; tcp dport 5000 accept", policy="drop")],
            "blocks IPv6 neighbour discovery, and so port 5000",
            "ICMPv6 types 135 and 136",
        ),
        (
            4,
            [chain("prerouting", "ct state invalid drop", -300)],
            "rule `ct state invalid drop` in inet filter prerouting blocks port 5000",
            "by hand",
        ),
        (
            4,
            [chain("input", "ct mark set 1"), chain("postrouting", "ct mark 1 tcp flags & syn == 0 drop")],
            "in inet filter postrouting blocks the data sent by port 5000",
            "accept established connections",
        ),
    ],
    ids=["neighbour discovery", "before conntrack", "connection mark"],
)
def test_a_block_elsewhere_is_manual(firewall, admin, version, rules, told, advice):
    load(firewall, *rules)
    planned = admin.declare(ALLOW % NETS[version], "head").plan()
    found = planned.result("firewall.allow")
    assert (found.status, found.manual, planned.changes) == ("fail", True, [])
    assert told in found.message and advice in found.fix
    assert not firewall.talks(5000, version)


def test_no_accept_is_offered_while_the_reply_is_dropped(firewall, admin):
    load_iptables(firewall, (RULES / "output-drops-reply.v4").read_text())
    planned = admin.declare(ALLOW % NETS[4], "head").plan()
    found = planned.result("firewall.allow")
    assert (found.status, found.manual, planned.changes) == ("fail", True, [])
    assert "the drop policy of ip filter OUTPUT blocks the replies of port 5000" in found.message
    firewall.run("iptables -A INPUT -p tcp --dport 5000 -j ACCEPT")
    assert not firewall.talks(5000)

    firewall.run("iptables -A OUTPUT -m state --state ESTABLISHED -j ACCEPT; iptables-save >/etc/iptables/rules.v4")
    assert admin.check().result("firewall.allow").status == "pass"
    assert firewall.talks(5000)


@pytest.mark.parametrize(
    ("rules", "source_port", "told"),
    [
        (chain("input", "tcp sport 53 accept", policy="drop"), 53, "admits port 5000 for source port 53"),
        (chain("prerouting", "ct state new drop", -300), 0, "admits port 5000"),
    ],
    ids=["source port", "before conntrack"],
)
def test_a_deny_that_can_be_got_around_fails_and_is_fixed(firewall, admin, rules, source_port, told):
    load(firewall, rules)
    found = admin.declare("firewall: {deny: {ports: 5000, from: 10.10.0.0/16}}", "head").check().result("firewall.deny")
    assert found.status == "fail" and told in found.message
    assert firewall.talks(5000, source_port=source_port)
    assert admin.apply().status == 0
    assert not firewall.talks(5000, source_port=source_port)


@pytest.mark.parametrize(
    ("name", "verb", "port"), [("mark-never-set", "allow", 5000), ("marks-set-and-tested", "deny", 111)]
)
def test_marks_are_followed(firewall, admin, name, verb, port):
    load_iptables(firewall, (RULES / f"{name}.v4").read_text())
    admin.declare(f"firewall: {{{verb}: {{ports: {port}, from: 10.10.0.0/16}}}}", "head")
    found = admin.check().result(f"firewall.{verb}")
    assert found.status == "pass", found.message
    assert firewall.talks(port) == (verb == "allow")


def test_a_published_port_is_a_warning_within_a_range_and_unknown_alone(firewall, admin):
    load_iptables(firewall, (RULES / "docker-published.v4").read_text().replace("172.17.0.2:9400", f"{HEAD[4]}:9"))
    checked = admin.declare("firewall: {allow: [{ports: 2048-65000}, {ports: 9400}]}", "head").check()
    found = checked.result("firewall.allow.tcp:2048")
    assert (found.status, found.actual) == ("warn", "open, but 9400 forwarded")
    assert "in ip nat DOCKER forwards port 9400" in found.message
    assert checked.result("firewall.allow.tcp:9400").status == "unknown"
    assert firewall.talks(9399) and not firewall.talks(9400)


def test_a_block_of_some_source_ports_fails_only_if_clients_use_them(firewall, admin):
    load(firewall, chain("output", "tcp sport 5000 tcp dport 6667 drop; tcp sport 5001 tcp dport 40000-40009 drop"))
    checked = admin.declare("firewall: {allow: [{ports: 5000}, {ports: 5001}]}", "head").check()
    rare, usual = (checked.result(f"firewall.allow.tcp:{port}") for port in (5000, 5001))
    assert (rare.status, usual.status) == ("warn", "fail")
    assert "blocks the replies of port 5001 for source ports 40000-40009" in usual.message
    assert firewall.talks(5001, source_port=40010) and not firewall.talks(5001, source_port=40009)


def test_rules_against_sending_to_addresses_that_never_connect_are_no_fault(firewall, admin):
    load(firewall, chain("output", "ip daddr 169.254.0.0/16 reject; ip6 daddr { ::/96, 2002:a00::/24 } reject"))
    found = admin.declare("firewall: {allow: {ports: 5000}}", "head").check().result("firewall.allow")
    assert found.status == "pass", found.message


@pytest.fixture
def name_server(firewall):
    """It knows mirror.site.example, which is cn01."""
    firewall.run("rm -f /etc/resolv.conf; echo nameserver 127.0.0.1 >/etc/resolv.conf")
    command = firewall.lab.enter("head", ["python3", "-c", _NAME_SERVER])
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout.readline()
        yield


@pytest.mark.parametrize("tool", ["iptables", "nftables"])
def test_a_name_in_saved_rules_is_judged_by_its_address(firewall, admin, name_server, tool):
    if tool == "iptables":
        load_iptables(firewall, filter_table("-A INPUT -s mirror.site.example -p tcp --dport 5001 -j DROP"))
    else:
        load(firewall, chain("input", "ip saddr mirror.site.example tcp dport 5001 drop"))
    firewall.run("nft flush ruleset")
    hosts = firewall.run("cat /etc/hosts")
    checked = admin.declare("firewall: {allow: [{ports: 5000}, {ports: 5001}]}", "head").check()
    assert checked.result("firewall.allow.tcp:5000").status == "pass"
    assert "blocks port 5001 from 10.10.1.1/32" in checked.result("firewall.allow.tcp:5001").message
    assert firewall.run("cat /etc/hosts") == hosts

    firewall.run(f"sed -i s/mirror/gone/ /etc/{'iptables/rules.v4' if tool == 'iptables' else 'nftables.conf'}")
    found = admin.check().result("firewall.allow.tcp:5000")
    assert found.status == "unknown" and "does not load" in found.message
