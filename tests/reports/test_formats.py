import csv
import io
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from prometheus_client.parser import text_string_to_metric_families

from nodeproof.reports import FORMATS, as_nagios, render
from nodeproof.reports.as_text import printable
from nodeproof.results import SITE, Change, Result, Run, Status
from support import needs
from support.admin import Admin
from support.lab_owner import ENVIRONMENT

PASSING = Result("cn1", "gpu.count", Status.PASS)


def metrics(text):
    promtool = [needs.tool("promtool"), "check", "metrics"]
    checked = subprocess.run(promtool, input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    found = {(each.name.removeprefix("nodeproof_"), *each.labels.values()): each.value for each in samples}
    assert len(found) == len(samples)
    return found


def test_markdown_leads_with_the_verdict_and_what_changed(told):
    lead, *parts = render("markdown", *told).split("\n## ")
    sections = dict(part.split("\n\n", 1) for part in parts)
    assert lead == "# 4 of 12 nodes failing, 1 not checked\n\nChecks: 3 newly failing, 1 fixed, 1 newly unknown.\n"
    assert list(sections)[:3] == ["Newly failing", "Newly unknown", "Fixed"]
    assert sections["Newly failing"].startswith("- `cn[1-3]` `sysctl.ports`\n  - expected: `right`\n  - found: `wrong`")
    assert sections["Fixed"] == "- `cn4` `limits.memlock`\n"
    assert sections["Still failing"].startswith("- `cn10` `gpu.count`, since 2026-10-01\n")
    assert "`cn6` failed `limits.memlock` when last checked" in sections["Not checked"]
    assert sections["Waivers about to expire"] == "- `cn7` `gpu.driver` until 2026-10-17 (14 days left): `two weeks`\n"
    assert (sections["Drained"], sections["Resumed"]) == ("- `cn10`: `a GPU is missing`\n", "- `cn4`\n")


def test_metrics_tell_the_story_and_promtool_accepts_them(told):
    found, (run, _) = metrics(render("prometheus", *told)), told
    assert found["last_run_timestamp_seconds",] == run.started
    assert [found["nodes", standing] for standing in ("compliant", "failing", "not_checked")] == [7, 4, 1]
    assert [found[f"node_{standing}", "cn6"] for standing in ("compliant", "failing", "not_checked")] == [0, 0, 1]
    assert (found["changed_results", "newly_failing"], found["changed_results", "fixed"]) == (3, 1)
    assert found["finding", "gpu.driver", "cn7", "waived"] == 1
    assert found["failing_since_timestamp_seconds", "gpu.count", "cn10"] == run.started - 2 * 86_400
    assert found["last_live_pass_timestamp_seconds", "cn6"] == run.started - 86_400


def test_csv_has_a_row_for_each_result(told):
    rows = list(csv.DictReader(io.StringIO(render("csv", *told))))
    assert len(rows) == len(told[0].results)
    assert {(row["host"], row["change"], row["since"][:10]) for row in rows if row["change"]} == {
        *((host, "newly_failing", "2026-10-03") for host in ("cn1", "cn2", "cn3")),
        ("cn4", "fixed", ""),
        ("cn10", "still_failing", "2026-10-01"),
    }


def test_junit_tells_failures_from_errors(told):
    root = ElementTree.fromstring(render("junit", *told))
    assert [root.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["36", "4", "1", "1"]
    assert root.find("*[@name='cn6']/*[@name='connection']/error").get("message") == "no route to host"
    assert "fix: run apply" in root.find("*[@name='cn10']/*[@name='gpu.count']/failure").text


def test_json_gains_the_story(told):
    comparison = json.loads(render("json", *told))["story"]
    assert comparison["fixed"] == [{"host": "cn4", "check": "limits.memlock"}]
    assert [(each["host"], each["since_run"]) for each in comparison["still_failing"]] == [("cn10", "night-0")]
    assert [tally["failing"] for tally in comparison["trend"]] == [2, 3, 4]
    assert "story" not in json.loads(render("json", told[0]))


@pytest.mark.parametrize(
    ("results", "more", "status", "verdict"),
    [
        ([PASSING, Result("cn2", "a", Status.WAIVED)], {}, 0, "OK - All 2 nodes compliant"),
        ([PASSING, Result("cn2", "connection", Status.SKIP)], {}, 0, "OK - 1 of 2 nodes compliant, 1 not checked"),
        ([PASSING, Result("cn2", "connection", Status.WAIVED)], {}, 0, "OK - 1 of 2 nodes compliant, 1 not checked"),
        ([Result("cn1", "a", Status.WARN)], {}, 1, "WARNING - 1 node compliant"),
        ([PASSING, Result("cn2", "a", Status.FAIL)], {}, 2, "CRITICAL - 1 of 2 nodes failing"),
        ([PASSING, Result(SITE, "a", Status.FAIL)], {}, 2, "CRITICAL - 1 site-wide check failing, 1 node compliant"),
        ([PASSING], {"changes": [Change("cn1", "a", "")]}, 2, "CRITICAL - 1 change not made, 1 node compliant"),
        ([PASSING, Result("cn1", "a", Status.UNKNOWN)], {}, 3, "UNKNOWN - 1 node not checked"),
        ([Result("cn1", "a", Status.SKIP)], {}, 3, "UNKNOWN - 1 node not checked"),
        ([PASSING], {"refusals": ["no"]}, 3, "UNKNOWN - Apply was refused, 1 node compliant"),
        ([], {}, 3, "UNKNOWN - No node was checked"),
    ],
)
def test_every_form_agrees_with_the_exit_status(results, more, status, verdict):
    run = Run("run", "apply", 0, results=results, **more)
    assert as_nagios.exit_status(run) == status
    assert render("nagios", run).startswith(f"NODEPROOF {verdict} | compliant=")
    junit = ElementTree.fromstring(render("junit", run))
    assert (junit.get("failures") == junit.get("errors") == "0") == (run.exit_status == 0)
    assert render("markdown", run).startswith(f"# {verdict.partition(' - ')[2]}\n")


def test_mail_and_nagios_stay_short_and_say_what_is_left_out():
    results = [Result(f"cn{n}", f"files./etc/{n % 200}", Status.FAIL, "", str(n) * 400) for n in range(2000)]
    nagios, markdown = (render(form, Run("run", "check", 0, results=results)) for form in ("nagios", "markdown"))
    assert len(nagios) < 4096
    assert nagios.endswith(f"and {200 - nagios.count('Failing: ')} more\n")
    assert len(markdown) < 120_000
    assert "and 170 more" in markdown


@pytest.mark.parametrize("form", FORMATS)
def test_no_form_lets_a_terminal_escape_through(hostile, form):
    text = render(form, *hostile[:2]).replace("\r\n", "\n")
    assert "hacked" in text
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e\ud800-\udfff]", text)


def test_hostile_text_is_no_markup_in_markdown(hostile):
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(render("markdown", *hostile[:2]))
    inlines = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inlines} == {"text", "code_inline"}
    assert {token.type for token in inlines if re.search("hacked|title|bold", token.content)} == {"code_inline"}
    assert not any(block.type in ("html_block", "fence") for block in blocks)


