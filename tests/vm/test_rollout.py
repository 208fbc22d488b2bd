"""What needs systemd and a real reboot."""

from support.changes import await_words, content, in_background, slurm_node
from support.proofs import eventually, job_state, submit

BOOT_ID = "/proc/sys/kernel/random/boot_id"
# It passes only after a boot that follows the fix.
NEEDS_A_REBOOT = f"""
commands:
  a:
    check: test -e /etc/fixed; ! grep -qf {BOOT_ID} /etc/fixed
    fix: cat {BOOT_ID} >/etc/fixed
    disruption: reboot
"""


def test_drain_reboot_verify_resume(vm_lab, vm_admin):
    job = submit(vm_lab, "-n1 -w cn01 --no-requeue", "until [ -e /tmp/finish ]; do sleep 1; done")
    try:
        eventually(lambda: job_state(vm_lab, job).startswith("RUNNING"), 300)
        boot = content(vm_lab, "cn01", BOOT_ID)
        vm_admin.declare(NEEDS_A_REBOOT, "cn01", reboot=True, verify=["collective"])
        with in_background(vm_admin, "apply --yes") as applying:
            await_words(applying, "for the jobs on cn01")
            assert slurm_node(vm_lab).startswith("draining nodeproof apply")
            vm_lab.run("cn01", "touch /tmp/finish")
            await_words(applying, "Rebooting cn01")
            assert job_state(vm_lab, job).startswith("COMPLETED")
            await_words(applying, "Verifying cn01")
            assert applying.wait() == 0, applying.stdout.read()
        assert content(vm_lab, "cn01", BOOT_ID) not in (boot, None)
        after = submit(vm_lab, "-n1 -w cn01", "true")
        eventually(lambda: job_state(vm_lab, after).startswith("COMPLETED"), 300)
    finally:
        vm_lab.run("head", f"scancel {job}; scontrol update NodeName=cn01 State=RESUME", check=False)
        vm_lab.run("cn01", "rm -f /etc/fixed /tmp/finish")
