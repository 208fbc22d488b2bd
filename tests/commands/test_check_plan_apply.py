import socket

import pytest

MOTD = "files: {/etc/motd: {content: hello}}"
TWO = "{files: {/etc/motd: {content: hello}}, sysctl: {net.ipv4.tcp_fin_timeout: 31}}"


def motd(lab, node="cn01"):
    return lab.run(node, "cat /etc/motd").stdout


@pytest.mark.parametrize("answer", ["", "n\n", "\n", "yes please\n"])
def test_apply_does_nothing_without_a_yes(lab, admin, answer):
    outcome = admin.declare(MOTD).text("apply", stdin=answer)
    assert outcome.status == 2
    assert "+hello" in outcome.stderr
    assert motd(lab) != "hello"


def test_apply_goes_ahead_on_a_yes(lab, admin):
    assert admin.declare(MOTD).text("apply", stdin="y\n").status == 0
    assert motd(lab) == "hello"


def test_without_root_reads_advise_sudo_and_apply_refuses(lab, admin):
    admin.declare("files: {/etc/shadow: {mode: 640}, /tmp/mine: {content: x}}", "cn01")
    result = admin.check("-u", "alice").result("files./etc/shadow")
    assert result.status == "unknown"
    assert "-b" in result.fix
    refused = admin.apply("-u", "alice")
    assert refused.status == 2
    assert "needs root" in refused.json["refusals"][0]
    assert lab.run("cn01", "ls /tmp/mine", check=False).returncode


def test_a_sudo_password_works_and_is_stored_nowhere(lab, admin):
    lab.run("cn01", "echo alice:open-sesame | chpasswd; echo 'alice ALL=(ALL) ALL' > /etc/sudoers.d/alice")
    applied = admin.declare(MOTD, "cn01").run("apply --yes", "-u", "alice", "-K", stdin="open-sesame\n")
    assert (applied.status, motd(lab)) == (0, "hello")
    assert "open-sesame" not in applied.stdout + applied.stderr + admin.everything_stored()
    assert not lab.run("cn01", "grep -r open-sesame /var/lib/nodeproof /var/log", check=False).stdout


def test_a_silent_node_gives_one_result_after_one_connection(lab, admin):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        admin.write("more", f"mute ansible_host=127.0.0.1 ansible_port={port}\n")
        applied = admin.declare(TWO, "cn01,mute").apply("-i", admin.site / "more", "--timeout", "6")
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()
    assert applied.status == 3
    assert [(r.host, r.check, r.status) for r in applied.wrong] == [("mute", "connection", "unknown")]
    assert motd(lab) == "hello"


def test_a_check_leaves_nothing_on_the_node(lab, admin):
    listing = "find / -xdev -newer /etc/hostname -not -path '/var/log/*' -not -path '/run/*' -type f | sort"
    before = lab.run("cn01", listing).stdout
    admin.declare("{firewall: {allow: {ports: 22}}, nccl: {version: 2}, gpu: {count: 2}}", "cn01").check()
    assert lab.run("cn01", listing).stdout == before


def test_check_only_is_never_applied_and_warn_only_exits_0(lab, admin):
    applied = admin.declare(f"{MOTD}\ncheck_only: [files.*]").apply()
    assert (applied.status, applied.changes, applied.result("files", "cn01").manual) == (1, [], True)
    checked = admin.declare(f"{MOTD}\nwarn_only: [files]").check()
    assert (checked.status, checked.result("files", "cn01").status) == (0, "warn")


def test_only_and_skip_narrow_a_run(lab, admin):
    admin.declare(TWO, "cn01")
    assert {change.check for change in admin.fix("--skip", "files").changes} == {"sysctl.net.ipv4.tcp_fin_timeout"}
    assert motd(lab) != "hello"
    assert [result.check for result in admin.fix("--only", "files./etc/*").results] == ["files./etc/motd"]
    mistyped = admin.apply("--skip", "file")
    assert mistyped.status == 2
    assert "did you mean 'files'" in mistyped.stderr


def test_edits_to_one_file_are_one_change(admin):
    plan = admin.declare("sysctl: {net.ipv4.tcp_fin_timeout: 31, net.ipv4.tcp_retries2: 9}", "cn01").plan()
    (change,) = (change for change in plan.changes if "sysctl.d" in change.diff)
    assert "+net.ipv4.tcp_fin_timeout = 31\n+net.ipv4.tcp_retries2 = 9\n" in change.diff
    assert change.other_checks == ["sysctl.net.ipv4.tcp_retries2"]


@pytest.mark.parametrize(
    ("content", "value"),
    [
        ("# Set by hand.\\nnet.ipv4.ip_local_port_range = 2048 65000\\n", "3000 64000"),
        ("net.ipv4.ip_local_port_range = 5000 6001\\n", "2048 65000"),
    ],
)
def test_two_subjects_that_would_undo_each_other_are_refused(lab, admin, content, value):
    before = lab.run("cn01", "cat /etc/sysctl.conf").stdout
    role = f'files: {{/etc/sysctl.conf: {{content: "{content}"}}}}\nsysctl: {{net.ipv4.ip_local_port_range: {value}}}'
    refused = admin.declare(role, "cn01").apply()
    assert refused.status == 2
    assert "disagree about /etc/sysctl.conf" in refused.json["refusals"][0]
    assert lab.run("cn01", "cat /etc/sysctl.conf").stdout == before


def test_a_command_that_names_a_written_file_runs_after_it(lab, admin):
    role = """
        files: {/x/app.conf: {content: a}}
        commands: {db: {check: cmp /x/app.conf /x/app.db, fix: cp /x/app.conf /x/app.db}}
    """
    assert [change.check for change in admin.declare(role, "cn01").fix().changes] == [
        "files./x/app.conf",
        "commands.db",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("directory", ["/etc", "/lib"])
@pytest.mark.parametrize(
    ("in_file", "in_role", "is_refused"),
    [("5000 6001", "2048 65000", True), ("5000 6001", "3000 64000", True), ("3000 64000", "3000 64000", False)],
)
def test_a_new_file_is_a_conflict_if_it_overrides_another_subject(admin, directory, in_file, in_role, is_refused):
    path, key = f"{directory}/sysctl.d/zz.conf", "net.ipv4.ip_local_port_range"
    files = f'files: {{/etc/motd: {{content: a}}, {path}: {{content: "{key} = {in_file}"}}}}'
    refusals = admin.declare(f"{files}\nsysctl: {{{key}: {in_role}}}", "cn01").plan().json["refusals"]
    assert [f"files.{path} and sysctl.{key}" in refusal for refusal in refusals] == [True] * is_refused
