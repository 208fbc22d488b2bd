import base64
import json

import pytest

from support.admin import Admin
from support.changes import content, report

TODAY, YESTERDAY = "t0day:s3same", "y3sterday:h4nter"
SOURCES = {"env": "TOKEN", "command": "cat vault", "file": "vault", "value": "'{value}'"}


class Witness:
    """Runs every command in both forms, and keeps all that they show or save."""

    def __init__(self, admin, monkeypatch):
        self.admin, self.monkeypatch, self.shown = admin, monkeypatch, ""

    def declare(self, role, value=TODAY, source="env"):
        self.monkeypatch.setenv("TOKEN", value)
        self.admin.write("vault", value)
        self.admin.declare(f"secrets: {{token: {{{source}: {SOURCES[source].format(value=value)}}}}}\n{role}", "cn01")

    def run(self, command, *more):
        outcome = self.admin.text(command, "-vv", *more, stdin="y\n")
        self.shown += outcome.stdout + outcome.stderr + json.dumps(report(self.admin).json)
        return outcome

    def apply(self, *more):
        saved = self.admin.site / "plan"
        self.run("check --all")
        for form in ("json", "text"):
            self.run("plan", "--format", form, "-o", saved, *more)
            self.shown += saved.read_text()
        return self.run("apply", "--plan", saved)

    def saw(self, *texts):
        everything = self.shown + self.admin.everything_stored()
        return [part for text in texts for part in text.split(":") if part in everything]


@pytest.fixture
def witness(admin, monkeypatch):
    return Witness(admin, monkeypatch)


@pytest.mark.parametrize("source", SOURCES)
def test_a_secret_reaches_the_node_and_nothing_else_through_a_rotation_and_a_rollback(lab, witness, source):
    role = 'files: {/etc/token: {content: "key={{ token }}"}, /etc/motd: {content: public-text}}'
    for value in (YESTERDAY, TODAY):
        witness.declare(role, value, source)
        assert witness.apply().status == 0
        assert content(lab, "cn01", "/etc/token") == f"key={value}"
    assert lab.run("cn01", "stat -c %a /etc/token").stdout == "600\n"
    assert (witness.run("rollback").status, content(lab, "cn01", "/etc/token")) == (0, f"key={YESTERDAY}")
    assert witness.saw(TODAY, YESTERDAY, "public-text") == ["public-text"]


def test_a_secret_that_a_template_transforms(lab, witness):
    witness.admin.write("templates/t", "{{ token | upper }} {{ token | reverse }}")
    witness.declare("files: {/etc/token: {template: t, validate: \"sh -c 'cat $0; test -e /fine' %s\"}}")
    assert "exited with 1 (the rest may show a secret)" in witness.apply().stdout
    lab.run("cn01", "touch /fine")
    assert witness.apply().status == 0
    assert content(lab, "cn01", "/etc/token") == f"{TODAY.upper()} {TODAY[::-1]}"
    assert not witness.saw(TODAY, TODAY.upper(), TODAY[::-1])


@pytest.mark.parametrize("source", ["file", "command"])
def test_a_binary_secret(lab, witness, source):
    key = b"\xff\xfeMUNGE-KEY{{\r\n" + bytes(range(256)) + b"\n"
    witness.declare('files: {/etc/key: {content: "{{ token }}"}}', source=source)
    (witness.admin.site / "vault").write_bytes(key)
    assert witness.apply().status == 0
    assert base64.b64decode(lab.run("cn01", "base64 /etc/key").stdout) == key
    assert not witness.saw("MUNGE-KEY")


def test_a_secret_in_commands_that_fail_and_print_yesterdays(lab, witness):
    lab.run("cn01", f"echo {YESTERDAY} >/etc/token")
    check, fix = "cat /etc/token; grep -qx {{ token }} /etc/token", "echo {{ token }} >/etc/token"
    role = f'commands: {{a: {{check: "{check}", fix: "{fix}; test -e /fine", undo: "echo {{{{ token }}}}; exit 1"}}}}'
    witness.declare(role)
    assert witness.apply().status == 1
    lab.run("cn01", f"echo {YESTERDAY} >/etc/token; touch /fine")
    assert witness.apply().status == 0
    witness.declare(role, "an0ther-one")
    assert witness.run("rollback").status == 1
    assert not witness.saw(TODAY, YESTERDAY)


def test_a_secret_in_the_check_for_which_a_node_is_rolled_back(lab, witness):
    role = 'files: {/etc/token: {content: "{{ token }}"}}\ncommands: {sound: "! cat /etc/token"}'
    witness.declare(role)
    assert "Rolling back cn01: commands.sound fails now" in witness.apply().stderr
    assert not witness.saw(TODAY)


