import pytest

from support.firewalls import NETS

ALLOW = "firewall: {allow: {ports: 5000-5010, from: 10.10.0.0/16}}"
pytestmark = pytest.mark.parametrize("firewall", ["ufw"], indirect=True)


def test_ufw_takes_the_new_entries_for_its_own(firewall, admin):
    admin.declare(f"firewall: {{allow: {{ports: [139, 5000-5010], from: {NETS}}}}}", "head").fix()
    ours = firewall.run("cat /etc/ufw/user.rules /etc/ufw/user6.rules")
    firewall.run("ufw allow 9/tcp; ufw delete allow 9/tcp")
    assert firewall.run("cat /etc/ufw/user.rules /etc/ufw/user6.rules").split() == ours.split()
    listed = [line.split() for line in firewall.run("ufw status").splitlines()]
    assert ["139,5000:5010/tcp", "ALLOW", "10.10.0.0/16", "#", "nodeproof"] in listed
    assert firewall.is_open(139)


def test_a_block_in_before_rules_is_manual(firewall, admin):
    firewall.run(
        "sed -i '/^COMMIT/i -A ufw-before-input -p tcp --dport 5003 -j DROP' /etc/ufw/before.rules; ufw reload"
    )
    found = admin.declare(ALLOW, "head").apply().result("firewall.allow")
    assert (found.actual, found.manual) == ("5003 blocked", True)
    assert "/etc/ufw/before.rules" in found.fix
    assert firewall.is_open(5004, [4])


def test_a_ban_that_fail2ban_made_through_ufw_holds(firewall, admin):
    firewall.run("ufw deny 5003/tcp; ufw reject from 10.10.1.1 comment 'by Fail2Ban after 5 attempts against sshd'")
    assert admin.declare(ALLOW, "head").apply().result("firewall.allow").status == "warn"
    assert firewall.is_shut(5004, [4])
    firewall.reload()
    assert firewall.is_shut(5004, [4])


def test_ufw_without_ipv6_is_manual(firewall, admin):
    firewall.run("ufw disable; sed -i s/IPV6=yes/IPV6=no/ /etc/default/ufw; ufw --force enable")
    found = admin.declare("firewall: {allow: {ports: 22}}", "head").check().result("firewall.allow")
    assert (found.status, found.manual) == ("fail", True)
    assert "IPV6=yes" in found.fix
    assert firewall.is_shut(5000, [6])


@pytest.mark.parametrize("policy", ["allow", "reject"])
def test_the_saved_default_policy_is_the_running_one(firewall, admin, policy):
    firewall.run(f"ufw default {policy}")
    found = admin.declare(ALLOW, "head").check().result("firewall.allow")
    assert firewall.admits(5000) == (found.status == "pass") == (policy == "allow")
    assert ("the same after a reload" in found.message) == (policy == "reject")


def test_a_disabled_ufw_is_not_judged(firewall, admin):
    firewall.run("ufw disable")
    assert admin.declare(ALLOW, "head").check().status == 0
