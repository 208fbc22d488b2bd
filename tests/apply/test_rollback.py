import pytest

from support.admin import Admin
from support.changes import content, snapshot, states
from support.firewalls import NETS, TOOLS, Firewall

JOURNAL = "/var/lib/nodeproof/journal"
MOTD = "files: {/etc/motd: {content: new}}"
PLANT = r"""
printf 'old\377\0' >/etc/binary; chown alice:slurm /etc/binary; chmod 2750 /etc/binary
python3 -c "import os; os.setxattr('/etc/binary', 'user.note', b'\xff'); os.setxattr('/etc/issue', 'user.a', b'b')"
ln -s issue.net /etc/link; ln -s hosts /etc/users-link; chown -h alice /etc/users-link
"""
EVERYTHING = f"""
files:
  /etc/binary: {{content: text, owner: root, mode: 600}}
  /etc/issue: {{state: absent}}
  /etc/link: {{content: through}}
  /etc/users-link: {{state: absent}}
  /etc/new/deep/one: {{content: one}}
  /etc/new/two: {{content: two}}
  /etc/hostname: {{mode: 444}}
sysctl: {{net.ipv4.ip_local_port_range: 3000 64000, net.core.somaxconn: 777, net.ipv4.ip_local_reserved_ports: 1-9}}
limits: {{nofile: 2048}}
firewall: {{allow: [{{ports: 2048-65000, from: {NETS}}}], deny: {{ports: 111}}}}
"""


def rollback(admin, *more):
    return admin.run("rollback --yes", *more)


@pytest.mark.parametrize("tool", TOOLS)
def test_apply_then_rollback_from_another_checkout_leaves_no_trace(lab, admin, tmp_path, tool):
    firewall = Firewall(lab, tool)
    firewall.run(f"{firewall.tool.block}; {firewall.tool.open}; {PLANT}")
    before = snapshot(lab, "head"), firewall.state()
    applied = admin.declare(EVERYTHING, "head").apply()
    assert states(applied) == {"head": "done"}, applied.stdout
    assert firewall.is_open(5005, [4])
    undone = rollback(Admin(tmp_path / "other", lab.inventory).declare("{}"))
    assert (undone.status, undone.json["rolls_back"]) == (0, applied.json["run"]), undone.stdout
    assert (snapshot(lab, "head"), firewall.state()) == before


def test_a_later_edit_is_kept_unless_forced_and_even_then_journalled(lab, admin):
    before = content(lab, "cn01", "/etc/motd")
    admin.declare(f"{MOTD}\nsysctl: {{net.ipv4.tcp_retries2: 9}}").apply()
    lab.run("cn01", "echo mine >/etc/motd; echo 8 >/proc/sys/net/ipv4/tcp_retries2")
    refused = rollback(admin)
    assert (refused.status, refused.results, content(lab, "head", "/etc/motd")) == (2, [], "new")
    assert [refusal.split()[1] for refusal in refused.json["refusals"]] == [
        "/etc/motd",
        "/proc/sys/net/ipv4/tcp_retries2",
    ]
    forced = rollback(admin, "--force")
    assert (forced.status, content(lab, "cn01", "/etc/motd")) == (0, before)
    journal = content(lab, "cn01", f"{JOURNAL}/{forced.json['run']}/*")
    assert "mine" in journal
    assert '"value": "8"' in journal


def test_applies_go_back_newest_first_and_last_never_walks_further(lab, admin):
    before = snapshot(lab, "cn01")
    first = admin.declare(MOTD, "cn01").apply().json["run"]
    admin.declare(MOTD.replace("new", "newer"), "cn01").apply()
    assert rollback(admin, first).status == 2
    assert rollback(admin).status == 0
    again = rollback(admin)
    assert (again.status, again.changes, content(lab, "cn01", "/etc/motd")) == (0, [], "new")
    assert (rollback(admin, first).status, snapshot(lab, "cn01")) == (0, before)
    assert rollback(admin).result("rollback").status == "warn"


def test_last_is_not_an_older_apply_because_a_node_is_down(lab, admin):
    admin.declare(MOTD).apply()
    newest = admin.declare(MOTD.replace("new", "newer")).apply("-l", "cn01").json["run"]
    lab.run("cn01", "kill $(cat /run/sshd.pid)")
    undone = rollback(admin)
    assert (undone.status, undone.json["rolls_back"], content(lab, "head", "/etc/motd")) == (3, newest, "new")


def test_what_cannot_be_undone_is_named_and_no_more_is_claimed_than_was_seen(lab, admin):
    role = (
        "commands: {a: {check: test -e /a, fix: touch /a}, b: {check: test -e /b, fix: touch /b, undo: 'true'}}\n"
        + MOTD
    )
    admin.declare(role, "cn01").apply()
    undone = rollback(admin)
    lasting, overall = undone.result("rollback.commands.a"), undone.result("rollback")
    assert (lasting.status, lasting.message) == ("warn", "this cannot be undone")
    assert overall.actual == "files and kernel values read back: 1"
    assert overall.message.startswith("undo commands that succeeded: 1;")


@pytest.mark.parametrize(("undo", "found"), [("echo x >>/etc/motd", "/etc/motd not as before"), ("exit 1", "1 of 2")])
def test_a_rollback_that_goes_wrong_does_not_pass(admin, undo, found):
    admin.declare(f"commands: {{a: {{check: test -e /a, fix: touch /a, undo: {undo}}}}}\n{MOTD}", "cn01").apply()
    undone = rollback(admin)
    assert (undone.status, undone.result("rollback").actual[: len(found)]) == (1, found)


def test_bad_requests_touch_nothing(lab, admin):
    assert "has a journal of an apply" in rollback(admin.declare(MOTD, "cn01")).stderr
    run = admin.apply().json["run"]
    assert f"did you mean '{run}'" in rollback(admin, run[:-1]).stderr
    assert "only root" in rollback(admin, "-u", "alice").stderr
    assert admin.run("rollback", stdin="n\n").status == 2
    assert content(lab, "cn01", "/etc/motd") == "new"


def test_the_journal_is_private_and_keeps_fifty_runs_of_which_the_oldest_still_rolls_back(lab, admin):
    oldest = admin.declare("files: {/etc/a: {content: a}}", "cn01").apply().json["run"]
    lab.run("cn01", f"cd {JOURNAL}; for n in $(seq 48); do cp -a {oldest} {oldest}.$n; done; cp -a {oldest} 2000")
    admin.declare(MOTD, "cn01").apply()
    runs = lab.run("cn01", f"ls {JOURNAL}").stdout.split()
    assert (len(runs), runs[0]) == (50, oldest)
    assert (rollback(admin, oldest).status, content(lab, "cn01", "/etc/a")) == (0, None)
    peek = f"for name in {JOURNAL}/*/* {JOURNAL}/../*; do runuser -u alice -- cat $name; done"
    assert lab.run("cn01", peek, check=False).stdout == ""


def test_a_file_where_a_directory_should_be_is_named_and_the_rest_undone(lab, admin):
    lab.run("cn01", "echo mine >/etc/plain")
    before = snapshot(lab, "cn01")
    applied = admin.declare("files: {/etc/a/b: {content: a}, /etc/plain/x: {content: a}}", "cn01").apply()
    assert [(change.state, change.error) for change in applied.changes] == [
        ("undone", ""),
        ("failed", "/etc/plain is in the way: it is not a directory"),
    ]
    assert snapshot(lab, "cn01") == before
