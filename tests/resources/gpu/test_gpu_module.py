"""The driver's kernel module, as the real modinfo, modprobe and depmod see it. Boot loaders are their files alone."""

import os

import pytest

from support.admin import Admin
from support.repositories import AptRepository, Made

RUNNING, OLD, NEW = os.uname().release, "99.1.0-9-amd64", "99.1.0-10-amd64"
DRIVER = "550.90.07"
UNLOAD = "rm /lab/proc/driver/nvidia/version; sed -i /^DRIVER=/d /lab/sys/bus/pci/devices/*/uevent"
ENFORCE = "mkdir -p /lab/sys/module/module/parameters; echo Y >/lab/sys/module/module/parameters/sig_enforce"
NO_SYSTEMD = "this node does not run systemd; reboot it by hand"
NEEDS_A_REBOOT = "commands: {a: {check: 'false', fix: '%s', disruption: reboot}}"
RHEL_MENU = """\
if [ "${next_entry}" ] ; then
   set default="${next_entry}"
else
   set default="${saved_entry}"
fi
### BEGIN /etc/grub.d/08_fallback_counting ###
if [ -n "${boot_counter}" -a "${boot_success}" = "0" ]; then
    set default=1
fi
### END /etc/grub.d/08_fallback_counting ###
insmod blscfg
blscfg
"""


def next_boot(admin, *more):
    return admin.check("--only", "gpu.next_boot", *more).result("gpu.next_boot")


@pytest.fixture
def upgraded(gpus):
    """A kernel update for which the driver was not built."""
    gpus.install_kernel(OLD, DRIVER)
    gpus.install_kernel(NEW)
    gpus.boot_menu(NEW, OLD)


def test_a_next_kernel_without_the_module_fails_until_it_is_built_and_indexed(gpus, declare, upgraded):
    gpus.run("mkdir -p /var/lib/dkms/nvidia")
    [result] = declare().check().wrong
    assert (result.check, result.status, result.actual) == ("gpu.next_boot", "fail", "gone after the next boot")
    assert f"kernel {NEW} has no nvidia module" in result.message
    assert f"install the headers of kernel {NEW}, then run `dkms autoinstall -k {NEW}`" in result.fix
    gpus.run(f"cp /lib/modules/{OLD}/updates/nvidia.ko /lib/modules/{NEW}/updates/nvidia-current.ko")
    assert next_boot(declare()).status == "fail"
    gpus.run(f"depmod {NEW}")
    assert (next_boot(declare()).status, next_boot(declare()).actual) == ("pass", DRIVER)


@pytest.mark.slow
def test_a_healthy_node_passes_and_a_container_is_skipped(gpus, declare):
    assert next_boot(declare()).status == "pass"
    gpus.run("chmod -x /usr/local/sbin/modinfo")  # the stand-in driver's file
    try:
        assert next_boot(declare()).status == "skip"
        gpus.install_kernel(RUNNING)
        assert f"kernel {RUNNING} has no nvidia module" in next_boot(declare()).message
    finally:
        gpus.run("chmod +x /usr/local/sbin/modinfo")


def test_grubs_saved_and_one_time_entries_decide(gpus, declare, upgraded):
    gpus.write("/boot/grub/grubenv", f"saved_entry={OLD}\n")
    assert next_boot(declare()).status == "pass"
    gpus.write("/boot/grub/grubenv", f"saved_entry={OLD}\nnext_entry=0\n")
    assert next_boot(declare()).status == "fail"


@pytest.mark.slow
def test_rhels_entries_and_grubby_decide(gpus, declare, upgraded):
    gpus.run("rm -r /boot/grub")
    gpus.write("/boot/grub2/grub.cfg", RHEL_MENU)
    for release in (OLD, NEW):
        gpus.write(f"/boot/loader/entries/id-{release}.conf", f"title Rocky\nlinux /vmlinuz-{release}\noptions ro\n")
    assert next_boot(declare()).status == "fail"
    grubby = f'#!/bin/sh\nprintf \'kernel="/boot/vmlinuz-{OLD}"\\nargs="ro"\\n\'\n'
    gpus.write("/usr/local/bin/grubby", grubby, "755")
    assert next_boot(declare()).status == "pass"
    gpus.write("/boot/grub2/grubenv", f"saved_entry=id-{OLD}\nnext_entry=id-{NEW}\n")
    assert next_boot(declare()).status == "fail"


