"""What a newcomer types, and where."""

import pytest

from support.admin import Admin, nodeproof


@pytest.mark.parametrize("command", [("explain", "gpu"), ("schema", "role")])
def test_looking_something_up_runs_no_code_of_the_current_directory(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Admin(tmp_path).declare("{}").write("kinds/theirs.py", "open('ran', 'w').close()")
    outcome = nodeproof(*command)
    assert outcome.status == 0
    assert "--site ." in outcome.stderr
    assert (tmp_path / "ran").exists() is False
    nodeproof(*command, "--site", ".")
    assert (tmp_path / "ran").exists()


def test_verbose_hides_an_inventorys_passwords(tmp_path):
    check = "test {{ ipmi_pass }}{{ bmc.password }}{{ api_token }} != {{ rack }}"
    admin = Admin(tmp_path).declare(f"commands: {{bmc: {{check: '{check}'}}}}")
    variables = "ipmi_pass: '{{ word }}'\nword: hunter2a\nbmc: {password: hunter2b}\nrack: rack7\nold_pw: '{{ gone }}'"
    admin.write("group_vars/all.yml", variables)
    outcome = admin.text("check", "-v", "-e", "api_token=hunter2c")
    assert outcome.status == 0, outcome.stderr
    assert "test (secret)(secret)(secret) != rack7" in outcome.stderr, outcome.stderr


def test_an_option_before_the_command_is_told_where_it_goes():
    outcome = nodeproof("-i", "hosts", "check")
    assert outcome.status == 2
    assert "nodeproof check -i" in outcome.stderr


def test_text_in_a_file_that_is_named_for_another_format_is_remarked_on(tmp_path):
    admin = Admin(tmp_path).declare("{}")
    assert "--format html" in admin.text("lint", "-o", tmp_path / "report.html").stderr
    assert admin.text("lint", "-o", tmp_path / "report.txt").stderr == ""
