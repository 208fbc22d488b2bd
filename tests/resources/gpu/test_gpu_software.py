import os

import pytest

OPEN_LIBCUDA = "python3 -c 'import ctypes; ctypes.CDLL(\"libcuda.so\")'"
DAEMON = "nvidia-persistenced.service"
MANAGER = "nvidia-fabricmanager.service"
UP, DOWN = "26.562 GB/s", "<inactive>"


def wrong(outcome):
    return {result.check: result.status for result in outcome.wrong}


@pytest.mark.parametrize(
    "plant",
    [
        "rm /usr/lib/libcuda.so",
        "ln -sf libcuda.so.535.54.03 /usr/lib/libcuda.so",
        "rm /usr/lib/libcuda.so; mv /usr/lib/libcuda.so.1 /opt; echo /opt >/etc/ld.so.conf.d/cuda.conf; ldconfig",
        "mv /usr/lib/libcuda.so.1 /opt; echo /opt >/etc/ld.so.conf.d/cuda.conf; ldconfig; mv /usr/lib/libcuda.so /opt",
    ],
    ids=["no link", "dangling link", "no link in a cached directory", "link not yet cached"],
)
def test_only_libcuda_so_1_is_visible(gpus, declare, plant):
    gpus.run(plant)
    assert gpus.run(OPEN_LIBCUDA, check=False).returncode
    outcome = declare().check()
    assert (wrong(outcome), outcome.result("gpu.libcuda").actual) == ({"gpu.libcuda": "fail"}, "only libcuda.so.1")
    declare().fix()
    gpus.run(OPEN_LIBCUDA)


@pytest.mark.parametrize(
    ("plant", "actual"),
    [
        ("rm /usr/lib/libcuda.so*", "no libcuda.so.1"),
        ("cp --remove-destination /usr/lib/libcuda.so.1 /usr/lib/libcuda.so", "two libraries"),
        ("rm /usr/lib/libcuda.so; echo text >/usr/lib/libcuda.so", "only libcuda.so.1"),
        (
            "mkdir /opt/stubs; cp /usr/lib/libcuda.so.1 /opt/stubs/libcuda.so; ln -sf /opt/stubs/libcuda.so /usr/lib",
            "libcuda.so is a stub",
        ),
    ],
)
def test_other_libcuda_faults_are_manual(gpus, declare, plant, actual):
    gpus.run(plant)
    outcome = declare().plan()
    assert (outcome.result("gpu.libcuda").actual, outcome.changes) == (actual, [])


def test_an_upgrade_that_awaits_its_reboot(gpus, declare):
    gpus.run("cd /usr/lib; mv libcuda.so.1 libcuda.so.560.35.03; ln -s libcuda.so.560.35.03 libcuda.so.1")
    gpus.switch(failure={"status": 18, "message": "Failed to initialize NVML: Driver/library version mismatch"})
    outcome = declare().check()
    result = outcome.result("gpu.driver.installed")
    assert result.status == "fail"
    assert result.actual == "560.35.03"
    assert "reboot" in result.fix
    assert outcome.result("gpu.bus").status == "unknown"


def test_another_module_on_disk_warns(gpus, declare):
    gpus.install_kernel(os.uname().release, "560.35.03")
    assert wrong(declare().check()) == {"gpu.driver.installed": "warn"}


def test_declared_versions(declare):
    assert wrong(declare('driver: ">=560", cuda: 12.6').check()) == {"gpu.driver": "fail", "gpu.cuda": "fail"}


@pytest.mark.parametrize(
    ("toolkit", "capability", "expected"),
    [
        ("11.8.0", "9.0", {}),
        ("12.8.1", "9.0", {"gpu.cuda.driver": "warn"}),
        ("13.0.0", "9.0", {"gpu.cuda.driver": "fail"}),
        ("14.0.0", "9.0", {"gpu.cuda.driver": "fail"}),
        ("13.0.0", "7.0", {"gpu.cuda.driver": "fail", "gpu.cuda.capability": "fail"}),
        ("11.4.0", "9.0", {"gpu.cuda.capability": "warn"}),
    ],
)
def test_toolkit_against_driver_and_gpus(gpus, declare, toolkit, capability, expected):
    gpus.install_toolkit(toolkit)
    gpus.change(0, 1, compute_cap=capability)
    assert wrong(declare().check()) == expected


def test_no_toolkit_and_a_driver_without_the_capability_field_pass(gpus, declare):
    gpus.switch(gpus=[{key: gpu[key] for key in gpu if key != "compute_cap"} for gpu in gpus.state["gpus"]])
    assert wrong(declare().check()) == {}
    gpus.run("rm -r /usr/local/cuda")
    assert wrong(declare().check()) == {}


