import subprocess

import pytest

from support.proofs import eventually, job_state, submit

UNIT = "/etc/systemd/system/slurmd.service.d"
PINGPONG = "ibv_rc_pingpong --gid-idx 1 --size 1048576 --iters 2"
RESTART = "systemctl daemon-reload && systemctl restart slurmd"
SAVED = "/etc/security/limits.d /etc/sysctl.d /etc/slurm"


def job(lab, command):
    """Submitted from a real PAM session, on the head node."""
    eventually(lambda: lab.run("head", "sinfo -h -r -t idle,mixed").stdout, 300)
    return lab.run("head", f"cd /tmp && runuser -u alice -- srun {command}", check=False, timeout=600)


def pingpong_job(lab):
    with subprocess.Popen(lab.enter("head", ["timeout", "600", *PINGPONG.split()])):
        eventually(lambda: lab.run("head", "ss -Hltn sport 18515").stdout, 300)
        done = job(lab, f"{PINGPONG} head")
        lab.run("head", "bash -c ': > /dev/tcp/127.0.0.1/18515'", check=False)  # ends a server that still waits
    return done


@pytest.fixture(autouse=True)
def undone(vm_lab):
    for node in ("head", "cn01"):
        vm_lab.run(node, f"tar -cf /root/limits.tar {SAVED}")
    yield
    restore = f"rm -r {SAVED}; tar -C / -xf /root/limits.tar; rm /root/limits.tar"
    vm_lab.run("cn01", f"{restore}; rm -rf {UNIT}; {RESTART}; sysctl fs.nr_open=1048576")
    vm_lab.run("head", f"{restore}; scontrol reconfigure")


@pytest.fixture
def declare(vm_admin):
    def in_the_compute_role(role):
        vm_admin.declare(role).write("roles/head.yml", "{}")
        vm_admin.write("playbooks/site.yml", "[{hosts: login, roles: [head]}, {hosts: compute, roles: [tested]}]")
        return vm_admin

    return in_the_compute_role


def test_a_job_that_cannot_register_memory_works_once_fixed(vm_lab, declare):
    vm_lab.run("cn01", f"mkdir {UNIT}; cat > {UNIT}/site.conf; {RESTART}", "[Service]\nLimitMEMLOCK=64K\n")
    vm_lab.run("head", "echo '* soft memlock 64' > /etc/security/limits.d/low.conf")
    for node in ("head", "cn01"):
        vm_lab.run(node, "sed -i /^Propagate/d /etc/slurm/slurm.conf")
    vm_lab.run("head", "scontrol reconfigure")
    failing = pingpong_job(vm_lab)
    assert failing.returncode
    assert "Couldn't register MR" in failing.stderr

    admin = declare("limits: {memlock: unlimited}")
    outcome = admin.check()
    assert {(result.host, result.check, result.actual) for result in outcome.wrong} == {
        ("cn01", "limits.memlock", "64 in jobs"),
        ("head", "limits.memlock.propagation", "64 in jobs from head"),
    }
    assert f"{UNIT}/site.conf:2" in outcome.result("limits.memlock").message

    running = submit(vm_lab)
    eventually(lambda: job_state(vm_lab, running).startswith("RUNNING"), 300)
    admin.fix()
    assert job_state(vm_lab, running).startswith("RUNNING")
    vm_lab.run("head", f"scancel {running}")
    working = pingpong_job(vm_lab)
    assert working.returncode == 0, working.stderr
    assert "4194304 bytes in" in working.stdout

    vm_lab.run("cn01", "systemctl restart slurmd")
    assert job(vm_lab, "bash -c 'ulimit -l'").stdout == "unlimited\n"


def test_a_unit_that_is_right_only_on_disk_is_reloaded(vm_lab, declare):
    plant = f"mkdir {UNIT}; cat > {UNIT}/site.conf; systemctl daemon-reload; rm {UNIT}/site.conf"
    vm_lab.run("cn01", plant, "[Service]\nLimitMEMLOCK=64K\n")
    changes = declare("limits: {memlock: 1024}").fix().changes
    assert [change.diff for change in changes] == ["$ systemctl daemon-reload\n"]
    assert vm_lab.run("cn01", "systemctl show -P LimitMEMLOCK slurmd").stdout == "infinity\n"


def test_open_files_rise_with_the_kernels_ceiling_in_one_apply(vm_lab, declare):
    changes = declare("{limits: {nofile: 2000000}, sysctl: {fs.nr_open: 3000000}}").fix().changes
    assert "fs.nr_open=3000000" in changes[0].diff  # before any file asks for what the kernel would refuse
    login = ["ssh", "-F", vm_lab.ssh_config, "alice@cn01", "ulimit -n"]
    assert subprocess.run(login, capture_output=True, text=True).stdout == "2000000\n"
    assert job(vm_lab, "bash -c 'ulimit -n'").stdout == "2000000\n"
    vm_lab.run("cn01", "systemctl restart slurmd")
    assert job(vm_lab, "bash -c 'ulimit -n'").stdout == "2000000\n"
