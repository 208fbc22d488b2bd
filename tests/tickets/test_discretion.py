"""What a ticket must not say: a secret, or that an environment it could not try is sound."""

import pytest

from support.admin import Admin

OWN_ERROR = """\
cn01:11:11 [0] NCCL INFO Bootstrap : Using ib0:10.20.1.1<0>
Traceback (most recent call last):
  File "/home/alice/train.py", line 3, in <module>
KeyError: 'today-s3cret'
"""


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab()


def test_a_reply_and_its_saved_run_hold_no_secret(lab, tmp_path):
    admin = Admin(tmp_path, lab.inventory)
    role = "secrets: {token: {value: today-s3cret}}\nnccl: {conf: {NCCL_TOKEN: '{{ token }}'}}"
    lab.run("cn01", "echo NCCL_TOKEN=former-s3cret > /etc/nccl.conf")
    admin.write("job.out", OWN_ERROR)
    found = admin.declare(role, "cn01").run("ticket", tmp_path / "job.out", "--no-live")
    (cause,) = found.json["causes"]
    (quoted,) = (each for each in cause["findings"] if each["check"] == "nccl.conf.NCCL_TOKEN")
    assert (quoted["status"], quoted["expected"]) == ("fail", "(secret)")
    assert "s3cret" not in found.stdout + admin.everything_stored()


def test_an_interpreter_that_cannot_be_tried_is_no_cause_and_is_not_vouched_for(lab, tmp_path):
    """A ticket's exit status comes from its causes alone, so the reply has to say it."""
    admin = Admin(tmp_path, lab.inventory).declare("gpu: {}", "cn01")
    found = admin.run("ticket", "--python", "/usr/bin/python3")
    assert (found.status, found.json["causes"], [each.status for each in found.results]) == (0, [], ["unknown"])
    for form in ("text", "markdown"):
        reply = admin.text("ticket", "--python", "/usr/bin/python3", "--format", form).stdout
        assert "unknown python on cn01" in reply
        assert reply.endswith("Nothing could be checked.\n")
