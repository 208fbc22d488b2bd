import json

import pytest

from support.changes import content, snapshot
from support.firewalls import NETS, TOOLS, Firewall
from support.repositories import AptRepository, DnfRepository, Made

KEPT = "sysctl: {net.ipv4.tcp_fin_timeout: 31}"
MORE = """sysctl: {net.ipv4.tcp_fin_timeout: 31, net.ipv4.tcp_retries2: 9}
files: {/etc/a: {content: a}, /etc/b: {content: b}}"""
# After each change to the rules, a real connection from a namespace of the node's own.
WATCH = """
ip netns add peer; ip link add watch type veth peer name eth0 netns peer
ip address add 10.10.9.1/24 dev watch; ip link set watch up
ip -n peer address add 10.10.9.2/24 dev eth0; ip -n peer link set eth0 up
cat >/lab/knock <<'END'
import socket, sys
try:
    socket.create_connection(("10.10.9.1", 5005), 2)
except OSError:
    print("shut")
else:
    print("open")
END
cat >/lab/listen <<'END'
import socket
listener = socket.create_server(("10.10.9.1", 5005))
while True:
    listener.accept()[0].close()
END
python3 /lab/listen </dev/null >/dev/null 2>&1 & echo $! >/lab/listener
until ss -Htln | grep -q :5005; do sleep 0.1; done
for name in nft iptables firewall-cmd; do
  printf '#!/bin/sh\\n%s "$@" || exit\\ncase "$*" in "-f -"|delete*|*" -"[AID]" "*|*-rich-rule=*)\\n%s; esac\\n' \
    $(command -v $name) 'ip netns exec peer python3 /lab/knock >>/lab/knocks' >/usr/local/sbin/$name
  chmod +x /usr/local/sbin/$name
done
"""


def pruned(outcome):
    return sorted(result.check for result in outcome.results if result.check.startswith("prune."))


def test_leftovers_are_listed_and_removed_only_with_prune(lab, admin):
    admin.declare(KEPT, "cn01").apply()
    before = snapshot(lab, "cn01")
    admin.declare(MORE, "cn01").apply()
    applied = admin.declare(KEPT, "cn01").apply()
    assert (applied.status, applied.changes) == (0, [])
    assert pruned(admin.plan()) == ["prune.files./etc/a", "prune.files./etc/b", "prune.sysctl.net.ipv4.tcp_retries2"]
    with_leftovers = snapshot(lab, "cn01")
    assert pruned(admin.fix("--prune")) == []
    assert snapshot(lab, "cn01") == before
    undone = admin.run("rollback --yes")
    assert (undone.status, snapshot(lab, "cn01")) == (0, with_leftovers)
    assert {change.check.startswith("rollback.prune.") for change in undone.changes} == {True}
    assert len(pruned(admin.plan())) == 3


def test_what_somebody_has_made_their_own_is_not_pruned(lab, admin):
    admin.declare(MORE + "\nnccl: {conf: {NCCL_DEBUG: WARN}}", "cn01").apply("--skip", "nccl.version")
    lab.run("cn01", "echo mine >/etc/a; echo 8 >/proc/sys/net/ipv4/tcp_retries2; echo MINE=1 >>/etc/nccl.conf")
    admin.declare(KEPT + "\ncheck_only: [files./etc/b]", "cn01").fix("--prune")
    left = [content(lab, "cn01", path) for path in ("/etc/a", "/etc/b", "/proc/sys/net/ipv4/tcp_retries2")]
    assert left == ["mine\n", "b", "8\n"]
    assert content(lab, "cn01", "/etc/nccl.conf") == "NCCL_SOCKET_IFNAME=ib0\nMINE=1\n"


def test_a_file_that_the_role_spells_another_way_is_kept_until_the_role_drops_it(lab, admin):
    admin.declare("files: {/lib/x/same: {content: a}, /lib/x/edited: {content: a}}", "cn01").apply()
    respelled = "files: {/usr/lib/x/same: {content: a}, /usr/lib/x/edited: {content: b}}"
    applied = admin.declare(respelled, "cn01").fix("--prune")
    assert (pruned(applied), lab.run("cn01", "cat /lib/x/same /lib/x/edited").stdout) == ([], "ab")
    assert admin.declare(KEPT, "cn01").apply("--prune").status == 0
    assert lab.run("cn01", "ls /lib/x").stdout == ""


