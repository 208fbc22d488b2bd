"""Real mounts, in a node's own mount namespace."""

import subprocess

import pytest

from nodeproof.formats import mount_options
from support import needs
from support.admin import Admin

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
    admin.declare(SCRATCH, "cn01").fix()
    lab.run("cn01", "umount '/mnt/my scratch' && mount -a && grep -qx '# mine' /etc/fstab")
    assert admin.check().wrong == []
    lab.run("cn01", "head -c 6M /dev/zero >'/mnt/my scratch/big'")
    assert [(each.check, each.actual) for each in admin.check().wrong] == [
        ("mounts./mnt/my scratch.free", "2.0M (25%)")
    ]


def test_options_are_fixed_now_and_in_fstab_and_others_stay(lab, admin):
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


def can_write(lab, directory):
    return lab.run("cn01", f"echo x > {directory}/new", check=False).returncode == 0


def test_a_mount_that_cannot_be_written_fails(lab, admin):
    script = """set -e; cd /mnt; mkdir -p good ro meant inodes full under/a
        for name in good ro meant inodes full under/a; do
            echo "$name /mnt/$name tmpfs size=1M,nr_inodes=9" >>/etc/fstab; mount /mnt/$name
        done
        mount -o remount,ro ro; mount -o remount,ro meant; mount -t tmpfs cover under
        (cd inodes; touch 1 2 3 4 5 6 7 8); head -c 1M /dev/zero >full/big"""
    lab.run("cn01", script)
    broken = ["ro", "inodes", "full", "under/a"]
    assert [name for name in ("good", *broken) if can_write(lab, f"/mnt/{name}")] == ["good"]
    paths = ", ".join(f"/mnt/{name}: mounted" for name in ("good", *broken))
    plan = admin.declare(f"mounts: {{{paths}, /mnt/meant: {{options: ro, at_boot: false}}}}", "cn01").plan()
    assert {result.check: (result.status, result.actual) for result in plan.wrong} == {
        "mounts./mnt/ro": ("fail", "read-only"),
        "mounts./mnt/inodes.free": ("fail", "no inodes"),
        "mounts./mnt/full.free": ("fail", "0.0B (0%)"),
        "mounts./mnt/under/a": ("fail", "hidden"),
    }
    assert "cover on /mnt/under" in plan.result("mounts./mnt/under/a").message
    assert plan.changes == []

    lab.run("cn01", "mkdir /mnt/under/a; mount -t tmpfs again /mnt/under/a")
    assert admin.check().result("mounts./mnt/under/a").actual == "again tmpfs"


def test_an_fstab_line_that_will_not_bring_it_back_fails(lab, admin):
    lines = {
        "uuid": ("UUID=0123-4567 /mnt/uuid ext4 nofail", ":1 names UUID=0123-4567, which does not exist"),
        "device": ("/dev/typo /mnt/device ext4 defaults", ":2 names /dev/typo, which does not exist"),
        "bind": ("/gone /mnt/bind none bind", ":3 names /gone, which does not exist"),
        "ro": ("a /mnt/ro tmpfs ro", ":4 has it as ro"),
        "two": ("a /mnt/two tmpfs noexec\na /mnt/two/ tmpfs defaults", "has lines 5 and 6 for it"),
        "good": ("/srv /mnt/good none bind", ""),
    }
    lab.run("cn01", "cat >/etc/fstab", "".join(f"{line}\n" for line, _ in lines.values()))
    lab.run("cn01", f"cd /mnt; for name in {' '.join(lines)}; do mkdir $name; mount -t tmpfs a $name; done")
    paths = ", ".join(f"/mnt/{name}: mounted" for name in lines)
    plan = admin.declare(f"mounts: {{{paths}}}", "cn01").plan()
    assert plan.changes == []
    for name, (_, said) in lines.items():
        result = plan.result(f"mounts./mnt/{name}")
        assert result.status == ("fail" if said else "pass"), result
        assert said in result.message, result

    lab.run("cn01", "mkdir /run/units; /lib/systemd/system-generators/systemd-fstab-generator /run/units", check=False)
    assert "Options=noexec" in lab.run("cn01", "cat /run/units/mnt-two.mount").stdout
    lab.run("cn01", "umount /mnt/*")
    mountable = [name for name in lines if lab.run("cn01", f"mount /mnt/{name}", check=False).returncode == 0]
    assert [name for name in mountable if name != "uuid"] == ["ro", "two", "good"]  # nofail makes no error of it


def test_a_bind_mount_of_a_deleted_directory_fails(lab, admin):
    lab.run("cn01", "mkdir /tmp/source; mount --bind /tmp/source /mnt; rmdir /tmp/source")
    assert not can_write(lab, "/mnt")
    assert admin.declare("mounts: {/mnt: {at_boot: false}}", "cn01").check().result("mounts./mnt").actual == "deleted"


def test_room_is_judged_on_a_directory_too(lab, admin):
    lab.run(
        "cn01", "mkdir -p /mnt/a /mnt/lost/tmp; mount -t tmpfs -o size=2M a /mnt/a; mkdir /mnt/a/x /mnt/a/y /mnt/a/z"
    )
    lab.run("cn01", "ln -s /mnt/a/x /mnt/link; echo 'b /mnt/lost tmpfs defaults' >/etc/fstab")
    role = """
        mounts:
          /mnt/link: {min_free: 1M}
          /mnt/a/x: {min_free: 1M}
          /mnt/a/y: {min_free: 3M}
          /mnt/a/z: {min_free: 1M, mount_point: true}
          /mnt/a/typo: {min_free: 1M}
          /mnt/lost: {min_free: 1K}
          /mnt/lost/tmp: {min_free: 1K}"""
    checked = admin.declare(role, "cn01").check()
    assert {result.check: result.actual for result in checked.wrong} == {
        "mounts./mnt/a/y.free": "2.0M (100%)",
        "mounts./mnt/a/z": "not mounted",
        "mounts./mnt/a/typo.responds": "absent",
        "mounts./mnt/lost": "not mounted",
        "mounts./mnt/lost/tmp": "on /",
    }
    assert checked.result("mounts./mnt/link").actual == "on /mnt/a"
    assert checked.result("mounts./mnt/a/x.free").status == "pass"


def test_a_directory_has_no_type(tmp_path):
    outcome = Admin(tmp_path).declare("mounts: {/a: {mount_point: false, type: nfs}}").text("lint")
    assert outcome.status == 2
    assert "no source, type or options" in outcome.stderr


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
