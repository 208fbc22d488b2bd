"""The gpu kind against real systemd, a real device cgroup and a real kernel log. The GPUs are stand-ins."""

import json

import pytest

from nodeproof.transport import bundle
from support.gpus import Gpus
from support.proofs import eventually

MANAGER = "nvidia-fabricmanager.service"
PERSISTENCE = "nodeproof-gpu-persistence.service"
_UNDO = f"""
systemctl disable --now {MANAGER}; systemctl disable --now {PERSISTENCE}
rm -f /etc/systemd/system/{MANAGER} /etc/systemd/system/{PERSISTENCE} /usr/local/bin/nv-fabricmanager /dev/nvidia1
cp -a /lab/dev/nvidia1 /dev/
systemctl enable nvidia-persistenced.service; systemctl daemon-reload; nvidia-smi -pm 1
"""


@pytest.fixture
def gpus(vm_lab):
    yield Gpus(vm_lab)
    vm_lab.run("cn01", _UNDO)


def test_apply_starts_the_fabric_manager_and_persists_persistence_mode(gpus, vm_admin):
    gpus.install_fabric_manager("550.90.07")
    gpus.run("systemctl disable nvidia-persistenced.service; nvidia-smi -pm 0")
    vm_admin.declare("gpu: {fabric_manager: true, persistence_mode: true}", "cn01").fix("--timeout", "300")
    gpus.run(f"systemctl is-active {MANAGER} && systemctl is-enabled {MANAGER}")
    assert PERSISTENCE in gpus.run("systemctl show --property Wants multi-user.target").stdout
    gpus.run(f"nvidia-smi -pm 0; systemctl start {PERSISTENCE}")
    assert gpus.run("nvidia-smi -q -x").stdout.count("<persistence_mode>Enabled") == 2


def test_a_device_cgroup_is_told_from_a_lost_gpu(gpus):
    gpus.run("rm /dev/nvidia1; mknod -m 666 /dev/nvidia1 c 195 1")
    confined = "systemd-run --quiet --pipe --wait --property DevicePolicy=closed python3 -"
    report = json.loads(gpus.run(confined, stdin=bundle.program("gpu_report")).stdout)
    assert (len(report["gpus"]), report["confined"]) == (1, [1])


def test_an_xid_is_found_in_the_journal_after_the_ring_is_cleared(gpus, vm_admin):
    def result():
        return vm_admin.declare("gpu: {count: 2}", "cn01").check("--timeout", "300").result("gpu.xid")

    # An unclassified code, which only warns: the journal keeps it for the tests that follow.
    gpus.run("echo 'NVRM: Xid (PCI:0000:1b:00): 999, planted' >/dev/kmsg")
    assert result().actual == "Xid 999"
    eventually(lambda: "planted" in gpus.run("journalctl --dmesg --lines 20").stdout)
    gpus.run("dmesg --clear")
    assert result().actual == "Xid 999"
