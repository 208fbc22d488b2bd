"""Namespace nodes cannot load modules, so /sys/module is a stand-in here; the VM tests load real ones."""

import pytest

from nodeproof.formats import modprobe


def plant(lab, name, refcnt=0, more=""):
    lab.run(
        "cn01",
        f"mkdir -p /lab/sys/module/{name}/parameters /etc/modprobe.d; cd /lab/sys/module/{name}\n"
        f"echo live >initstate; echo {refcnt} >refcnt\n{more}",
    )


@pytest.fixture
def real_modules(lab):
    """The image's modules, under the running kernel's name."""
    lab.run("cn01", "cd /lib/modules; ln -s * $(uname -r)")


def test_a_module_loaded_by_hand_is_made_to_last(lab, admin):
    plant(lab, "nvidia_peermem")
    admin.declare("modules: {nvidia-peermem: loaded}", "cn01")
    assert admin.check().result("modules.nvidia_peermem").actual == "not loaded after the next boot"
    admin.fix()
    assert "zz-nodeproof.conf:2" in admin.check().result("modules.nvidia_peermem").message


def test_built_in_missing_and_loadable_modules_are_told_apart(admin, real_modules):
    admin.declare("modules: {tcp_cubic: loaded, no_such: loaded, dummy: {parameters: {numdummies: 3}}}", "cn01")
    plan = admin.plan()
    assert plan.result("modules.tcp_cubic").actual == "built in"
    assert plan.result("modules.no_such").actual == "not installed"
    assert plan.changes[0].diff == "$ modprobe dummy numdummies=3\n"
    assert not [change for change in plan.changes if change.check == "modules.no_such"]


def test_what_udev_and_rdma_core_load_needs_no_listing(lab, admin):
    plant(lab, "mlx5_core", more="mkdir -p drivers/pci:mlx5_core/0000:1a:00.0")
    plant(lab, "rdma_ucm")
    assert admin.declare("modules: {mlx5_core: loaded, rdma_ucm: loaded}", "cn01").check().wrong == []


def test_anothers_blacklist_is_named_and_left(lab, admin):
    plant(lab, "ib_umad", more="printf '# no\\nblacklist ib-umad\\n' >/etc/modprobe.d/site.conf")
    plan = admin.declare("modules: {ib_umad: loaded}", "cn01").plan()
    assert "/etc/modprobe.d/site.conf:2" in plan.result("modules.ib_umad").message
    assert plan.changes == []


def test_a_blacklist_is_written_as_modprobe_reads_it_and_lifted_again(lab, admin, real_modules):
    admin.declare("modules: {dummy: blacklisted}", "cn01").fix()
    lab.run("cn01", "modprobe --show-depends dummy | grep -q 'install /bin/false'")
    plant(lab, "dummy")
    admin.declare("modules: {dummy: loaded}", "cn01").fix()
    lab.run("cn01", "modprobe --show-depends dummy | grep -q insmod")


@pytest.mark.parametrize(
    ("refcnt", "more", "unloaded"), [(0, "", True), (2, "", False), (0, "mkdir -p drivers/pci:x/0000:01:00.0", False)]
)
def test_only_an_idle_module_is_unloaded(lab, admin, refcnt, more, unloaded):
    plant(lab, "nouveau", refcnt, more)
    plan = admin.declare("modules: {nouveau: absent}", "cn01").plan()
    assert any("rmmod nouveau" in change.diff for change in plan.changes) == unloaded
    assert (plan.result("modules.nouveau").fix.split(";")[0] == "reboot") != unloaded


def test_an_initramfs_older_than_our_blacklist_is_rebuilt(lab, admin):
    admin.declare("modules: {nouveau: absent}", "cn01").fix()
    lab.run("cn01", "touch -d yesterday /boot/initramfs-$(uname -r).img")
    assert [change.diff for change in admin.plan().changes] == ["$ dracut --force --regenerate-all\n"]
    plant(lab, "nouveau")
    assert "dracut" in admin.declare("modules: {nouveau: loaded}", "cn01").plan().changes[-1].diff


def test_parameters_win_over_a_later_file(lab, admin):
    rival = "echo 'options zfs arc=1 flag=1' >/etc/modprobe.d/zzz.conf"
    plant(lab, "zfs", more=f"echo 1 >parameters/arc; echo Y >parameters/flag; {rival}")
    admin.declare("modules: {zfs: {parameters: {arc: 2, flag: true}}}", "cn01")
    assert admin.check().result("modules.zfs.flag").status == "pass"
    admin.fix()
    lab.run("cn01", "modprobe -c | grep '^options zfs' | tail -1 | grep -q arc=2")


def test_a_parameter_that_is_not_shown_is_unknown(lab, admin):
    saved = "echo 'options nvidia NVreg_EnableStreamMemOPs=1 typo=1' >/etc/modprobe.d/n.conf"
    plant(
        lab,
        "nvidia",
        more=f"{saved}; cd /lab/proc/driver; mkdir -p nvidia; echo 'EnableStreamMemOPs: 1' >nvidia/params",
    )
    checked = admin.declare("modules: {nvidia: {parameters: {NVreg_EnableStreamMemOPs: 1, typo: 1}}}", "cn01").check()
    assert checked.result("modules.nvidia.NVreg_EnableStreamMemOPs").status == "pass"
    assert checked.result("modules.nvidia.typo").status == "unknown"


def test_continued_lines_and_quotes_are_read():
    (found,) = modprobe.parse('# options a b=1\n\noptions my-mod a-b=1 \\\n  c="x y" d\n', "f")
    assert (found.module, found.place, found.parameters) == ("my_mod", "f:3", {"a_b": "1", "c": "x y", "d": "1"})