def test_a_forward_compatibility_library_lets_an_old_driver_pass(gpus, declare):
    gpus.load_driver("470.82.01")
    assert wrong(declare().check()) == {"gpu.cuda.driver": "fail"}
    gpus.run("mkdir /opt/compat; cd /usr/lib; mv libcuda.so.1 /opt/compat/libcuda.so.550.54.15")
    gpus.run("ln -s /opt/compat/libcuda.so.550.54.15 /usr/lib/libcuda.so.1")
    assert wrong(declare().check()) == {}
    gpus.change(0, 1, xml={"product_brand": "GeForce"})
    assert wrong(declare().check()) == {"gpu.cuda.driver": "fail"}


def test_persistence_mode_is_turned_on_now_and_at_boot(gpus, declare):
    gpus.change(1, xml={"persistence_mode": "Disabled"})
    gpus.run(f"systemctl disable {DAEMON}")
    assert wrong(declare().check()) == {}
    admin = declare("persistence_mode: true")
    assert wrong(admin.check()) == {"gpu.persistence_mode": "fail"}
    assert wrong(admin.fix()) == {}
    assert gpus.run("nvidia-smi -q -x").stdout.count("<persistence_mode>Enabled") == 2
    gpus.run("systemctl is-enabled nodeproof-gpu-persistence.service")


def test_a_daemon_started_without_persistence_mode_does_not_count(gpus, declare):
    drop_in = "[Service]\nExecStart=\nExecStart=/usr/bin/nvidia-persistenced \\\n --no-persistence-mode\n"
    gpus.write(f"/etc/systemd/system/{DAEMON}.d/site.conf", drop_in)
    assert wrong(declare("persistence_mode: true").check()) == {"gpu.persistence_mode": "warn"}


@pytest.fixture
def switches(gpus):
    """Six NVSwitches, each in a PCI domain of its own, as a virtual machine may have them."""
    for domain in range(0xA0, 0xA6):
        gpus.add_pci_device(f"{domain:04x}:00:00.0", "68000", "nvidia-nvswitch")
    gpus.change(0, 1, nvlinks=[UP] * 12)


@pytest.fixture
def running_manager(gpus):
    gpus.install_fabric_manager("550.90.07")
    gpus.run(f"systemctl enable {MANAGER}")
    pid = gpus.run("/usr/local/bin/nv-fabricmanager >/dev/null 2>&1 & echo $!").stdout
    yield
    gpus.run(f"kill {pid}")


def test_nvswitches_need_a_fabric_manager_of_the_drivers_version(gpus, declare, switches):
    assert declare().check().result("gpu.fabric_manager").actual == "absent"
    assert wrong(declare("fabric_manager: false").check()) == {}
    gpus.install_fabric_manager("550.54.15")
    outcome = declare().plan()
    assert (wrong(outcome), outcome.changes) == ({"gpu.fabric_manager": "fail"}, [])
    assert outcome.result("gpu.fabric_manager").actual == "550.54.15"


def test_a_stopped_fabric_manager_is_named_and_its_links_are_not_blamed(gpus, declare, switches):
    gpus.install_fabric_manager("550.90.07")
    log = "[Mar 04 2031 08:00:02] [ERROR] [tid 91] switch 2 lost port 7\n[Mar 04 2031 08:00:03] [INFO] [tid 90] idle\n"
    gpus.write("/var/log/fabricmanager.log", log)
    gpus.change(0, 1, nvlinks=[DOWN] * 12)
    outcome = declare().plan()
    assert wrong(outcome) == {"gpu.fabric_manager": "fail", "gpu.nvlink": "unknown"}
    assert "switch 2 lost port 7" in outcome.result("gpu.fabric_manager").message
    planned = "".join(change.diff for change in outcome.changes)
    assert planned.index(f"systemctl enable {MANAGER}") < planned.index(f"systemctl start {MANAGER}")


def test_on_nvswitches_every_gpu_has_as_many_links(gpus, declare, switches, running_manager):
    outcome = declare().check()
    assert (wrong(outcome), outcome.result("gpu.fabric_manager").actual) == ({}, "550.90.07, running")
    gpus.change(1, nvlinks=[UP] * 11 + [DOWN])
    assert wrong(declare().check()) == {"gpu.nvlink": "fail"}


def test_a_fabric_manager_started_by_hand_is_enabled(gpus, declare, switches, running_manager):
    gpus.run(f"systemctl disable {MANAGER}")
    declare().fix()
    gpus.run(f"systemctl is-enabled {MANAGER}")