@pytest.mark.slow
def test_a_file_that_another_key_has_taken_over_is_kept_also_in_a_narrowed_run(lab, admin):
    admin.declare(KEPT, "cn01").apply()
    path = lab.run("cn01", "grep -rl tcp_fin_timeout /etc/sysctl.d; ln -s /etc/sysctl.d /srv/d").stdout.strip()
    text = content(lab, "cn01", path)
    admin.declare(json.dumps({"files": {path.replace("/etc/sysctl.d", "/srv/d"): {"content": text}}}), "cn01")
    applied = admin.apply("--prune", "--skip", "files")
    assert (pruned(applied), content(lab, "cn01", path)) == ([], text)
    assert admin.plan("--prune").changes == []


@pytest.mark.slow
@pytest.mark.parametrize("exists", [True, False])
def test_a_file_is_not_both_wanted_and_absent_under_two_names(lab, admin, exists):
    lab.run("cn01", "printf a >/lib/x" if exists else "true")
    planned = admin.declare("files: {/lib/x: {state: absent}, /usr/lib/x: {content: a}}", "cn01").plan()
    assert (planned.changes, ["one file" in each.message for each in planned.wrong]) == ([], [True])


def test_another_playbook_and_a_narrowed_run_prune_nothing(admin):
    admin.declare(MORE, "cn01").apply()
    assert admin.apply("--prune", "--only", "files./etc/a").changes == []
    admin.write("playbooks/other.yml", "- {hosts: cn01, roles: []}")
    assert admin.apply("--prune", admin.site / "playbooks/other.yml").changes == []


@pytest.mark.slow
@pytest.mark.parametrize("tool", TOOLS)
def test_a_narrowed_entry_stays_open_at_every_moment_of_a_prune(lab, admin, tool):
    def allow(ports, sources):
        return admin.declare(f"firewall: {{allow: {{ports: {ports}, from: {sources}}}, deny: {{ports: 111}}}}", "head")

    firewall = Firewall(lab, tool)
    firewall.run(firewall.tool.open)
    before = firewall.state()
    assert allow("5000-6000", NETS).apply("--skip", "ports").status == 0
    firewall.run(WATCH)
    # The first keeps one of the old rules as it is, and the second none.
    for ports in ("5000-6000", "5000-5010"):
        applied = allow(ports, "10.10.0.0/16").apply("--prune", "--skip", "ports")
        assert (applied.status, pruned(applied)) == (0, []), applied.stdout
    knocks = firewall.run("cat /lab/knocks; kill $(cat /lab/listener); rm /usr/local/sbin/*; ip link del watch").split()
    assert len(knocks) >= 4 and set(knocks) == {"open"}
    assert not [line for line in firewall.state() if "dport" in line and "6000" in line]
    firewall.reload()
    assert firewall.is_open(5005, [4]) and firewall.is_shut(5011, [4])
    admin.declare("{}", "head").apply("--prune")
    assert firewall.is_open(111, [4])
    assert not firewall.run("grep -rl 5000 /etc/ufw /etc/iptables /etc/nftables.conf /etc/sysconfig 2>&- || true")
    rules = [[line for line in state if "/etc" not in line] for state in (before, firewall.state())]
    assert sorted(rules[0]) == sorted(rules[1])


@pytest.mark.parametrize("tool", ["nftables", "iptables-nft"])
def test_a_narrowed_deny_stays_shut(lab, admin, tool):
    firewall = Firewall(lab, tool)
    firewall.run(firewall.tool.open)
    admin.declare("firewall: {deny: {ports: 100-200}}", "head").apply()
    assert admin.declare("firewall: {deny: {ports: 111}}", "head").apply("--prune", "--skip", "ports").status == 0
    assert firewall.is_shut(111, [4])
    assert not any("200" in line for line in firewall.state() if "dport" in line)


@pytest.mark.parametrize("kind", [AptRepository, DnfRepository])
def test_only_a_newly_installed_package_is_pruned_and_never_with_others(lab, admin, kind):
    repository = kind(lab, "cn01")
    names = ("lib", "tool", "upgraded", "kept")
    repository.publish([*(Made(n, "2-1") for n in names), Made("upgraded", "1-1"), Made("app", "1-1", "lib >= 1")])
    repository.run(repository.refresh)
    repository.install("upgraded 1-1")
    admin.declare("packages: {lib: present, tool: present, upgraded: '2', kept: present}", "cn01").apply()
    repository.install("app")
    assert pruned(admin.declare("packages: {kept: present}", "cn01").plan()) == [
        "prune.packages.lib",
        "prune.packages.tool",
    ]
    assert admin.apply("--prune").status == 1
    assert admin.apply("--prune", "--skip", "packages.lib").status == 0
    assert [name for name in (*names, "app") if not repository.version(name)] == ["tool"]
