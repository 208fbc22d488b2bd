import pytest

from support.firewalls import NETS

ALLOW = "firewall: {allow: {ports: 5000-5010, from: 10.10.0.0/16}}"
pytestmark = pytest.mark.parametrize("firewall", ["iptables-nft"], indirect=True)


def test_a_saved_file_with_sets_and_inserts_is_read_as_iptables_reads_it(firewall, admin):
    firewall.run("""
        ipset create odd hash:net; ipset add odd 10.10.1.0/24
        sed -i '/^COMMIT/i -I INPUT 2 -p tcp -m set --match-set odd src --dport 5003 -j DROP' /etc/iptables/rules.v4
        sed -i 's/--dport 22 /--match multiport --dports ssh,5000:5010 /' /etc/iptables/rules.v4""")
    firewall.reload()
    found = admin.declare(ALLOW, "head").check().result("firewall.allow")
    assert "blocks port 5003 from 10.10.1.0/24; the same after a reload of /etc/iptables/rules.v4" in found.message
    admin.fix()
    firewall.reload()
    assert firewall.is_open(5003, [4])
    assert "# Written by hand." in firewall.run("cat /etc/iptables/rules.v4")


def test_more_ports_than_one_rule_takes(firewall, admin):
    ports = [f"{low}-{low + 1}" for low in range(6000, 6100, 5)]
    admin.declare(f"firewall: {{allow: {{ports: [{', '.join(ports)}], from: {NETS}}}}}", "head").fix()
    firewall.reload()
    assert firewall.is_open(6096) and firewall.is_shut(6097, [4])


def test_a_missing_ipv6_file_and_table_are_made_for_a_deny_and_undone(firewall, admin):
    firewall.run("rm /etc/iptables/rules.v6; nft delete table ip6 filter")
    before = firewall.state()
    admin.declare("firewall: {deny: {ports: 111}}", "head").fix()
    assert firewall.is_shut(111, [6]) and firewall.is_open(112, [6])
    firewall.undo()
    assert firewall.state() == before


def test_a_file_that_was_shipped_and_never_loaded_is_not_judged(firewall, admin):
    firewall.run("nft flush ruleset; rm /etc/systemd/system/*/netfilter-persistent.service")
    firewall.run("iptables -A INPUT -s 10.99.0.0/16 -j DROP")
    assert admin.declare(ALLOW, "head").check().status == 0


def test_a_block_in_another_table_or_the_other_kind_is_found(firewall, admin):
    firewall.run("iptables -t raw -A PREROUTING -p tcp --dport 5001 -j DROP")
    firewall.run("iptables-legacy -A INPUT -p tcp --dport 5002 -j DROP")
    found = admin.declare(ALLOW, "head").apply().result("firewall.allow")
    assert (found.actual, found.manual) == ("5001 blocked", True)
    assert "--dport 5001 -j DROP` in ip raw PREROUTING" in found.message
    assert firewall.is_open(5002, [4])


def test_a_node_without_nft_is_fixed(firewall, admin):
    firewall.run("rm /usr/sbin/nft")
    admin.declare(ALLOW, "head").fix()
    assert firewall.is_open(5000, [4])