@pytest.mark.slow
def test_without_grub_the_newest_kernel_counts_unless_the_kernel_comes_from_outside(gpus, declare, upgraded):
    gpus.run("rm -r /boot/grub")
    gpus.install_kernel(RUNNING, DRIVER)
    assert next_boot(declare()).status == "pass"
    gpus.run("mkdir /boot/loader /boot/loader/entries")
    assert f"the newest installed kernel is {NEW}" in next_boot(declare()).message
    assert next_boot(declare()).status == "fail"


def test_a_menu_that_cannot_be_read_is_no_pass_while_a_kernel_lacks_the_module(gpus, declare, upgraded):
    gpus.write("/boot/grub/grub.cfg", "menuentry Other {\n chainloader +1\n}\n")
    result = next_boot(declare())
    assert result.status == "unknown"
    assert f"kernel {NEW} has no nvidia module" in result.message


@pytest.mark.slow
def test_a_module_that_would_not_work_is_no_better_than_none(gpus, declare):
    gpus.install_kernel(NEW, "535.54.03")
    gpus.boot_menu(NEW)
    assert next_boot(declare("driver: '>=550'")).actual == "535.54.03 after the next boot"
    gpus.run(f"cd /usr/lib; mv libcuda.so.1 libcuda.so.{DRIVER}; ldconfig")
    assert f"is 535.54.03, but the driver's libraries are {DRIVER}" in next_boot(declare()).message
    gpus.run(f"{ENFORCE}; rm -r /lib/modules/{NEW}")
    gpus.install_kernel(NEW, DRIVER)
    assert "which is not signed" in next_boot(declare()).message
    gpus.run(f"rm -r /lib/modules/{NEW}")
    gpus.install_kernel(NEW, signed=True)
    assert next_boot(declare()).status == "pass"


def test_any_module_of_the_role_must_be_in_the_next_kernel(gpus, declare):
    gpus.install_kernel(RUNNING, "2.15", name="lustre")
    gpus.install_kernel(NEW, DRIVER)
    gpus.boot_menu(NEW)
    gpus.write("/lab/sys/module/lustre/initstate", "live\n")
    gpus.write("/etc/modules-load.d/lustre.conf", "lustre\n")
    admin = declare().declare(f"modules: {{lustre: loaded}}\n{NEEDS_A_REBOOT % 'true'}", "cn01", reboot=True)
    applied = admin.apply()
    assert applied.result("modules.lustre").actual == "gone after the next boot"
    assert f"kernel {NEW} has no lustre module" in applied.changes[1].error
    gpus.install_kernel(NEW, "2.15", name="lustre")
    assert admin.check().result("modules.lustre").status == "pass"


@pytest.mark.parametrize(
    ("role", "plant", "reboots"),
    [
        pytest.param("", "true", False, id="a role that is silent about GPUs"),
        pytest.param("", f"echo saved_entry={OLD} >/boot/grub/grubenv", True, id="the apply chooses a good kernel"),
        pytest.param("", UNLOAD.partition(";")[0] + f"; {ENFORCE}", True, id="no driver to lose"),
        pytest.param("gpu: {count: 0}", "true", True, id="no GPU wanted"),
    ],
)
def test_the_node_is_asked_at_the_moment_of_the_reboot(declare, upgraded, role, plant, reboots):
    """A namespace node cannot reboot, and says so only if apply tries."""
    admin = declare().declare(f"{role}\n{NEEDS_A_REBOOT % plant}", "cn01", reboot=True)
    applied = admin.apply("--only", "commands")
    *_, guard, reboot = applied.changes
    assert reboot.diff == "$ reboot\n"
    if reboots:
        assert reboot.error == NO_SYSTEMD
    else:
        assert (reboot.state, guard.state, applied.status) == ("skipped", "failed", 1)
        assert f"kernel {NEW} has no nvidia module" in guard.error