@pytest.mark.parametrize(
    ("later", "more"),
    [
        ("files: {/etc/token: {state: absent}}", []),
        ("files: {/etc/token: {content: x}}", []),
        ("commands: {a: id}", ["--prune"]),
    ],
)
def test_a_secret_stays_hidden_after_the_role_has_dropped_it(lab, witness, later, more):
    witness.declare('files: {/etc/token: {content: "{{ token }}"}}')
    witness.apply()
    witness.admin.declare(later, "cn01")
    assert witness.apply(*more).status == 0
    assert content(lab, "cn01", "/etc/token") != TODAY
    assert witness.run("rollback").status == 0
    assert not witness.saw(TODAY)


@pytest.mark.slow
def test_a_dropped_secret_stays_hidden_under_another_spelling_of_its_path(witness):
    witness.declare('files: {/lib/token: {content: "{{ token }}"}}')
    witness.apply()
    witness.admin.declare("files: {/usr/lib/token: {content: public}}", "cn01")
    assert witness.apply().status == 0
    assert not witness.saw(TODAY)


def test_a_dropped_secret_stays_hidden_when_the_nodes_record_of_it_is_damaged(lab, witness):
    witness.declare('files: {/etc/token: {content: "{{ token }}"}}')
    witness.apply()
    lab.run("cn01", "echo garbage >/var/lib/nodeproof/added.json")
    witness.admin.declare("files: {/etc/token: {content: public}}", "cn01")
    assert (witness.run("check").status, witness.run("plan").status) == (1, 1)
    assert not witness.saw(TODAY)


def test_a_secret_line_in_a_shared_file(lab, witness):
    for value in (YESTERDAY, TODAY):
        witness.declare('nccl: {conf: {NCCL_DEBUG_FILE: "{{ token }}"}}', value)
        witness.apply()
    witness.admin.declare("nccl: {conf: {NCCL_DEBUG: WARN}}", "cn01")
    witness.apply()
    witness.run("check")
    assert f"{TODAY}\nNCCL_DEBUG=WARN" in content(lab, "cn01", "/etc/nccl.conf")
    assert not witness.saw(TODAY, YESTERDAY)


def test_undeclared_passwords_reach_the_node_and_are_not_shown(lab, witness):
    lab.run("cn01", "echo StoragePass=y3sterday >/etc/db.conf; echo NCCL_PLUGIN_TOKEN=h4nter >>/etc/nccl.conf")
    role = """
        vars: {db_password: t0day, admin_pass: files}
        files: {/etc/db.conf: {content: "login {{ db_password }} public-text"}}
        nccl: {conf: {NCCL_PLUGIN_TOKEN: s3same}}
    """
    witness.admin.declare(role, "cn01")
    assert witness.apply().status == 0
    assert content(lab, "cn01", "/etc/db.conf") == "login t0day public-text"
    assert witness.run("rollback").status == 0
    shown = witness.shown + witness.admin.text("capture cn01").stdout
    assert [part for part in f"{TODAY}:{YESTERDAY}".split(":") if part in shown] == []
    assert all(part in shown for part in ("public-text", "files./etc/db.conf", "look like secrets"))


def test_a_file_marked_secret_is_never_read(lab, witness):
    lab.run("cn01", f"echo {YESTERDAY} >/etc/token")
    witness.admin.declare("files: {/etc/token: {state: absent, secret: true}}", "cn01")
    assert witness.apply().status == 0
    assert not witness.saw(YESTERDAY)


@pytest.mark.parametrize(
    ("secret", "complaint"),
    [
        ({"env": "NOT_SET_ANYWHERE"}, "the environment has no NOT_SET_ANYWHERE"),
        ({"command": "false"}, "false exited with 1"),
        ({"command": "true"}, "fewer than 4 characters"),
        ({"command": "echo 'open"}, "No closing quotation"),
        ({"file": "missing"}, "No such file"),
        ({"evn": "X"}, "did you mean 'env'"),
        ("plain", "needs exactly one of"),
        ({"value": TODAY}, "is not an octal mode"),
    ],
)
def test_a_secret_that_cannot_be_used_is_bad_input(tmp_path, secret, complaint):
    role = {"secrets": {"token": secret}, "files": {"/nowhere": {"mode": "{{ token | upper }}"}}}
    refused = Admin(tmp_path).declare(json.dumps(role)).check()
    assert refused.status == 2
    assert complaint in refused.stderr
    assert "s3same" not in refused.stderr.lower()
