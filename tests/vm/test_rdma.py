"""Real Soft-RoCE: the kernel's own sysfs, GID table and queue pairs."""

import pytest

from nodeproof.resources.rdma.links import UNIT, WANTED
from support.proofs import eventually

PATIENT = ("--timeout", "600")
_PINGPONG = """
timeout 120 ibv_rc_pingpong -d rxe0 -g {index} -n 5 -p 18515 >/tmp/pingpong 2>&1 &
while kill -0 $! 2>/dev/null && ! ss -Hltn sport = 18515 | grep -q .; do sleep 0.2; done
timeout 120 ibv_rc_pingpong -d rxe0 -g {index} -n 5 -p 18515 127.0.0.1 2>&1; status=$?
wait; cat /tmp/pingpong; rm /tmp/pingpong; exit $status
"""


@pytest.fixture
def cn01(vm_lab):
    vm_lab.run("cn01", "cp -p /etc/nccl.conf /root/nccl.conf")
    yield lambda script, check=True: vm_lab.run("cn01", script, check=check, timeout=300)
    vm_lab.run(
        "cn01",
        f"mv /root/nccl.conf /etc/; rm -f {UNIT} {WANTED} /etc/modules-load.d/zz-nodeproof.conf\n"
        "systemctl daemon-reload; ip link set dev ib0 mtu 1500 up; modprobe --remove ib_umad",
    )


def test_an_empty_gid_index_fails_a_queue_pair_and_is_named(cn01, vm_admin):
    def declare(conf):
        fabric = "network: {cluster_subnet: 10.20.0.0/16}, rdma: {devices: {rxe*: {count: 1, roce_version: 2}}}"
        return vm_admin.declare(f"{{{fabric}, nccl: {{conf: {{{conf}}}}}}}", "cn01")

    def pingpong(result):
        return cn01(_PINGPONG.format(index=result.actual.removeprefix("index ")), check=False)

    cn01("echo NCCL_IB_GID_INDEX=7 >> /etc/nccl.conf")
    (result,) = declare("").check("--as-user", "alice", *PATIENT).wrong
    assert (result.check, result.status) == ("nccl.gid", "fail")
    assert "GID 7 of rxe0, which is empty" in result.message
    broken = pingpong(result)
    assert broken.returncode
    assert "Failed to modify QP to RTR" in broken.stdout

    fixed = declare(result.fix.partition("nccl.conf: {")[2].rstrip("}")).fix(*PATIENT)
    assert fixed.wrong == []
    working = pingpong(fixed.result("nccl.gid"))
    assert working.returncode == 0, working.stdout
    assert "::ffff:10.20.1.1" in working.stdout


def test_link_mtu_and_module_are_applied_and_outlast_a_reboot(cn01, vm_lab, vm_admin):
    state = "cat /sys/class/infiniband/rxe0/ports/1/state /sys/class/net/ib0/mtu /sys/module/ib_umad/initstate"
    cn01("ip link set dev ib0 down; modprobe --remove ib_umad")
    assert eventually(lambda: "DOWN" in cn01(state, check=False).stdout)
    vm_admin.declare("rdma: {modules: [ib_umad], devices: {rxe0: {mtu: 1400}}}", "cn01").fix(*PATIENT)
    assert cn01(state).stdout == "4: ACTIVE\n1400\nlive\n"
    vm_lab.reboot("cn01")
    assert eventually(lambda: cn01(state, check=False).stdout == "4: ACTIVE\n1400\nlive\n", 300)
