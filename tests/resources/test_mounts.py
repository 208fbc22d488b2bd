"""Real mounts, in a node's own mount namespace."""

import subprocess

import pytest

from nodeproof.formats import mount_options
from support import needs

SCRATCH = "mounts: {'/mnt/my scratch': {source: scratch, type: tmpfs, options: [size=8M, nosuid], min_free: 4M}}"
# A FUSE server that never answers, as a dead NFS server does not.
SILENT_SERVER = """
import ctypes, os, sys
os.mknod("/dev/fuse", 0o20600, os.makedev(10, 229))
device = os.open("/dev/fuse", os.O_RDWR)
os.mkdir("/mnt/hung")
options = b"fd=%d,rootmode=40000,user_id=0,group_id=0" % device
assert not ctypes.CDLL(None).mount(b"server", b"/mnt/hung", b"fuse", 0, options)
print("mounted", flush=True)
sys.stdin.read()
"""


def test_a_mount_is_made_and_its_fstab_line_mounts_it_again(lab, admin):
    lab.run("cn01", "echo '# mine' >/etc/fstab")
    admin.declare(SCRATCH, "cn01").mend()
    lab.run("cn01", "umount '/mnt/my scratch' && mount -a && grep -qx '# mine' /etc/fstab")
    assert admin.check().wrong == []
    lab.run("cn01", "head -c 6M /dev/zero >'/mnt/my scratch/big'")
    assert [(each.check, each.actual) for each in admin.check().wrong] == [
        ("mounts./mnt/my scratch.free", "2.0M (25%)")
    ]


def test_options_are_mended_now_and_in_fstab_and_others_stay(lab, admin):
    lab.run("cn01", "mkdir /mnt/a; echo 'a /mnt/a/ tmpfs nodev,noexec,size=1M 0 2' >/etc/fstab; mount /mnt/a")
    assert admin.declare("mounts: {/mnt/a: {options: 'exec,size=2M'}}", "cn01").apply().status == 0
    assert lab.run("cn01", "cat /etc/fstab").stdout == "a /mnt/a tmpfs nodev,exec,size=2M 0 2\n"
    assert lab.run("cn01", "findmnt -no OPTIONS /mnt/a").stdout.startswith("rw,nodev,relatime,size=2048k")


def test_a_line_that_cannot_be_mounted_never_reaches_fstab(lab, admin):
    assert admin.declare("mounts: {/mnt/a: {source: /dev/typo, type: ext4}}", "cn01").apply().status == 1
    assert "typo" not in lab.run("cn01", "cat /etc/fstab").stdout


def test_another_file_system_and_one_gone_read_only_are_left_to_a_person(lab, admin):
    lab.run("cn01", "mkdir /mnt/a /mnt/b; mount -t tmpfs other /mnt/a; echo 'b /mnt/b tmpfs defaults' >/etc/fstab")
    lab.run("cn01", "mount -o ro /mnt/b")
    plan = admin.declare("mounts: {/mnt/a: {source: a, type: tmpfs}, /mnt/b: {options: rw}}", "cn01").plan()
    assert [result.check for result in plan.wrong] == ["mounts./mnt/a", "mounts./mnt/b"]
    assert plan.changes == []


def test_mounts_that_need_no_fstab_line_pass(lab, admin):
    lab.run("cn01", "mkdir /mnt/a-b /mnt/c; mount -t tmpfs a /mnt/a-b; mount -t tmpfs c /mnt/c")
    lab.run("cn01", r"touch '/etc/systemd/system/multi-user.target.wants/mnt-a\x2db.mount'")
    role = "mounts: {/: {min_free: 1K}, /dev/shm: mounted, /mnt/a-b: mounted, /mnt/c: {at_boot: false}}"
    assert admin.declare(role, "cn01").check().wrong == []


def test_a_hung_mount_costs_only_its_own_check(lab, admin):
    command = lab.enter("cn01", ["python3", "-c", SILENT_SERVER])
    role = "mounts: {/mnt/hung: {at_boot: false, timeout: 1}, /dev/shm: {min_free: 1K}}\nfiles: {/etc/hosts: {}}"
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        if not server.stdout.readline():
            needs.missing("FUSE cannot be mounted here")
        checked = admin.declare(role, "cn01").check()
    assert [(result.check, result.actual) for result in checked.wrong] == [("mounts./mnt/hung.responds", "hung")]
    assert checked.result("files./etc/hosts").status == checked.result("mounts./dev/shm.free").status == "pass"
    assert admin.check().result("mounts./mnt/hung.responds").actual == "broken"


@pytest.mark.parametrize(
    ("wanted", "lacking"),
    [
        ("nfsvers=4,hard,_netdev,x-systemd.automount,exec,rw", []),
        ("vers=3,soft,suid,ro", ["vers=3", "soft", "suid", "ro"]),
    ],
)
def test_options_are_compared_as_the_kernel_shows_them(wanted, lacking):
    shown = ["rw", "nosuid", "relatime", "vers=4.2", "hard", "proto=tcp"]
    assert mount_options.lacking(wanted.split(","), shown, running=True) == lacking
