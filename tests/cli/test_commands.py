import json
import subprocess
import sys
from unittest.mock import ANY

import pytest

from support.admin import Admin, nodeproof


@pytest.fixture
def local(tmp_path):
    (tmp_path / "target").write_text("old\n")
    return Admin(tmp_path / "site").declare(f'files: {{{tmp_path}/target: {{content: "new\\n"}}}}')


def test_init_makes_a_valid_site_and_overwrites_nothing(tmp_path):
    assert nodeproof("init", tmp_path).status == 0
    assert nodeproof("lint", "--site", tmp_path).status == 0
    listing = json.loads(nodeproof("inventory", "--list", "--site", tmp_path, "-l", "gpu_roce").stdout)
    assert listing["gpu_roce"] == {"hosts": ["rn01.example", "rn02.example"]}
    assert "gpu_ib" not in listing
    (tmp_path / "roles/base.yml").write_text("mine")
    assert nodeproof("init", tmp_path).status == 2
    assert (tmp_path / "roles/base.yml").read_text() == "mine"


def test_json_has_the_documented_members(local, tmp_path):
    plan = local.plan()
    assert (plan.status, plan.json["schema"], plan.stderr) == (1, 1, "")
    assert {"host", "check", "status", "expected", "actual", "message", "fix"} <= set(plan.json["results"][0])
    (change,) = plan.changes
    assert (change.host, change.check) == ("here", f"files.{tmp_path}/target")
    assert change.diff.endswith("@@ -1 +1 @@\n-old\n+new\n")


def test_report_repeats_a_saved_run_and_history_lists_it(local):
    first, second = local.plan(), local.check()
    assert local.run("report").json == second.json | {"story": ANY}
    assert local.run("report", first.json["run"]).json == first.json | {"story": ANY}
    assert [run["command"] for run in local.run("history").json["runs"]] == ["check", "plan"]
    assert first.json["run"] in local.text("history").stdout


def test_o_writes_the_report_to_a_file(local, tmp_path):
    outcome = local.check("-o", tmp_path / "out.json")
    assert (outcome.status, outcome.stdout) == (1, "")
    assert json.loads((tmp_path / "out.json").read_text())["results"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("check --format jsno", "did you mean 'json'"),
        ("check -l hree", "did you mean 'here'"),
        ("check sight.yml", "did you mean 'site.yml'"),
        ("check -e novalue", "KEY=VALUE"),
        ("check -f 0", "--forks"),
        ("check --state /proc/nowhere", "cannot be used"),
        ("apply --yes -o /proc/nowhere/out", "-o cannot write"),
        ("apply --yes --allow job-los", "did you mean 'job-loss'"),
        ("report", "there are no runs yet"),
    ],
)
def test_bad_usage_exits_2_and_touches_nothing(local, tmp_path, arguments, cause):
    outcome = local.text(arguments)
    assert outcome.status == 2, outcome.stderr
    assert cause in outcome.stderr, outcome.stderr
    assert (tmp_path / "target").read_text() == "old\n"


def test_the_real_program_names_file_and_line_without_a_traceback(local):
    local.declare("gpu:\n  count: 8\n  drivr: 550.90\n")
    done = subprocess.run([sys.executable, "-m", "nodeproof", "check"], cwd=local.site, capture_output=True, text=True)
    expected = "nodeproof: roles/tested.yml:3: gpu: unknown key 'drivr'; did you mean 'driver'?\n"
    assert (done.returncode, done.stderr) == (2, expected)


def test_help_loads_no_heavy_library():
    code = "import sys, nodeproof.cli; print({'paramiko', 'pydantic', 'jinja2', 'yaml'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_what_a_later_role_drops_from_a_list_is_shown(local):
    local.write("roles/first.yml", "critical: [gpu.ecc]\ncommands: {a: 'true'}")
    local.declare("extends: first\ncritical: [commands]")
    for outcome in (local.run("lint"), local.check(), local.plan()):
        (warning,) = outcome.wrong
        assert (outcome.status, warning.check, warning.status) == (0, "critical.dropped", "warn")
        assert "tested.yml:2 drops gpu.ecc of " in warning.message
    assert local.declare("extends: first\ncritical: {add: commands}").check().wrong == []
    assert local.run("inventory --host here").json["role"]["critical"] == ["gpu.ecc", "commands"]


def test_a_check_only_that_protects_nothing_is_shown_with_the_plan(local, tmp_path):
    local.declare(f"{{files: {{{tmp_path}/target: {{content: new}}}}, check_only: [files.{tmp_path}/traget]}}")
    for outcome in (local.plan(), local.check()):
        assert f"did you mean 'files.{tmp_path}/target'" in outcome.result("check_only").message


def test_a_brief_plan_has_no_diffs_and_cannot_be_saved(tmp_path):
    admin = Admin(tmp_path / "site").declare(f"files: {{{tmp_path}/new: {{content: wanted}}}}")
    assert "+wanted" in admin.text("plan").stdout
    brief = admin.text("plan --brief")
    assert brief.status == 1
    assert f"{tmp_path}/new" in brief.stdout
    assert "+wanted" not in brief.stdout
    assert admin.text("plan --brief -o", tmp_path / "plan").status == 2


def test_history_shows_what_else_changed_once_for_checks_that_failed_together(tmp_path):
    one, two, other = (tmp_path / name for name in ("one", "two", "other"))
    admin = Admin(tmp_path / "site").declare(f"files: {{{one}: {{}}, {two}: {{}}, {other}: {{}}}}")
    one.touch()
    two.touch()
    admin.check()
    one.rename(other)
    two.unlink()
    admin.check()
    text = admin.text("history -l here").stdout
    assert text.count(": fail since") == 2
    assert text.count("Also changed") == 1
    assert text.count(f"here files.{other}\n") == 1
