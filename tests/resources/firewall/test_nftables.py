import shlex

import pytest

from nodeproof.check.judge import judge
from nodeproof.commands.context import RunContext
from nodeproof.site.loader import load_site
from support.firewalls import Firewall

ALLOW = "firewall: {allow: {ports: 5000-5010, from: 10.10.0.0/16}%s}"
_GUARD = "table inet guard { chain input { type filter hook input priority -5; tcp dport 5003 drop; }; }"


@pytest.fixture
def firewall(lab):
    return Firewall(lab, "nftables")


def save_and_load(firewall, rules):
    firewall.run(f"echo {shlex.quote(rules)} >>/etc/nftables.conf; nft -f /etc/nftables.conf")


def test_a_block_in_another_table_is_manual_until_the_role_names_it(firewall, admin):
    save_and_load(firewall, _GUARD)
    admin.declare(ALLOW % "", "head").apply()
    found = admin.check().result("firewall.allow")
    assert (found.status, found.actual, found.manual) == ("fail", "5003 blocked", True)
    assert "rule `tcp dport 5003 drop` in inet guard input blocks port 5003" in found.message
    assert "firewall.manage" in found.fix
    assert firewall.is_open(5002, [4]) and firewall.is_shut(5003, [4])

    admin.declare(ALLOW % ", manage: inet guard", "head").fix()
    firewall.reload()
    assert firewall.is_open(5003, [4])


def test_a_dormant_table_blocks_nothing(firewall, admin):
    save_and_load(firewall, _GUARD.replace("{ chain", "{ flags dormant; chain"))
    admin.declare(ALLOW % "", "head").fix()
    assert firewall.is_open(5003, [4])


@pytest.mark.parametrize("also", ["", "iptables -A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT"])
def test_a_rule_that_iptables_save_misprints_is_read_through_nft(lab, admin, also):
    firewall = Firewall(lab)
    firewall.run("nft 'table ip filter { chain INPUT { type filter hook input priority 0; policy drop; }; }'")
    firewall.run(f"nft add rule ip filter INPUT tcp dport '{{ 22, 5000 }}' accept; {also}")
    assert firewall.is_open(5000, [4]) and firewall.is_shut(5001, [4])
    assert admin.declare(ALLOW % "", "head").check().result("firewall.allow").actual == "5001-5010 blocked"


def test_a_deny_with_no_firewall_makes_a_table_that_undo_removes(lab, admin):
    firewall = Firewall(lab)
    before = firewall.state()
    found = admin.declare("firewall: {deny: [{ports: 111}, {ports: 112}]}", "head").apply()
    assert {(each.actual[3:], each.manual) for each in found.wrong} == {(" open after a reload or boot", True)}
    assert firewall.is_shut(111, [4])
    firewall.undo()
    assert firewall.state() == before


def test_undo_finds_its_rule_after_a_reload_and_spares_an_older_twin(firewall, admin):
    admin.declare(ALLOW % "", "head")
    firewall.run(firewall.tool.block)
    admin.fix()
    save_and_load(firewall, "insert rule inet filter input tcp dport 5003 drop")
    firewall.run("rm -r /var/lib/nodeproof/journal")
    before = firewall.state()
    admin.fix()
    firewall.reload()
    firewall.undo()
    assert firewall.state() == before


def test_a_saved_file_that_does_not_load_is_unknown_and_nothing_is_changed(firewall, admin):
    firewall.run("echo 'tabel inet oops' >>/etc/nftables.conf")
    admin.declare("firewall: {allow: [{ports: 22}, {ports: 5000}]}", "head")
    planned = admin.plan()
    assert planned.changes == []
    found = admin.check().result("firewall.allow.tcp:22:")
    assert found.status == "unknown" and "/etc/nftables.conf does not load" in found.message


def test_a_deny_that_would_shut_out_ssh_is_refused(firewall, admin):
    before = firewall.state()
    refused = admin.declare("firewall: {deny: {ports: 22}}", "head").apply()
    assert refused.status != 0 and "would shut out SSH" in refused.stdout + refused.stderr
    assert firewall.state() == before


def test_udp_is_judged_apart_from_tcp(firewall, admin):
    admin.declare("firewall: {allow: {ports: 22, proto: udp, from: 10.10.0.0/16}}", "head")
    assert admin.check().result("firewall.allow.udp").actual == "22 blocked"
    admin.fix()
    assert "udp dport 22 accept" in firewall.run("nft list ruleset")


def test_without_root_the_verdict_is_unknown_with_advice(firewall, admin):
    checked = admin.declare(ALLOW % ", deny: {ports: 111}", "head").check("-u", "alice")
    assert checked.status == 3
    assert [(each.status, each.fix) for each in checked.wrong] == [("unknown", "run with -b, or as root")] * 2


def test_on_a_stateless_node_the_next_boot_is_unknown(firewall, admin):
    firewall.run("cp -a /etc /run/etc; mount -t tmpfs etc /etc; cp -a /run/etc/. /etc")
    found = admin.declare("firewall: {allow: {ports: 22}}", "head").check().result("firewall.allow")
    assert found.status == "unknown" and "is stateless" in found.message
    admin.declare("{firewall: {allow: {ports: 22}}, image: {managed_elsewhere: true}}", "head")
    assert admin.check().result("firewall.allow").status == "pass"


def test_what_blocks_now_is_told_first_and_nothing_twice(lab, firewall, admin):
    table = "table inet guard { chain input { type filter hook input priority -5; %s; }; }"
    save_and_load(firewall, "add rule inet filter input tcp dport 5003-5004 accept")
    save_and_load(firewall, table % "meta nfproto ipv6 tcp dport { 5003, 5005 } drop")
    firewall.run(f"echo {shlex.quote(table % 'tcp dport 5003-5004 drop')} >>/etc/nftables.conf")
    admin.declare("firewall: {allow: [{ports: 5003}, {ports: 5004}, {ports: 5005}]}", "head")
    with RunContext(load_site(admin.site, inventories=[lab.inventory])) as context:
        results = {each.result.check: each.result for each in judge(context.survey())}
    for port, later in ((5003, False), (5004, True), (5005, False)):
        found = next(result for check, result in results.items() if check.startswith(f"firewall.allow.tcp:{port}"))
        assert found.later == later
        assert found.message.startswith("after a reload") == later
        assert found.status == "fail" and len(set(said := found.message.split("; "))) == len(said)
