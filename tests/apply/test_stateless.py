"""Nodes whose /etc is in memory."""

import pytest

from support.changes import content

IN_MEMORY = "cp -a /etc /lab/image; mount -t tmpfs etc /etc; cp -a /lab/image/. /etc"
BOOT = "rm -rf /etc/* /var/lib/nodeproof; cp -a /lab/image/. /etc; echo 15 >/proc/sys/net/ipv4/tcp_retries2"
SYSCTL = "sysctl: {net.ipv4.tcp_retries2: 9}\n"


@pytest.fixture
def lab(start_lab):
    lab = start_lab(compute_nodes=2)
    for node in ("cn01", "cn02"):
        lab.run(node, IN_MEMORY)
    return lab


def tree(directory):
    return {f"/{path.relative_to(directory)}": path.read_text() for path in directory.rglob("*") if path.is_file()}


def test_a_change_lasts_until_reboot_and_the_next_boot_is_unknown(admin):
    applied = admin.declare(SYSCTL, "head,cn01").text("apply --yes")
    assert applied.status == 3
    assert {"(until reboot)" in line for line in applied.stdout.splitlines() if line.startswith("DONE cn01")} == {True}
    checked = admin.check()
    assert [(result.host, result.status) for result in checked.results] == [("head", "pass"), ("cn01", "unknown")]
    assert "plan --export" in checked.result("sysctl", "cn01").fix
    assert admin.apply().changes == []
    assert admin.declare(SYSCTL + "image: {managed_elsewhere: true}", "head,cn01").check().status == 0


def test_a_role_can_declare_a_node_with_a_disk_stateless(admin, tmp_path):
    role = SYSCTL + "commands: {a: {check: 'test -e /run/a', fix: 'touch /run/a', disruption: reboot}}\n"
    applied = admin.declare(role + "image: {stateless: true}", "head", reboot=True).text("apply --yes")
    assert "(until reboot)" in applied.stdout
    assert "$ reboot" not in applied.stdout
    assert admin.check().result("sysctl").status == "unknown"
    admin.plan("--export", tmp_path / "overlay")
    assert "tcp_retries2 = 9" in tree(tmp_path / "overlay")["/etc/sysctl.d/zz-nodeproof.conf"]
    assert admin.declare(role + "image: {stateless: true, managed_elsewhere: true}", "head").check().status == 0


def test_a_wrong_running_value_fails_whoever_keeps_the_image(admin):
    assert admin.declare(SYSCTL + "image: {managed_elsewhere: true}", "cn01").check().status == 1


def test_a_stateless_node_is_never_rebooted(admin):
    role = "commands: {a: {check: 'false', fix: 'true', disruption: reboot}}"
    assert [change.diff for change in admin.declare(role, "cn01", reboot=True).plan().changes] == [
        "# the role's fix\n$ sh -ec true\n"
    ]


@pytest.mark.parametrize("applied", [False, True])
def test_the_export_makes_the_next_boot_right(lab, admin, tmp_path, applied):
    role = SYSCTL + "firewall: {deny: {ports: 7000}}\nfiles: {/etc/tool: {content: x, mode: 750}}\n"
    admin.declare(role + "image: {managed_elsewhere: true}", "compute")
    if applied:
        admin.apply()
    admin.plan("--export", tmp_path / "overlay")
    assert (tmp_path / "overlay/etc/tool").stat().st_mode & 0o777 == 0o750
    for path, text in tree(tmp_path / "overlay").items():
        lab.run("cn01", f"cat >/lab/image/{path.removeprefix('/etc/')}", text)
    lab.run("cn01", f"chmod 750 /lab/image/tool; {BOOT}; nft -f /etc/nftables.conf")
    lab.run("cn01", "/lib/systemd/systemd-sysctl --prefix=/net/ipv4 || true")
    assert admin.check("-l", "cn01").status == 0


@pytest.mark.parametrize("applied", [False, True])
def test_what_differs_by_node_is_set_apart_and_what_a_tree_cannot_hold_is_named(lab, admin, tmp_path, applied):
    admin.declare("files: {/etc/key: {content: public}, /etc/gone: {content: x}}", "compute").apply()
    role = """
        secrets: {key: {value: s3same}}
        files:
          /etc/name: {content: "{{ inventory_hostname }}"}
          /etc/hers: {content: x, owner: alice}
          /etc/key: {content: "{{ key }}"}
          /etc/gone: {state: absent}"""
    admin.declare(role, "compute")
    if applied:
        admin.apply()
    said = admin.plan("--export", tmp_path / "overlay").stderr
    assert tree(tmp_path / "overlay") == {"/etc/hers": "x"}
    assert tree(tmp_path / "overlay.hosts") == {"/cn01/etc/name": "cn01", "/cn02/etc/name": "cn02"}
    assert "/etc/key is secret" in said and "give /etc/hers the owner alice:root" in said
    assert (content(lab, "cn01", "/etc/name") is not None) == applied
    assert "needs a new or empty directory" in admin.plan("--export", tmp_path / "overlay").stderr