@pytest.mark.slow
def test_a_kernel_that_the_same_apply_installs_is_not_booted_and_is_taken_back(gpus, tmp_path):
    gpus.install_kernel(OLD, DRIVER)
    gpus.install_kernel(NEW)
    gpus.boot_menu(NEW, OLD)
    gpus.write("/boot/grub/grubenv", f"saved_entry={OLD}\n")
    repository = AptRepository(gpus.lab, gpus.node)
    repository.publish([Made("linux-image-99", "1-1")])
    gpus.write("/tmp/on-configure", f"echo saved_entry={NEW} >/boot/grub/grubenv\n")
    role = "{gpu: {count: 2}, packages: {linux-image-99: present}}"
    admin = Admin(tmp_path / "site", gpus.lab.inventory).declare(role, "cn01", reboot=True)
    assert next_boot(admin).status == "pass"
    applied = admin.apply()
    *_, guard, reboot = applied.changes
    assert (applied.status, reboot.state, repository.version("linux-image-99")) == (1, "skipped", None)
    assert f"kernel {NEW} has no nvidia module" in guard.error


def driver(declare):
    return declare().check("--only", "gpu.driver").result("gpu.driver")


def test_nouveau_is_named_whether_it_holds_all_gpus_or_some(gpus, declare):
    gpus.add_pci_device("0000:1b:00.0", "30200", "nouveau")
    gpus.switch(gpus=gpus.state["gpus"][:1])
    outcome = declare().check()
    assert "nouveau holds 1 of the 2 GPUs" in outcome.result("gpu.count").message
    assert outcome.result("gpu.bus").status == "warn"  # a failure would be a hardware fault
    assert all("blacklist nouveau" in result.fix for result in outcome.wrong)
    gpus.run(UNLOAD)
    for address in ("0000:1a:00.0", "0000:1b:00.0"):
        gpus.add_pci_device(address, "30200", "nouveau")
    result = driver(declare)
    assert "nouveau holds 2 of the 2 GPUs" in result.message
    assert "modules: {nouveau: absent}" in result.fix


def test_a_refused_signature_is_named(gpus, declare):
    gpus.run(f"{UNLOAD}; {ENFORCE}")
    gpus.install_kernel(RUNNING, DRIVER)
    result = driver(declare)
    assert "which is not signed" in result.message
    assert "mokutil --import" in result.fix
    gpus.run(f"rm -r /lib/modules/{RUNNING}")
    gpus.install_kernel(RUNNING, signed=True)
    assert "the log gives no reason" in driver(declare).message
    gpus.log("Loading of module with unavailable key is rejected")
    assert "does not trust its key" in driver(declare).message


def test_what_the_driver_logged_is_quoted(gpus, declare):
    gpus.run(UNLOAD)
    gpus.install_kernel(RUNNING, DRIVER)
    gpus.log("NVRM: The NVIDIA GPU 0000:1a:00.0", "NVRM: installed in this system is not supported by the")
    assert "GPU 0000:1a:00.0 installed in this system is not supported" in driver(declare).message


def test_a_running_kernel_without_the_module_is_one_finding(gpus, declare):
    gpus.run(UNLOAD)
    gpus.install_kernel(RUNNING)
    outcome = declare().check()
    assert f"kernel {RUNNING} has no nvidia module" in outcome.result("gpu.driver").message
    assert outcome.result("gpu.next_boot").status == "skip"
    gpus.install_kernel(NEW, DRIVER)
    gpus.boot_menu(NEW)
    assert driver(declare).fix == f"reboot: kernel {NEW} boots next, and has the module"


def test_a_missing_libnvidia_ml_is_not_blamed_on_the_hardware(gpus, declare):
    said = "NVIDIA-SMI couldn't find libnvidia-ml.so library in your system."  # as nvidia-smi 535 starts, with 12
    gpus.switch(failure={"status": 12, "message": said})
    [result] = [result for result in declare().check().wrong if result.status == "fail"]
    assert result.check == "gpu.count"
    assert result.fix.startswith("install the package that has libnvidia-ml.so.1")
