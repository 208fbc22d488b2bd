"""What check says is held against real SSH logins and real Slurm jobs."""

import re
import subprocess

import pytest

from nodeproof.resources.limits.propagation import without_propagation
from support.admin import Admin
from support.proofs import eventually, job_state, submit

FILES = "/etc/security/limits.d"
UNIT = "/etc/systemd/system/slurmd.service.d"
SLURM_CONF = "/etc/slurm/slurm.conf"
ROLE = "limits: {memlock: 2048}"


def at_login(lab, flags="-Sl -Hl"):
    script = "; ".join(f"ulimit {flag}" for flag in flags.split())
    login = ["ssh", "-F", lab.ssh_config, "alice@cn01", script]
    return subprocess.run(login, capture_output=True, text=True, check=True).stdout.split()


def typed_at_a_terminal(lab, command, node="cn01"):
    """What a command prints in alice's interactive login."""
    login = ["ssh", "-tt", "-F", lab.ssh_config, f"alice@{node}"]
    typed = f'echo "<$({command})>"; exit\n'
    screen = subprocess.run(login, input=typed, capture_output=True, text=True, timeout=120).stdout
    return re.findall(r"<(\w+)>", screen)[-1]


def in_job(lab, flag="-l"):
    return lab.run("head", f"cd /tmp && runuser -u alice -- srun bash -c 'ulimit {flag}'").stdout.strip()


def set_slurmd(lab, limit):
    lab.run("cn01", f"prlimit --pid $(pgrep -o -x 'slurmd(-wlm)?') {limit}")


def set_propagation(lab, line):
    for node in ("head", "cn01"):
        lab.run(node, f"sed -i 's/^PropagateResourceLimits.*/{line}/' {SLURM_CONF}")
    lab.run("head", "scontrol reconfigure")


def everywhere(admin, role=ROLE, head="{}"):
    """The limits are in the compute role alone, and no role mentions Slurm."""
    admin.write("roles/compute.yml", role)
    admin.write("roles/head.yml", head)
    admin.write("playbooks/site.yml", "[{hosts: login, roles: [head]}, {hosts: compute, roles: [compute]}]")
    return admin


@pytest.fixture
def cluster(start_lab):
    lab = start_lab(slurm=True)
    lab.run("cn01", f"echo '* - memlock 2048' > {FILES}/50-jobs.conf")
    return lab


@pytest.fixture
def boss(cluster, tmp_path):
    return everywhere(Admin(tmp_path / "site", cluster.inventory))


@pytest.mark.parametrize(
    ("lines", "found", "line"),
    [
        ("* - memlock 128", "128", 1),
        ("* - memlock 4096\n* soft memlock 128", "128", 2),
        ("* soft memlock 4096\n* hard memlock 128", "128", 2),
        ("* - memlock 4G", "4", 1),
    ],
)
def test_a_later_file_is_named_and_beaten(lab, admin, lines, found, line):
    lab.run("cn01", f"cat > {FILES}/zzz.conf", lines)
    result = admin.declare(ROLE, "cn01").check().result("limits.memlock")
    assert (result.status, result.actual) == ("fail", f"{found} at login")
    assert f"{FILES}/zzz.conf:{line}" in result.message
    assert at_login(lab)[0] == found

    admin.fix()
    assert min(map(int, at_login(lab))) == 2048
    assert lab.run("cn01", f"cat {FILES}/zzz.conf").stdout == lines


def test_a_higher_limit_is_not_lowered(lab, admin):
    lab.run("cn01", f"echo '* soft nofile 100' >> {FILES}/50-jobs.conf")
    admin.declare("limits: {nofile: 2000, memlock: 64}", "cn01").fix()
    assert at_login(lab, "-Sn -Hn -Sl") == ["2000", "4096", "1024"]


def test_with_no_entry_the_inherited_limit_is_judged(lab, admin):
    lab.run("cn01", f"rm {FILES}/50-jobs.conf")
    inherited = int(at_login(lab, "-Sn")[0])
    assert admin.declare(f"limits: {{nofile: {inherited}}}", "cn01").check().status == 0
    assert admin.declare(f"limits: {{nofile: {inherited + 1}}}", "cn01").check().status == 1


