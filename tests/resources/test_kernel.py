"""Lab nodes have no boot loader: update-grub and grubby are stand-ins, and a boot is a new /proc/cmdline."""

import os

import pytest

from nodeproof.formats.boot_loader import grub_default
from nodeproof.resources.kernel import KernelSpec

RUNNING = os.uname().release
UPDATE_GRUB = """#!/bin/sh
set -e
for file in /etc/default/grub /etc/default/grub.d/*.cfg; do [ ! -e $file ] || . $file; done
printf 'menuentry Debian {\\n linux /vmlinuz-%s ro %s\\n}\\n' $(cat /boot/newest) \\
    "$GRUB_CMDLINE_LINUX $GRUB_CMDLINE_LINUX_DEFAULT" >/boot/grub/grub.cfg
"""
GRUBBY = """#!/usr/bin/python3
import os, sys
given = dict(word.split("=", 1) for word in sys.argv[1:])
added, line = given.get("--args", "").split(), open("/boot/args").read().split()
names = given.get("--remove-args", "").split() + [word.split("=")[0] for word in added]
line = [word for word in line if word.split("=")[0] not in names] + added
if "--info" in given:
    print('index=0\\nkernel="/boot/vmlinuz-%s"\\nargs="%s"' % (os.uname().release, " ".join(line)))
else:
    open("/boot/args", "w").write(" ".join(line))
"""
BEFORE = "quiet console=tty0 intel-iommu=off nosmt=force"
ROLE = "kernel: {arguments: [intel_iommu=on, console=ttyS0, console=ttyS1], without: nosmt}"
MENU = """
function load_video {
  insmod all_video
}
if [ "${next_entry}" ] ; then
   set default="${next_entry}"
else
   set default="%s"
fi
menuentry 'Debian' --class os $menuentry_id_option 'simple' {
\tlinux\t/boot/vmlinuz-6.1.0-20-amd64 root=UUID=1 ro  quiet
}
submenu 'Advanced options' $menuentry_id_option 'advanced' {
\tmenuentry 'With 20' $menuentry_id_option 'new' {
\t\tlinux\t/boot/vmlinuz-6.1.0-20-amd64 ro
\t}
\tmenuentry 'With 9' $menuentry_id_option 'old' {
\t\tlinux\t/boot/vmlinuz-6.1.0-9-amd64 ro
\t}
}
"""


def boot_with(lab, line):
    lab.run("cn01", f"echo {line} >/boot/cmdline; mount --bind /boot/cmdline /proc/cmdline")


def install_grub(lab):
    lab.run("cn01", "cat >/usr/sbin/update-grub; chmod +x /usr/sbin/update-grub; mkdir -p /boot/grub", UPDATE_GRUB)
    lab.run("cn01", f"echo 'GRUB_CMDLINE_LINUX=\"{BEFORE}\"' >/etc/default/grub; uname -r >/boot/newest; update-grub")
    return lambda: lab.run("cn01", "sed -n 's/.* ro //p' /boot/grub/grub.cfg").stdout.split()


def install_grubby(lab):
    lab.run("cn01", f"cat >/usr/sbin/grubby; chmod +x /usr/sbin/grubby; echo {BEFORE} >/boot/args", GRUBBY)
    return lambda: lab.run("cn01", "cat /boot/args").stdout.split()


@pytest.mark.parametrize("install", [install_grub, install_grubby])
def test_after_the_edit_only_the_reboot_is_left(lab, admin, install):
    next_boot = install(lab)
    boot_with(lab, BEFORE)
    assert {change.disruption for change in admin.declare(ROLE, "cn01").plan().changes} == {"reboot"}
    admin.apply()
    assert sorted(next_boot()) == ["console=tty0", "console=ttyS0", "console=ttyS1", "intel_iommu=on", "quiet"]
    left = admin.plan()
    assert {result.fix.partition(";")[0] for result in left.wrong} == {"reboot"}
    assert not [change for change in left.changes if "grub" in change.diff]
    boot_with(lab, " ".join(next_boot()))
    assert admin.plan().status == 0


def test_an_argument_that_the_next_update_would_lose_is_saved_without_a_reboot(lab, admin):
    install_grub(lab)
    boot_with(lab, "iommu=pt")
    lab.run("cn01", "sed -i 's/ ro / ro iommu=pt /' /boot/grub/grub.cfg")
    applied = admin.declare("kernel: {arguments: iommu=pt}", "cn01").fix()
    assert {change.disruption for change in applied.changes} == {"live"}
    lab.run("cn01", "echo GRUB_CMDLINE_LINUX_DEFAULT= >/etc/default/grub.d/zzz.cfg")
    plan = admin.plan()
    assert "a later file overrides" in plan.result("kernel.").message
    assert plan.changes == []


def test_the_next_boots_kernel_is_judged_too(lab, admin):
    admin.declare(f"kernel: {{version: '{RUNNING.split('.')[0]}'}}", "cn01")
    assert admin.check().result("kernel.version").status == "unknown"
    install_grub(lab)
    assert admin.check().status == 0
    lab.run("cn01", "echo 99.1.0-1-amd64 >/boot/newest; update-grub")
    assert admin.check().result("kernel.version").actual == "99.1.0-1-amd64 after the next boot"
    fix = admin.declare("kernel: {version: '>=99'}", "cn01").check().result("kernel.version").fix
    assert fix == "reboot; apply reboots only where the play says `reboot: true`"


@pytest.mark.parametrize(
    ("default", "environment", "build"),
    [
        ("0", "", "20"),
        ("1>1", "", "9"),
        ("Advanced options>With 9", "", "9"),
        ("${saved_entry}", "saved_entry=advanced>old\n", "9"),
        ("${saved_entry}", "", "20"),
        ("0", "next_entry=1>1\n", "9"),
        ("gone", "", "20"),
    ],
)
def test_grubs_default_entry_is_found(default, environment, build):
    assert grub_default(MENU % default, environment).kernel == f"6.1.0-{build}-amd64"


@pytest.mark.parametrize(
    ("written", "release", "admitted"),
    [
        ("6.1.0-18", "6.1.0-18-cloud-amd64", True),
        (">=6.1.0-18", "6.1.0-9-amd64", False),
        (">=5.14.0-427,<5.15", "5.14.0-427.13.1.el9_4.x86_64", True),
        ("5.1", "5.15.0-91-generic", False),
    ],
)
def test_releases_are_compared_at_the_precision_written(written, release, admitted):
    assert KernelSpec(version=written).admits(release) == admitted


@pytest.mark.parametrize(
    "spec",
    [{"arguments": "a=$(id)"}, {"without": "root"}, {"arguments": "a=1 a=2"}, {"arguments": "a=1", "without": "a"}],
)
def test_unsafe_and_contradictory_arguments_are_refused(spec):
    with pytest.raises(ValueError, match=r"refused|boots at all|contradict|in both"):
        KernelSpec(**spec)


def test_without_a_boot_loader_the_fix_is_more_than_a_reboot(lab, admin):
    boot_with(lab, "nosmt")
    found = admin.declare("kernel: {arguments: iommu=pt, without: nosmt}", "cn01").check()
    assert found.result("kernel.arguments").fix == "add it to the boot arguments, then reboot"
    assert found.result("kernel.without").fix == "remove it from the boot arguments, then reboot"
