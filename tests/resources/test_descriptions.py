"""The flags of a check's description decide about drains, so a slip in one must show."""

import pytest

from nodeproof.check.auto_drain import is_critical
from nodeproof.resources import BUILT_IN
from nodeproof.resources.gpu import HARDWARE_FAULTS
from nodeproof.resources.kind import Role, descriptions_of

OF_GPUS = ["bus", "ecc", "remapped_rows", "recovery", "throttling", "nvlink", "pcie.width", "xid"]


def test_the_documented_list_of_hardware_faults():
    assert set(HARDWARE_FAULTS) == {f"gpu.{name}" for name in OF_GPUS}


@pytest.mark.parametrize(
    ("check", "hardware"),
    [
        ("gpu.xid", True),
        ("gpu.ecc_mode", False),
        ("gpu.count", False),
        ("rdma.mlx5_*.counters", True),
        ("rdma.mlx5_0.pcie", True),
        ("rdma.mlx5_0", False),
        ("live.job", False),
    ],
)
def test_which_ids_are_hardware_faults(check, hardware):
    assert any(described.hardware for described in descriptions_of(check, BUILT_IN)) == hardware


@pytest.mark.parametrize(
    ("check", "glob", "critical"),
    [("gpu.next_boot", "gpu.*", False), ("gpu.next_boot", "gpu.next_boot", True), ("gpu.xid", "gpu.*", True)],
)
def test_a_glob_does_not_cover_what_is_critical_only_by_name(check, glob, critical):
    assert is_critical(check, Role(critical=(glob,)), BUILT_IN) == critical
