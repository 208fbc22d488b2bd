import pytest

RANGE = "net.ipv4.ip_local_port_range"
ROLE = f"sysctl: {{{RANGE}: 3000 64000}}"
BOOT = "/lib/systemd/systemd-sysctl --prefix=/net/ipv4"
RESET = f"sysctl -qw {RANGE}='40000 50001'"


def after(lab, command):
    return lab.run("cn01", f"{RESET}; ({command}) >/dev/null 2>&1; sysctl -n {RANGE}").stdout.split()


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("/etc/sysctl.d/99-zz.conf", f"{RANGE} = 5000 6001"),
        ("/etc/sysctl.d/zzz.conf", "net/ipv4/ip_local_port_range=5000 6001"),
        ("/usr/lib/sysctl.d/zzzz-vendor.conf", f"-{RANGE} = 5000 6001"),
    ],
)
def test_a_later_file_is_named_and_beaten_without_being_touched(lab, admin, file, line):
    lab.run("cn01", f"sysctl -w {RANGE}='3000 64000'; cat > {file}", f"# theirs\n{line}\n")
    result = admin.declare(ROLE, "cn01").check().result("sysctl")
    assert (result.status, result.actual) == ("fail", "5000 6001 after the next boot")
    assert f"{file}:2" in result.message
    assert after(lab, BOOT) == ["5000", "6001"]

    admin.fix()
    assert after(lab, BOOT) == after(lab, "sysctl --system") == ["3000", "64000"]
    assert lab.run("cn01", f"cat {file}").stdout == f"# theirs\n{line}\n"


def test_a_later_file_that_cancels_the_key_is_beaten(lab, admin):
    lab.run("cn01", f"echo -{RANGE} > /etc/sysctl.d/zzz.conf")
    admin.declare(ROLE, "cn01").fix()
    assert after(lab, BOOT) == ["3000", "64000"]


def test_sysctl_conf_does_not_count_at_boot_without_its_symlink(lab, admin):
    lab.run("cn01", "rm /etc/sysctl.d/99-sysctl.conf")
    result = admin.declare(f"sysctl: {{{RANGE}: 2048 65000}}", "cn01").check().result("sysctl")
    assert result.status == "fail"
    assert "systemd does not read /etc/sysctl.conf:2" in result.message
    assert after(lab, BOOT) == ["40000", "50001"]


def test_a_hand_written_line_is_kept_as_a_comment(lab, admin):
    admin.declare(ROLE, "cn01").fix()
    kept = f"# Set by hand.\n# overridden by nodeproof: {RANGE} = 2048 65000\n"
    assert lab.run("cn01", "cat /etc/sysctl.conf").stdout == kept


def test_only_the_running_value_is_set_when_the_files_are_right(lab, admin):
    lab.run("cn01", RESET)
    (change,) = admin.declare(f"sysctl: {{{RANGE}: 2048-65000}}", "cn01").fix().changes
    assert change.diff.endswith("-40000 50001\n+2048 65000\n")


def test_reserved_ports_compare_as_a_set_and_a_loss_is_announced(admin):
    key = "net.ipv4.ip_local_reserved_ports"
    assert admin.declare(f"sysctl: {{{key}: [29500, 29400, 28028, 6819, 6818, 6817, 6379, 2049]}}").check().status == 0
    plan = admin.declare(f"sysctl: {{{key}: 2049}}").text("plan")
    assert "Ports 6379,6817-6819,28028,29400,29500 will no longer be reserved" in plan.stdout


def test_an_unknown_parameter_is_manual(admin):
    plan = admin.declare("sysctl: {net.ipv4.no_such_thing: 1}", "cn01").plan()
    assert (plan.status, plan.changes, plan.result("sysctl").manual) == (1, [], True)


def test_a_value_that_the_kernel_refuses_is_not_left_for_the_next_boot(lab, admin):
    applied = admin.declare("sysctl: {net.ipv4.tcp_fin_timeout: soon}", "cn01").apply()
    assert applied.status == 1
    assert any("the kernel refused 'soon'" in change.error for change in applied.changes)
    assert not lab.run("cn01", "grep -r soon /etc/sysctl.d", check=False).stdout


@pytest.mark.parametrize(
    ("setting", "says"),
    [("net.ipv4.tcp_rmem: 8192", "takes 3 numbers"), ("net.ipv4.tcp_syn_retries: 4 5", "takes 1 number,")],
)
def test_the_wrong_count_of_numbers_is_not_written(lab, admin, setting, says):
    planned = admin.declare(f"sysctl: {{{setting}}}", "cn01").plan()
    result = planned.result("sysctl")
    assert (result.status, result.manual, planned.changes) == ("fail", True, [])
    assert says in result.message


@pytest.mark.parametrize("lasting", ["", f"{RANGE} = 5000 6001"])
def test_a_file_in_run_does_not_outlast_the_boot(lab, admin, lasting):
    lab.run("cn01", "truncate -s0 /etc/sysctl.conf; cat > /etc/sysctl.d/zzz.conf", lasting)
    lab.run("cn01", f"mkdir -p /run/sysctl.d; echo '{RANGE} = 3000 64000' > /run/sysctl.d/zzzz.conf; {BOOT}")
    result = admin.declare(ROLE, "cn01").check().result("sysctl")
    assert (result.status, result.actual) == ("fail", f"{'5000 6001' if lasting else 'not set'} after the next boot")

    admin.fix()
    assert after(lab, f"rm -r /run/sysctl.d; {BOOT}") == ["3000", "64000"]