def test_what_root_alone_is_given_is_not_taken_for_everyone(lab, admin):
    lab.run("cn01", f"echo 'root - nofile 4000' > {FILES}/50-jobs.conf")
    before = at_login(lab, "-Hn")
    assert admin.declare("limits: {nofile: 4000}", "cn01").check().result("limits.nofile").status == "fail"
    admin.fix()
    assert int(at_login(lab, "-Sn")[0]) >= 4000
    assert int(at_login(lab, "-Hn")[0]) >= int(before[0])


@pytest.mark.parametrize(("domain", "status"), [("alice", "warn"), ("@alice", "warn"), ("1000:", "fail")])
def test_an_entry_that_beats_the_wildcard_is_named_and_left(lab, admin, domain, status):
    lab.run("cn01", f"echo '{domain} - memlock 32' > /etc/security/limits.conf")
    outcome = admin.declare("limits: {memlock: 1024}", "cn01").plan()
    result = outcome.result("limits.memlock")
    assert (result.status, outcome.changes) == (status, [])
    assert "/etc/security/limits.conf:1" in result.message
    assert at_login(lab) == ["32", "32"]


@pytest.mark.parametrize(
    ("plant", "cause"),
    [
        ("sed -i /pam_limits/d /etc/pam.d/sshd", "does not load pam_limits"),
        ("sed -i 's/UsePAM yes/UsePAM no/' /etc/ssh/sshd_config", "UsePAM no"),
    ],
)
def test_files_that_no_login_reads_do_not_pass(lab, admin, plant, cause):
    restart = "kill $(cat /run/sshd.pid); while [ -e /run/sshd.pid ]; do sleep 0.1; done; ulimit -l 64; /usr/sbin/sshd"
    lab.run("cn01", f"{plant}; {restart}; until [ -e /run/sshd.pid ]; do sleep 0.1; done")
    outcome = admin.declare("limits: {memlock: 1024}", "cn01").plan()
    assert (outcome.result("limits.memlock").status, outcome.changes) == ("fail", [])
    assert cause in outcome.result("limits.memlock").message
    assert at_login(lab) == ["64", "64"]


def test_more_open_files_than_the_kernel_allows_are_never_written(lab, admin):
    outcome = admin.declare("limits: {nofile: 2000000000}", "cn01").plan()
    assert (outcome.result("limits.nofile").status, outcome.changes) == ("fail", [])


def test_an_entry_that_the_kernel_refuses_does_not_pass(lab, admin):
    lab.run("cn01", f"echo '* - nofile 2147483647' > {FILES}/50-jobs.conf")
    outcome = admin.declare("limits: {nofile: 4096}", "cn01").plan()
    assert (outcome.result("limits.nofile").status, outcome.changes) == ("fail", [])
    assert f"{FILES}/50-jobs.conf:1" in outcome.result("limits.nofile").fix
    assert at_login(lab, "-Hn") != ["2147483647"]


@pytest.mark.parametrize(
    ("file", "text", "pam"),
    [
        ("/etc/profile.d/site.sh", "ulimit -Sn 512", 4096),
        ("/etc/bash.bashrc", '[ "$UID" -lt 1000 ] || ulimit -n 512', 4096),
        ("/etc/profile.d/site.sh", "ulimit -n 512 2>/dev/null", 256),  # it would take effect once PAM gave more
    ],
)
def test_a_start_up_file_that_lowers_a_limit_is_named_and_left(lab, admin, file, text, pam):
    lab.run("cn01", f"echo '* - nofile {pam}' > {FILES}/50-jobs.conf; cat > {file}", f"ulimit -c 0\n{text}\n")
    outcome = admin.declare("limits: {nofile: 4096, memlock: 64}", "cn01").plan()
    (result,) = outcome.wrong
    assert (result.check, result.status, outcome.changes) == ("limits.nofile", "fail", [])
    assert result.actual == f"{typed_at_a_terminal(lab, 'ulimit -n')} at login" == f"{min(pam, 512)} at login"
    assert f"at {file}:2" in result.message


