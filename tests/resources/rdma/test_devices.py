"""Stand-in cards on a lab node, through the command line."""

import base64
import contextlib
import sqlite3
import struct

import pytest

from support.fabric import UNPLUGGED, infiniband, roce

CARD = "/lab/sys/class/infiniband/mlx5_0"
PORT = f"{CARD}/ports/1"


def statuses(outcome):
    return {result.check.removeprefix("rdma."): result.status for result in outcome.wrong}


def test_unused_ports_and_virtual_functions_do_not_count(node):
    node.plug(infiniband(0), infiniband(1), infiniband(2, **UNPLUGGED), roce(3), roce(4, function_of=3))
    node.declare("""
        rdma:
          devices:
            mlx5_*: {count: 2, link_layer: infiniband, min_rate_gbps: 200, firmware: ">=20.39", min_pcie_width: 16}
            mlx5_[0-1]: {virtual_functions: 0}
            mlx5_2: {state: down}
            "*": {count: 4, state: any, link_layer: null}
    """)
    outcome = node.check()
    assert statuses(outcome) == {"*.gids": "warn"}
    assert outcome.result("rdma.mlx5_*").actual == "2 ports active, infiniband, 200 Gb/sec (4X HDR)"

    node.plug(infiniband(1, **UNPLUGGED))
    counted = node.check().result("rdma.mlx5_*")
    assert (counted.status, counted.actual) == ("fail", "1 port")
    assert "mlx5_1 port 1 is down" in counted.message


def test_a_range_needs_every_name_and_a_glob_at_least_one(node):
    node.plug(infiniband(0), infiniband(10))
    outcome = node.declare("rdma: {devices: {'mlx5_[0-2,10]': {}, 'hfi*': {}, mlx5_0: {port: 2}}}").check()
    assert "there is no mlx5_[1-2]; the node has mlx5_[0,10]" in outcome.result("rdma.mlx5_[0-2,10]").message
    assert statuses(outcome) == {"mlx5_[0-2,10]": "fail", "hfi*": "fail", "mlx5_0": "fail"}


@pytest.mark.parametrize(
    ("fault", "wrong", "says"),
    [
        (f"echo '100 Gb/sec (2X HDR)' > {PORT}/rate", {"": "fail"}, "runs at 100 Gb/sec"),
        (f"rm {PORT}/rate", {"": "unknown"}, "does not give its rate"),
        (f"echo '2: INIT' > {PORT}/state", {"": "fail", ".subnet_manager": "fail"}, "no subnet manager"),
        (f"echo 20.31.1014 > {CARD}/fw_ver", {".firmware": "fail"}, "has firmware 20.31.1014"),
        (f"echo 4 > {CARD}/device/sriov_numvfs", {".virtual_functions": "fail"}, "has 4 virtual functions"),
        (f"echo 8 > {CARD}/device/current_link_width", {".pcie": "warn"}, "could at x16"),
        (f"echo '2.5 GT/s' > {CARD}/device/current_link_speed", {".pcie": "warn"}, "x16 at 2.5 GT/s"),
        (f"cd -P {CARD}/device; echo 8 | tee current_link_width ../max_link_width", {}, ""),
        ("chmod 600 /dev/infiniband/uverbs0", {".access": "fail"}, "users cannot open /dev/infiniband/uverbs0"),
        ("rm /dev/infiniband/uverbs0", {".access": "fail"}, "no file in /dev/infiniband"),
        ("rm -r /lab/sys/class/infiniband_verbs", {".access": "fail"}, "no verbs device"),
        (f"echo 255 > {PORT}/counters/link_downed", {".counters": "warn"}, "at its maximum"),
        (f"echo 'N/A (no PMA)' | tee {PORT}/counters/*", {}, ""),
        (f"rm -r {PORT}/counters", {}, ""),
    ],
)
def test_a_fault_is_named_and_a_look_alike_is_not(node, fault, wrong, says):
    node.plug(infiniband(0))
    node.sh(fault)
    node.declare("rdma: {devices: {mlx5_0: {min_rate_gbps: 200, firmware: '>=20.39', virtual_functions: 0}}}")
    outcome = node.check()
    assert statuses(outcome) == {f"mlx5_0{aspect}": status for aspect, status in wrong.items()}
    assert says in " ".join(result.message for result in outcome.wrong)


def test_a_declared_pcie_width_fails_even_if_the_slot_is_the_limit(node):
    node.plug(infiniband(0))
    node.sh(f"cd -P {CARD}/device; echo 8 | tee current_link_width ../max_link_width")
    result = node.declare("rdma: {devices: {mlx5_0: {min_pcie_width: 16}}}").check().result("rdma.mlx5_0.pcie")
    assert (result.status, result.fix) == ("fail", "the card and its slot allow x8: move the card")


def test_devices_may_be_kept_to_a_group(node):
    node.plug(infiniband(0))
    node.sh("chgrp video /dev/infiniband/uverbs0; chmod 660 /dev/infiniband/uverbs0")
    node.declare("rdma: {group: video, devices: {mlx5_0: {}}}")
    assert node.check().wrong == []
    assert "alice cannot open" in node.check("--as-user", "alice").result("rdma.mlx5_0.access").message


def test_counters_are_judged_by_growth(node):
    def after(**counters):
        node.sh("\n".join(f"echo {value} > {PORT}/counters/{name}" for name, value in counters.items()))
        result = node.check().result("rdma.mlx5_0.counters")
        return result.status, result.actual

    node.plug(infiniband(0))
    node.declare("rdma: {devices: {mlx5_0: {}}, max_counter_growth: {symbol_error: 10}}")
    assert after(symbol_error=500, link_downed=3) == ("pass", "first reading")
    assert after(symbol_error=510, port_xmit_wait=9999) == ("pass", "within limits")
    assert after(link_downed=4) == ("warn", "link_downed +1")
    assert after(symbol_error=511) == ("fail", "symbol_error +11")
    assert after(symbol_error=0, link_downed=0) == ("fail", "symbol_error +11")


