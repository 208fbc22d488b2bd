"""The ports and GIDs that NCCL picks, among stand-in cards."""

import pytest

from support.fabric import UNPLUGGED, infiniband, roce


def role(conf="", rdma="{}"):
    return f"{{network: {{cluster_subnet: 10.20.0.0/16}}, rdma: {rdma}, nccl: {{conf: {{{conf}}}}}}}"


def advised(result):
    return result.fix.partition("nccl.conf: {")[2].rstrip("}")


@pytest.mark.parametrize(
    ("version", "setting"),
    [(21003, 'NCCL_IB_HCA: "=mlx5_0,mlx5_1", NCCL_IB_GID_INDEX: "3"'), (22105, 'NCCL_IB_HCA: "=mlx5_0,mlx5_1"')],
)
def test_virtual_functions_without_a_usable_gid_among_many_devices(node, version, setting):
    functions = (roce(number, function_of=number % 2) for number in range(2, 20))
    node.plug(roce(0, "10.20.1.1"), roce(1, "10.20.1.2"), *functions)
    node.nccl_is(version)
    outcome = node.declare(role()).check()
    result = outcome.result("nccl.gid")
    assert result.status == "fail"
    assert ("mlx5_[0-19]," if version < 22105 else "mlx5_[2-19] (virtual functions),") in result.message
    assert ("keeps only 16 of these 20" in outcome.result("nccl.hcas").message) == (version < 21805)
    assert advised(result) == setting

    fixed = node.declare(role(setting)).fix()
    assert fixed.wrong == []
    assert (fixed.result("nccl.hcas").actual, fixed.result("nccl.gid").actual) == ("mlx5_[0-1]", "index 3")


STORAGE_FIRST = {
    "gids/4": "0000:0000:0000:0000:0000:ffff:0a14:0101",
    "gid_attrs/types/4": "RoCE v2",
}


@pytest.mark.parametrize(
    ("cards", "conf", "check", "status", "says", "advice"),
    [
        ([roce(0, "10.20.1.1")], "NCCL_IB_GID_INDEX=5", "gid", "fail", "is empty", 'NCCL_IB_GID_INDEX: "-1"'),
        ([roce(0, "10.20.1.1")], "NCCL_IB_GID_INDEX=2", "gid", "warn", "is RoCE v1", 'NCCL_IB_GID_INDEX: "-1"'),
        ([roce(0, "10.9.0.1", **STORAGE_FIRST)], "", "gid", "fail", "outside", 'NCCL_IB_ADDR_RANGE: "10.20.0.0/16"'),
        (
            [infiniband(1), infiniband(10)],
            "NCCL_IB_HCA=mlx5_1",
            "hcas",
            "warn",
            "also selects mlx5_10",
            'NCCL_IB_HCA: "=mlx5_1"',
        ),
        ([infiniband(0), roce(1, "10.20.1.1")], "", "hcas", "warn", "mixed", 'NCCL_IB_HCA: "=mlx5_0"'),
        ([infiniband(0)], "NCCL_IB_HCA=mlx4", "hcas", "fail", "falls back to TCP", 'NCCL_IB_HCA: "=mlx5_0"'),
    ],
)
def test_a_fault_is_named_with_a_setting_that_fixes_it(node, cards, conf, check, status, says, advice):
    node.plug(*cards)
    node.put("/etc/nccl.conf", conf)
    result = node.declare(role()).check().result(f"nccl.{check}")
    assert (result.status, advised(result)) == (status, advice)
    assert says in result.message
    assert node.declare(role(advice)).fix().wrong == []


def test_an_unused_port_and_a_gid_index_on_infiniband_are_harmless(node):
    node.plug(infiniband(0), infiniband(1, **UNPLUGGED), roce(2, **UNPLUGGED))
    node.put("/etc/nccl.conf", "NCCL_IB_GID_INDEX=3\n")
    outcome = node.declare(role(rdma="{devices: {mlx5_0: {}}}")).check()
    assert (outcome.wrong, outcome.result("nccl.hcas").actual) == ([], "mlx5_0")


@pytest.mark.parametrize(
    ("fault", "status", "says"),
    [
        ("chmod 600 /dev/infiniband/uverbs0", "fail", "users cannot open mlx5_0"),
        ("echo NCCL_IB_DISABLE=1 > /etc/environment", "warn", "(/etc/environment:1) keeps NCCL off mlx5_0"),
        ("printf 'NCCL_NET=IB\\nNCCL_IB_DISABLE=1' > /etc/nccl.conf", "fail", "and stops: NCCL_NET=IB"),
        ("echo NCCL_NET=AWS Libfabric > /etc/nccl.conf", "skip", "plugin"),
    ],
)
def test_a_declared_port_that_nccl_will_not_use(node, fault, status, says):
    node.plug(infiniband(0))
    node.sh(fault)
    result = node.declare(role(rdma="{devices: {mlx5_0: {}}}")).check().result("nccl.hcas")
    assert result.status == status
    assert says in result.message


def test_the_traffic_class_is_nccls_where_the_driver_forces_none(node):
    node.plug(roce(0, "10.20.1.1"))
    rdma = "{devices: {mlx5_0: {traffic_class: 106}}}"
    (result,) = node.declare(role(rdma=rdma)).check().wrong
    assert (result.check, result.actual) == ("nccl.traffic_class", "0")
    assert node.declare(role(advised(result), rdma)).fix().wrong == []


def test_with_no_nccl_installed_what_only_an_old_one_trips_on_is_a_warning(node):
    node.plug(roce(0, "10.20.1.1"))
    (result,) = node.declare("{network: {cluster_subnet: 10.20.0.0/16}, nccl: {library: /none.so}}").check().wrong
    assert (result.check, result.status, advised(result)) == ("nccl.gid", "warn", 'NCCL_IB_GID_INDEX: "3"')
