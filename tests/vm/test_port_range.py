import pytest

RANGE = "net.ipv4.ip_local_port_range"
PLANTED = "/etc/sysctl.d/99-zz.conf"


def kernels_range(lab):
    return lab.run("cn01", f"sysctl -n {RANGE}").stdout.split()


@pytest.fixture
def planted(vm_lab):
    vm_lab.run("cn01", f"tar -cf /root/sysctl.tar /etc/sysctl.d; echo '{RANGE} = 32768 60999' > {PLANTED}")
    yield
    vm_lab.run("cn01", "rm -r /etc/sysctl.d; tar -C / -xf /root/sysctl.tar; rm /root/sysctl.tar; sysctl -q --system")


def test_a_range_that_a_reboot_loses_is_named_and_fixed(vm_lab, vm_admin, planted):
    vm_lab.run("cn01", "sysctl -q --system")
    assert kernels_range(vm_lab) == ["2048", "65000"]  # by hand, /etc/sysctl.conf wins, and all looks well
    result = vm_admin.declare(f"sysctl: {{{RANGE}: 2048 65000}}", "cn01").check().result("sysctl")
    assert (result.status, result.actual) == ("fail", "32768 60999 after the next boot")
    assert f"{PLANTED}:1" in result.message

    vm_lab.reboot("cn01")
    assert kernels_range(vm_lab) == ["32768", "60999"]

    vm_admin.fix()
    assert kernels_range(vm_lab) == ["2048", "65000"]
    vm_lab.reboot("cn01")
    assert kernels_range(vm_lab) == ["2048", "65000"]
    assert vm_admin.check().status == 0