def test_no_run_uses_up_the_growth_of_a_counter(node):
    node.plug(infiniband(0))
    node.declare("rdma: {devices: {mlx5_0: {}}, max_counter_growth: {link_downed: 5}}")
    assert node.run("nightly").status == 0
    node.sh(f"echo 40 > {PORT}/counters/link_downed")
    for command in ("plan", "check", "apply --yes", "check --only rdma", "check --from last", "nightly"):
        result = node.run(command).result("rdma.mlx5_0.counters")
        assert (result.status, result.actual) == ("fail", "link_downed +40"), command
    with contextlib.closing(sqlite3.connect(node.site / ".nodeproof/history.sqlite")) as database, database:
        database.execute("UPDATE runs SET started = started - 27 * 3600")
    assert node.run("nightly").result("rdma.mlx5_0.counters").actual == "no growth"


def test_roce_version_and_traffic_class(node):
    node.plug(roce(0, "10.20.1.1"), roce(1), roce(2, "10.20.1.2", **{"gid_attrs/types/3": "IB/RoCE v1"}))
    node.put(f"{CARD}/tc/1/traffic_class", "Global tclass=106\n")
    node.put("/lab/sys/class/infiniband/mlx5_1/tc/1/traffic_class", "Global tclass=0\n")
    node.declare("rdma: {devices: {mlx5_0: &r {roce_version: 2, traffic_class: 106}, mlx5_1: *r, mlx5_2: *r}}")
    assert {result.check: (result.status, result.actual) for result in node.check().wrong} == {
        "rdma.mlx5_1.gids": ("fail", "link-local GIDs only"),
        "rdma.mlx5_1.traffic_class": ("fail", "0"),
        "rdma.mlx5_2.gids": ("fail", "RoCE v1"),
        "rdma.mlx5_2.traffic_class": ("fail", "not set"),
    }


@pytest.mark.parametrize(
    ("sminfo", "status"),
    [
        ("echo sminfo: sm lid 1 sm guid 0x1, activity count 9 priority 15 state 3 SMINFO_MASTER", "pass"),
        ("echo sminfo: iberror: failed: query; exit 255", "fail"),
        ("echo sminfo: iberror: failed: Failed to open mlx5_0 port 1; exit 255", "unknown"),
    ],
)
def test_the_subnet_manager_is_asked(node, sminfo, status):
    node.plug(infiniband(0))
    node.sh("cat > /usr/local/bin/sminfo; chmod +x /usr/local/bin/sminfo", f"#!/bin/sh\n{sminfo}\n")
    node.declare("rdma: {ask_subnet_manager: true, devices: {mlx5_0: {}}}")
    assert node.check().result("rdma.mlx5_0.subnet_manager").status == status


def test_acs_counts_on_the_switch_and_not_on_the_root_port(node):
    def bridge(path, control):
        config = bytearray(4096)
        struct.pack_into("<I", config, 0x100, 0x148 << 20 | 0x10001)
        struct.pack_into("<IHH", config, 0x148, 0x1000D, 0x5F, control)
        script = f"mkdir -p {path}; cd {path}; echo 0x060400 > class; base64 -d > config"
        node.sh(script, base64.b64encode(config).decode())

    root = "/lab/sys/bus/stand-in/pci0000:00/0000:00:01.0"
    node.plug(infiniband(0))
    node.declare("rdma: {acs: disabled, devices: {mlx5_0: {}}}")
    bridge(root, 0x1D)
    bridge(f"{root}/0000:01:00.0", 0)
    bridge(f"{root}/0000:01:00.0/0000:02:00.0", 0)
    assert node.check().result("rdma.mlx5_0.acs").status == "pass"
    bridge(f"{root}/0000:01:00.0/0000:02:08.0", 0x1D)  # where a GPU would be
    result = node.check().result("rdma.mlx5_0.acs")
    assert (result.status, result.message.split()[0]) == ("fail", "0000:02:08.0")


def test_gpu_direct_by_either_way(node):
    def status(way):
        return node.declare(f"rdma: {{gpu_direct: {way}}}").check().result("rdma.gpu_direct").status

    node.put("/lab/proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.90.07\n")
    assert (status("any"), status("dma-buf")) == ("fail", "fail")
    node.put("/lab/sys/module/nvidia_peermem/initstate", "live\n")
    node.declare("rdma: {gpu_direct: any}").fix()
    assert "nvidia_peermem" in node.sh("cat /etc/modules-load.d/*")

    node.sh("rm -r /lab/sys/module/nvidia_peermem")
    node.put("/lab/proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  550.90.07\n")
    new_kernel = tuple(map(int, node.sh("uname -r").split(".")[:2])) >= (5, 12)
    assert (status("any"), status("peermem")) == ("pass" if new_kernel else "fail", "fail")


@pytest.mark.parametrize(
    ("role", "says"),
    [
        ("devices: {'mlx5_[3-1]': {}}", "runs backwards"),
        ("devices: {../x: {}}", "not a device's name"),
        ("max_counter_growth: {symbol_errors: 1}", "did you mean 'symbol_error'"),
        ("modules: ['-r']", "not a kernel module's name"),
    ],
)
def test_bad_roles_are_refused(node, role, says):
    outcome = node.declare(f"rdma: {{{role}}}").check()
    assert outcome.status == 2
    assert says in outcome.stderr