def test_a_limit_for_the_uids_of_real_users_alone_is_found_through_the_job_user(lab, admin):
    script = '[ "$UID" -lt 1000 ] || [ "$UID" -ge 60000 ] || ulimit -n 256\n'
    lab.run("cn01", f"echo '* - nofile 4096' > {FILES}/50-jobs.conf; cat > /etc/profile.d/site.sh", script)
    (result,) = admin.declare("{limits: {nofile: 4096}, live_job: {user: alice}}", "cn01").check().wrong
    assert (result.status, result.actual) == ("fail", f"{typed_at_a_terminal(lab, 'ulimit -n')} at login")


def test_start_up_files_change_nothing_and_one_that_raises_a_limit_is_no_obstacle(lab, admin):
    script = 'ulimit -Sn "$(ulimit -Hn)"; touch "/tmp/ran-as-$USER"; setsid sleep 321 &'
    lab.run("cn01", f"echo '* - nofile 256' > {FILES}/50-jobs.conf; cat > /etc/profile.d/site.sh", script)
    admin.declare("limits: {nofile: 2000}", "cn01").fix()
    assert lab.run("cn01", "find /tmp -name 'ran-as-*'; pgrep -f '^sleep 321'", check=False).stdout == ""
    assert typed_at_a_terminal(lab, "ulimit -n") == "2000"


def test_every_pam_limits_line_counts(lab, admin):
    lab.run("cn01", "echo 'session required pam_limits.so conf=/etc/security/more.conf' >> /etc/pam.d/sshd")
    lab.run("cn01", "echo '* - nofile 512' > /etc/security/more.conf")
    outcome = admin.declare("limits: {nofile: 4096}", "cn01").plan()
    result = outcome.result("limits.nofile")
    assert (result.status, result.actual, outcome.changes) == ("fail", f"{at_login(lab, '-n')[0]} at login", [])
    assert "/etc/security/more.conf:1" in result.message


def test_the_real_pam_limits_has_the_last_word(lab, admin):
    """To it, a line with neither item nor value means that no file counts for those users."""
    lab.run("cn01", "echo '1000: -' > /etc/security/limits.conf; prlimit --pid $(cat /run/sshd.pid) --nofile=700:")
    result = admin.declare("limits: {nofile: 4096}", "cn01").check().result("limits.nofile")
    assert (result.status, result.actual, at_login(lab, "-n")) == ("fail", "700 at login", ["700"])


@pytest.mark.slow
def test_dotfiles_run_only_as_their_named_owner(lab, admin):
    lab.run("cn01", "cat >> /home/alice/.profile", "ulimit -Sn 300\n")
    assert admin.declare("limits: {nofile: 4096}", "cn01").check().wrong == []
    (result,) = admin.check("--as-user", "alice").wrong
    assert (result.status, result.actual) == ("warn", f"{typed_at_a_terminal(lab, 'ulimit -n')} for alice")
    assert "/home/alice/.profile:" in result.message
    lab.run("cn01", "cat >> /root/.profile", "ulimit -Sn 300\n")
    assert admin.check("--as-user", "root").wrong == []

    assert admin.check("-u", "alice").wrong == []
    lab.run("cn01", "echo 'ulimit -Sn 512' > /etc/profile.d/site.sh")
    (result,) = admin.check("-u", "alice").wrong
    assert result.status == "unknown"
    assert "/etc/profile.d/site.sh:1" in result.message


def test_lint_sees_a_role_that_contradicts_itself(tmp_path):
    admin = Admin(tmp_path).declare("{limits: {nofile: 4096}, sysctl: {fs.nr_open: 2048}}")
    outcome = admin.text("lint")
    assert outcome.status == 1
    assert "fs.nr_open" in outcome.stdout


def test_the_running_slurmd_is_raised_and_its_jobs_go_on(cluster, boss):
    set_slurmd(cluster, "--memlock=65536:")
    job = submit(cluster)
    eventually(lambda: job_state(cluster, job).startswith("RUNNING"))
    assert (at_login(cluster)[0], in_job(cluster)) == ("2048", "64")
    result = boss.check().result("limits.memlock", "cn01")
    assert (result.status, result.actual) == ("fail", "64 in jobs")

    boss.fix()
    assert in_job(cluster) == "2048"
    assert job_state(cluster, job).startswith("RUNNING")


