"""Apply on real interfaces, behind stand-in cards."""

from nodeproof.resources.rdma.links import UNIT
from support.fabric import UNPLUGGED, infiniband, roce


def test_mtu_and_state_are_set_and_saved(node):
    node.plug(infiniband(0))
    node.sh("ip link set dev ib0 down")
    node.declare("rdma: {devices: {mlx5_0: {mtu: 1400}}}").fix()
    assert node.sh("cat /sys/class/net/ib0/mtu") == "1400\n"
    assert "UP" in node.sh("ip -brief link show dev ib0 up")

    node.declare("rdma: {devices: {mlx5_0: {mtu: 1300}}}")
    node.sh("ip link set dev ib0 mtu 1300")
    assert "sets MTU 1400 at the next boot" in node.check().result("rdma.mlx5_0.mtu").message
    node.fix()
    assert node.sh(f"sed -n 's/^ExecStart=.* dev //p' {UNIT}") == "ib0 mtu 1300\nib0 up\n"
    assert node.sh(f"systemd-analyze verify {UNIT} 2>&1") == ""


def test_only_a_port_that_is_switched_off_and_needed_is_brought_up(node):
    node.sh("ip link add name ens1 type veth peer name ens2")
    node.plug(roce(0, "10.20.1.1", interface="ib0"), roce(1, **UNPLUGGED), roce(2, **UNPLUGGED))
    assert node.declare("rdma: {devices: {mlx5_*: {count: 2}}}").plan().changes == []
    diffs = "".join(change.diff for change in node.declare("rdma: {devices: {mlx5_1: {}}}").plan().changes)
    assert "ip link set dev ens1 up" in diffs
    assert "ens2" not in diffs

    node.sh("ip link set dev ens1 up")
    outcome = node.plan()
    assert outcome.changes == []
    assert "cable" in outcome.result("rdma.mlx5_1").fix


def test_an_interface_in_use_is_not_set_down_unasked(node):
    node.plug(roce(0, "10.20.1.1", interface="ib0"))
    outcome = node.declare("rdma: {devices: {mlx5_0: {state: down}}}").apply()
    assert "--allow lock-out" in outcome.stdout + outcome.stderr
    assert "UP" in node.sh("ip -brief link show dev ib0 up")


def test_the_mtu_under_ssh_is_not_raised_unasked(node):
    node.plug(roce(0, "10.10.1.1", interface="eth0"))
    outcome = node.declare("rdma: {devices: {mlx5_0: {mtu: 9000}}}").apply()
    assert "SSH uses eth0" in outcome.stdout + outcome.stderr
    assert node.sh("cat /sys/class/net/eth0/mtu") == "1500\n"
