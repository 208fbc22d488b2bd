"""Changes that shut SSH out, on real sshd and nftables."""

import pytest

from support import misbehaving
from support.changes import content, in_background, snapshot, states
from support.proofs import eventually

NO_SSH = "firewall: {deny: {ports: 22}}"
FLAG = "/var/lib/nodeproof/unconfirmed"
SHUT = "nft insert rule inet filter input tcp dport 22 ct state new reject with tcp reset"
OPEN = "nft -f /etc/nftables.conf"


def rules(lab):
    return lab.run("cn01", "nft --stateless list ruleset").stdout


def shutting(then):
    """A role whose fix shuts SSH out, and then runs a script."""
    return f"commands: {{shut: {{check: test -e /tmp/shut, fix: '{SHUT}; touch /tmp/shut; {then}', undo: {OPEN}}}}}"


def test_a_certain_lock_out_is_refused_and_if_allowed_heals_itself(lab, admin):
    before = snapshot(lab, "cn01"), rules(lab)
    refused = admin.declare(NO_SSH, "cn01").apply()
    assert refused.status == 2
    assert "--allow lock-out" in refused.json["refusals"][0]
    assert content(lab, "cn01", "/var/lib/nodeproof/lock") is None

    applied = admin.apply("--allow", "lock-out", "--confirm-timeout", "3")
    assert (applied.status, states(applied)) == (1, {"cn01": "undone"})
    assert "no new SSH connection got in within 3 s" in applied.stdout
    assert (snapshot(lab, "cn01"), rules(lab)) == before
    assert [result.status for result in admin.check("--only", "firewall").results] == ["fail"]


def test_the_timer_fires_after_the_controller_is_killed(lab, admin):
    before = rules(lab)
    admin.declare(shutting("until [ -e /tmp/go ]; do sleep 0.1; done"), "cn01")
    with in_background(admin, "apply --yes --confirm-timeout 1"):
        eventually(lambda: content(lab, "cn01", "/tmp/shut") is not None)
    assert rules(lab) != before
    lab.run("cn01", "touch /tmp/go")
    eventually(lambda: content(lab, "cn01", FLAG) is None)
    assert rules(lab) == before


def test_the_timer_fires_although_the_journals_disk_is_full(lab, admin):
    before = rules(lab)
    lab.run("cn01", "mkdir /var/lib/nodeproof; mount -t tmpfs -o size=256k full /var/lib/nodeproof")
    admin.declare(shutting("cat /dev/zero >/var/lib/nodeproof/filler || true"), "cn01")
    assert admin.apply("--confirm-timeout", "1").status == 1
    assert rules(lab) == before


@pytest.mark.parametrize("path", ["/etc/ssh/sshd_config", "/etc/ssh/sshd_config.d/a.conf", "/etc/sudoers.d/a"])
def test_a_file_that_sshd_or_sudo_cannot_parse_is_never_put_in_place(lab, admin, path):
    before = snapshot(lab, "cn01")
    applied = admin.declare(f'files: {{{path}: {{content: "PermitRootLogin maybe\\n"}}}}', "cn01").apply()
    assert applied.status == 1
    assert "its validator exited with 1" in applied.changes[0].error
    assert snapshot(lab, "cn01") == before
    admin.declare(f'files: {{{path}: {{content: "# Nothing.\\n"}}}}', "cn01").fix()


def test_an_sshd_config_that_parses_and_lets_nobody_in_heals_itself(lab, admin):
    before = snapshot(lab, "cn01")
    admin.write("templates/sshd", content(lab, "cn01", "/etc/ssh/sshd_config") + "DenyUsers root\n")
    hup = "kill -HUP $(cat /run/sshd.pid); sleep 1"
    role = f"""
        files: {{/etc/ssh/sshd_config: {{template: sshd}}}}
        commands: {{reload: {{check: grep Deny /etc/ssh/sshd_config, fix: "{hup}", undo: "{hup}"}}}}"""
    applied = admin.declare(role, "cn01").apply("--confirm-timeout", "3")
    assert states(applied) == {"cn01": "undone"}
    assert snapshot(lab, "cn01") == before
    assert admin.check().status == 1


def test_a_rollback_that_shuts_ssh_out_is_itself_taken_back(lab, admin):
    fix = f"{OPEN}; touch /tmp/open"
    role = f"commands: {{a: {{check: test -e /tmp/open, fix: '{fix}', undo: {SHUT}}}}}"
    admin.declare(role + "\nfiles: {/etc/motd: {content: new}}", "cn01").fix()
    before = snapshot(lab, "cn01"), rules(lab)
    undone = admin.run("rollback --yes --confirm-timeout 2")
    assert (undone.status, states(undone), undone.result("rollback").status) == (1, {"cn01": "undone"}, "fail")
    assert (snapshot(lab, "cn01"), rules(lab)) == before
    assert len(admin.run("rollback", stdin="n\n").changes) == 2


def test_nothing_passes_while_a_timer_runs_and_the_next_apply_stops_it(lab, admin):
    fix = "touch /tmp/made; until [ -e /tmp/go ]; do sleep 0.1; done"
    admin.declare(f"commands: {{a: {{check: test -e /tmp/made, fix: '{fix}', undo: rm /tmp/made}}}}", "cn01")
    with in_background(admin, "apply --yes --confirm-timeout 3600"):
        eventually(lambda: content(lab, "cn01", "/tmp/made") is not None)
    for moment in ("true", "touch /tmp/go"):
        lab.run("cn01", moment)
        for user in ("root", "alice"):
            checked = admin.check("-u", user)
            assert (checked.status, {result.status for result in checked.results}) == (3, {"unknown"})
            assert "is not confirmed" in checked.result("rollout").message
    assert admin.apply().status == 0
    assert (admin.check().status, admin.check("-u", "alice").status) == (0, 0)


def test_another_accounts_login_does_not_stop_a_timer(lab, admin):
    lab.run("cn01", misbehaving.account())
    fix = "touch /tmp/made; until [ -e /tmp/go ]; do sleep 0.1; done"
    admin.declare(f"commands: {{a: {{check: test -e /tmp/made, fix: '{fix}', undo: rm /tmp/made}}}}", "cn01")
    with in_background(admin, "apply --yes --confirm-timeout 3600 -u admin -b"):
        eventually(lambda: content(lab, "cn01", "/tmp/made") is not None)
    lab.run("cn01", "touch /tmp/go")
    eventually(lambda: content(lab, "cn01", "/var/lib/nodeproof/timer.counting"))
    assert admin.apply().status != 0
    assert content(lab, "cn01", FLAG) is not None
    assert admin.apply("-u", "admin", "-b").status == 0
    assert content(lab, "cn01", FLAG) is None


def test_a_timer_that_starts_during_a_check_is_seen(lab, admin):
    lab.run("cn01", "mkdir /var/lib/nodeproof")
    assert admin.declare(f"commands: {{a: sleep 0.2; touch {FLAG}}}", "cn01").check().status == 3
    assert admin.declare(f"commands: {{a: rm {FLAG}}}", "cn01").check().status == 3