@pytest.mark.parametrize("delimiter", ",;")
def test_hostile_text_is_no_formula(hostile, delimiter):
    texts = ["+1+1", "-1+1", "@A1", " =1", "\t=1", "\n=1", '";"=1', "\uff1d1"]
    more = Run("run", "check", 0, results=[Result("cn1", "a", Status.FAIL, text) for text in texts])
    table = render("csv", *hostile[:2]) + render("csv", more)
    cells = [cell for row in csv.reader(io.StringIO(table), delimiter=delimiter) for cell in row]
    assert not [cell for cell in cells if cell.strip().startswith(tuple("=+-@\uff1d"))]


def test_a_negative_number_stays_a_number():
    assert ",fail,2,-1," in render("csv", Run("run", "check", 0, results=[Result("cn1", "a", Status.FAIL, "2", "-1")]))


def test_hostile_text_is_kept_whole_in_junit_and_metrics(hostile):
    run, comparison, text = hostile
    assert ElementTree.fromstring(render("junit", run, comparison)).find("*/*/failure").get("message") == printable(
        text
    )
    assert metrics(render("prometheus", run, comparison))["finding", printable(text) + "fail", "cn1", "fail"] == 1


def test_hostile_text_adds_no_performance_data(hostile):
    first, others = render("nagios", *hostile[:2]).split("\n", 1)
    assert first.count("|") == 1
    assert not set(others) & set("|<>`$\\")


@pytest.fixture
def local(tmp_path):
    (tmp_path / "target").write_text("old\n")
    return Admin(tmp_path / "site").declare(f'files: {{{tmp_path}/target: {{content: "new\\n"}}}}')


@pytest.mark.parametrize("mistake", [["--forks", "0"], ["--no-such-option"], ["--timeout"], ["a", "b"]])
def test_bad_usage_is_unknown_to_nagios_and_not_critical(local, mistake):
    outcome = local.text("check --format nagios", *mistake)
    assert outcome.status == 3
    assert outcome.stdout.startswith("NODEPROOF UNKNOWN")
    assert local.text("check", *mistake).status == 2


@pytest.mark.parametrize("form", FORMATS)
def test_each_command_takes_each_form(local, form):
    failing = 2 if form == "nagios" else 1
    for command, status in {"lint": 0, "check": failing, "plan": failing, "apply --yes": 0, "report": 0}.items():
        outcome = local.text(command, "--format", form)
        assert outcome.status == status, outcome.stderr
        assert bool(outcome.stdout), outcome.stderr


def test_check_and_report_compare_with_the_history(local, tmp_path):
    assert "no earlier run" in local.text("check --format markdown").stdout
    assert "## Still failing" in local.text("check --format markdown").stdout
    (tmp_path / "target").write_text("new\n")
    assert "story" not in local.check().json
    assert [each["host"] for each in local.run("report").json["story"]["fixed"]] == ["here"]


def test_bad_input_is_unknown_to_nagios(local):
    outcome = local.text("report --format nagios")
    assert outcome.status == 3
    assert outcome.stdout.startswith("NODEPROOF UNKNOWN - there are no runs yet")


def test_a_listing_refuses_the_forms_of_a_run(local):
    outcome = local.text("history --format html")
    assert outcome.status == 2
    assert "known: json, text" in outcome.stderr


def test_the_command_line_loads_no_renderer():
    code = "import sys, nodeproof.cli; print(*{'jinja2', 'prometheus_client', 'sqlite3'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], env=ENVIRONMENT, text=True) == "\n"
