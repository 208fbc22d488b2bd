"""One apply to nodes whose faults a check would not even notice, and to some that fail in the middle of it."""

import pytest

from support import misbehaving as bad
from support.changes import content
from support.misbehaving import statuses, why_lost

ROLE = """
    sysctl: {net.ipv4.tcp_retries2: 9}
    files: {/etc/motd: {content: "it's \\"$HOME\\"!\\n"}}
    firewall: {deny: {ports: 700}}
    commands: {site: {check: test -e /lab/fixed, fix: . /lab/during-the-fix; touch /lab/fixed}}
"""
ADMIN = {"ansible_user": "admin", "ansible_become": True}
HARMLESS = {
    "sound": ("true", {}),
    "tcsh": (f"{bad.account('/usr/bin/tcsh')} && echo 'echo Welcome' > /home/admin/.cshrc", ADMIN),
    "german": (f"{bad.account()} && {bad.in_german()}", ADMIN),
    **{name: (script, {}) for name, script in bad.TMP.items()},
}
HARMFUL = {
    "reboots": (f"cat > /lab/during-the-fix <<'END'\n: > /lab/during-the-fix; {bad.CRASH}; exit\nEND", {}),
    "no-python": ("rm /usr/bin/python3", {}),
}
NODES = {name: f"cn{number:02}" for number, name in enumerate(HARMLESS | HARMFUL, 1)}


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(len(NODES))


@pytest.fixture(scope="module")
def admin(lab, tmp_path_factory):
    hosts = {}
    for name, (script, variables) in (HARMLESS | HARMFUL).items():
        lab.run(NODES[name], f"touch /lab/during-the-fix\n{script}")
        hosts[name] = variables | {"ansible_host": NODES[name]}
    admin = bad.admin_of(tmp_path_factory.mktemp("site"), lab.ssh_config, hosts)
    admin.declare(ROLE, serial="100%", max_fail_percentage=100)
    return admin


@pytest.fixture(scope="module")
def run(admin):
    return bad.run_apart(admin, "apply --yes", "--timeout", 300)


@pytest.mark.parametrize("fault", HARMLESS)
def test_the_node_is_changed_all_the_same(lab, run, fault):
    assert {change.state for change in run.changes if change.host == fault} == {"done"}
    assert set(statuses(run, fault).values()) == {"pass"}
    assert content(lab, NODES[fault], "/etc/motd") == 'it\'s "$HOME"!\n'
    assert (
        lab.run(NODES[fault], "sysctl -n net.ipv4.tcp_retries2; nft list ruleset | grep -c 'dport 700 '").stdout
        == "9\n1\n"
    )


def test_a_node_that_cannot_be_read_is_not_changed(run):
    assert why_lost(run, "no-python") == "no Python 3.6 or later"
    assert not [change for change in run.changes if change.host == "no-python"]


def test_a_node_that_reboots_midway_is_rolled_back_and_the_next_apply_fixes_it(lab, admin, run):
    own = [change for change in run.changes if change.host == "reboots"]
    assert "the connection was lost" in [change.error for change in own]
    assert "done" not in [change.state for change in own]
    assert (run.status, run.result("commands.site", "reboots").status) == (1, "fail")
    assert run.result("rollout", "reboots").actual.startswith("rolled back")
    assert "$HOME" not in (content(lab, NODES["reboots"], "/etc/motd") or "")
    assert bad.run_apart(admin, "apply --yes", "--timeout", 300, "-l", "reboots").status == 0