def test_a_slurmd_that_should_run_and_is_not_found_does_not_pass(cluster, boss):
    cluster.run("cn01", "pkill -x 'slurmd(-wlm)?'; rm -f /etc/systemd/system/*.wants/slurmd.service")
    eventually(lambda: cluster.run("cn01", "pgrep slurmd", check=False).returncode)
    for also in ("true", f"rm {SLURM_CONF}"):  # as on a configless node, which only the controller's file names
        cluster.run("cn01", also)
        result = boss.check().result("limits.memlock", "cn01")
        assert result.status == "unknown"
        assert "slurm.conf lists this node" in result.message


@pytest.mark.slow
def test_login_nodes_are_known_without_a_slurm_conf_or_with_a_slurmd(start_lab, tmp_path):
    lab = start_lab(compute_nodes=2, slurm=True)
    edit = "/^Propagate/d; s/Nodes=ALL/Nodes=cn01/; $a SlurmctldParameters=enable_configless"
    for node in ("head", "cn01", "cn02"):
        lab.run(node, f"sed -i '{edit}' {SLURM_CONF}; echo '* - memlock 2048' > {FILES}/50-jobs.conf")
    lab.run("head", "service slurmctld restart; scontrol reconfigure")
    lab.run("cn02", "echo 'ulimit -Sl 64' > /etc/profile.d/site.sh")
    admin = everywhere(Admin(tmp_path / "site", lab.inventory))
    admin.write("playbooks/site.yml", "[{hosts: 'head,cn02', roles: [head]}, {hosts: cn01, roles: [compute]}]")
    submit_it = "SLURM_CONF_SERVER=head srun bash -c 'ulimit -l'"
    eventually(lambda: typed_at_a_terminal(lab, submit_it, "cn02") == "64")

    for becomes in ("true", f"pkill -x 'slurmd(-wlm)?'; rm -rf {SLURM_CONF} /run/slurm/conf"):
        lab.run("cn02", becomes)
        (result,) = admin.check().wrong
        assert (result.check, result.status) == ("limits.memlock.propagation", "fail")
        assert (
            result.actual
            == f"{typed_at_a_terminal(lab, submit_it, 'cn02')} in jobs from cn02"
            == "64 in jobs from cn02"
        )
    admin.fix()
    assert float(typed_at_a_terminal(lab, submit_it, "cn02").replace("unlimited", "inf")) >= 2048


def test_a_hard_limit_is_raised_only_where_root_may(cluster, boss):
    set_slurmd(cluster, "--memlock=65536")
    if cluster.run("cn01", "ulimit -l 0 && ulimit -l 1", check=False).returncode == 0:
        boss.fix()
        assert in_job(cluster) == "2048"
    else:
        outcome = boss.plan()
        assert (outcome.result("limits.memlock", "cn01").status, outcome.changes) == ("fail", [])
        assert "root may not raise" in outcome.result("limits.memlock", "cn01").message


def test_the_unit_is_judged_for_the_next_start(cluster, boss):
    cluster.run(
        "cn01", f"mkdir {UNIT}; cat > {UNIT}/zzz.conf", "[Service]\nLimitMEMLOCK=64K:1G\nLimitMEMLOCK=unlimited"
    )
    result = boss.check().result("limits.memlock", "cn01")
    assert (result.status, result.actual) == ("fail", "64 in jobs at its next start")
    assert f"{UNIT}/zzz.conf:2" in result.message
    boss.fix()
    written = cluster.run("cn01", f"cat {UNIT}/zzz_nodeproof.conf").stdout
    assert written.endswith("[Service]\nLimitMEMLOCK=2097152:1073741824\n")


def test_a_drop_in_that_the_next_boot_loses_does_not_count(cluster, boss):
    for directory, name, limit in ((UNIT, "a", "64K"), (UNIT.replace("/etc", "/run"), "b", "infinity")):
        cluster.run("cn01", f"mkdir -p {directory}; cat > {directory}/{name}.conf", f"[Service]\nLimitMEMLOCK={limit}")
    cluster.run("cn01", "mv /run/systemd/system /run/systemd/system.control")  # or systemd would seem to be running
    assert boss.check().result("limits.memlock", "cn01").actual == "64 in jobs after the next boot"
    boss.fix()


@pytest.mark.parametrize("line", ["", "PropagateResourceLimits=MEMLOCK,CORE,NOFILE"])
def test_the_submitting_shells_limits_are_kept_from_jobs(cluster, boss, line):
    set_slurmd(cluster, "--memlock=131072:")  # shows only once the shell's limit is out of the way
    set_propagation(cluster, line)
    cluster.run("head", f"cat > {FILES}/low.conf", "* soft memlock 64\n* soft nofile 200\n")
    eventually(lambda: (in_job(cluster), in_job(cluster, "-n")) == ("64", "200"))
    outcome = everywhere(boss, "limits: {memlock: 2048, nofile: 1024}").check()
    result = outcome.result("limits.memlock.propagation")
    assert (result.host, result.status, result.actual) == ("head", "fail", "64 in jobs from head")
    assert f"{FILES}/low.conf:1" in result.message

    changes = boss.fix().changes
    assert sorted(change.host for change in changes if SLURM_CONF in change.diff) == ["cn01", "head"]
    assert in_job(cluster) == "2048"
    assert int(in_job(cluster, "-n")) >= 1024


def test_propagation_of_a_high_enough_limit_passes(cluster, boss):
    set_slurmd(cluster, "--memlock=65536:")
    set_propagation(cluster, "")
    cluster.run("head", f"echo '* - memlock 4096' > {FILES}/high.conf")
    eventually(lambda: in_job(cluster) == "4096")
    assert boss.check().wrong == []
    assert boss.check("-l", "cn01").result("limits.memlock.propagation").status == "unknown"

    cluster.run("cn01", f"echo PropagateResourceLimitsExcept=MEMLOCK >> {SLURM_CONF}; service slurmd restart")
    set_slurmd(cluster, "--memlock=65536:")
    assert boss.check().result("limits.memlock", "cn01").actual == f"{in_job(cluster)} in jobs" == "64 in jobs"


@pytest.mark.parametrize("glob", ["slurm.*", "limits.memlock"])
def test_any_role_can_keep_apply_from_slurm_conf(cluster, boss, glob):
    set_propagation(cluster, "")
    cluster.run("head", f"echo '* soft memlock 64' > {FILES}/low.conf")
    outcome = everywhere(boss, head=f"check_only: ['{glob}']").plan()
    assert (outcome.result("limits.memlock.propagation").status, outcome.changes) == ("fail", [])


def test_many_nodes_share_one_finding_and_one_reconfigure(start_lab, tmp_path):
    lab = start_lab(compute_nodes=3, slurm=True)
    for node in ("head", "cn01", "cn02", "cn03"):
        lab.run(node, f"sed -i /^Propagate/d {SLURM_CONF}; echo '* soft memlock 64' > {FILES}/00-low.conf")
    outcome = everywhere(Admin(tmp_path / "site", lab.inventory), "limits: {memlock: 1024}").plan()
    assert [(result.host, result.check) for result in outcome.wrong] == [("head", "limits.memlock.propagation")]
    assert sum("scontrol reconfigure" in change.diff for change in outcome.changes) == 1
    assert sum(SLURM_CONF in change.diff for change in outcome.changes) == 4


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("MpiDefault=none\n", "MpiDefault=none\nPropagateResourceLimitsExcept=MEMLOCK\n"),
        ("PropagateResourceLimitsExcept=CORE # why\n", "PropagateResourceLimitsExcept=CORE,MEMLOCK # why\n"),
        ("PropagateResourceLimitsExcept=NONE\n", "PropagateResourceLimitsExcept=MEMLOCK\n"),
        ("PropagateResourceLimits=ALL\n", "#PropagateResourceLimits=ALL\nPropagateResourceLimitsExcept=MEMLOCK\n"),
        ("Include x\nPropagateResourceLimits=RLIMIT_MEMLOCK\n", "Include x\nPropagateResourceLimits=NONE\n"),
        ("PropagateResourceLimits=NONE\n", "PropagateResourceLimits=NONE\n"),
    ],
)
def test_the_edit_keeps_to_the_key_that_the_file_uses(before, after):
    assert without_propagation(before, "memlock") == after
