"""What keeps a run from being compliance is said in every form: its scope, and nodes out of service or untested."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from prometheus_client.parser import text_string_to_metric_families

from nodeproof.history.comparison import comparison_of
from nodeproof.history.store import History
from nodeproof.nightly import message
from nodeproof.reports import FORMATS, render
from nodeproof.results import OUT_OF_SERVICE, Result, Run, Scope, Status, unreachable
from support.admin import Admin

DRAINED = "out of service since 2026-12-27 06:10, drained by root: fan"
DAY = 86_400


def metrics(text):
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {(each.name.removeprefix("nodeproof_"), *each.labels.values()): each.value for each in samples}


def summaries(shown):
    """The part of each form that a hurried reader sees. `shown` gives a form's whole text."""
    return {
        "text": shown("text").splitlines()[-1],
        "html": shown("html").partition('<section id="verdict">')[2].partition("</section>")[0],
        "markdown": shown("markdown").partition("\n## ")[0],
        "nagios": shown("nagios").splitlines()[0],
        "junit": ElementTree.fromstring(shown("junit")).get("name"),
    }


def compliant_nodes(shown):
    """How many each form counts, of those that count."""
    rows, suites = csv.DictReader(io.StringIO(shown("csv"))), ElementTree.fromstring(shown("junit"))
    gauges = metrics(shown("prometheus"))
    return {
        json.loads(shown("json"))["summary"]["standings"]["compliant"],
        len({row["host"] for row in rows if row["standing"] == "compliant"}),
        len(suites.findall("*/properties/property[@value='compliant']")),
        gauges["nodes", "compliant"],
        sum(value for key, value in gauges.items() if key[0] == "node_compliant"),
        int(shown("nagios").partition("| compliant=")[2].partition(";")[0]),
        shown("html").count('<td class="standing">compliant</td>'),
    }


def saved(tmp_path, *runs):
    """The last of these runs, each a command, its results and perhaps a scope; and its story."""
    history = History(tmp_path)
    for number, (command, said, *scope) in enumerate(runs, 1):
        results = [Result(host, check, Status(status)) for host, check, status in map(str.split, said.split(", "))]
        history.save(Run(str(number), command, number * DAY, results=results, scope=scope[0] if scope else Scope()))
    return history.load(), comparison_of(history.load(), history)


@pytest.fixture
def site(tmp_path):
    """Two hosts that are this machine. The file `good` is right, and `bad` is wrong."""
    admin = Admin(tmp_path).declare(f"files: {{{tmp_path}/good: {{content: ok}}, {tmp_path}/bad: {{content: ok}}}}")
    admin.write("inventory/hosts", "here ansible_connection=local\nthere ansible_connection=local\n")
    admin.write("good", "ok")
    admin.write("bad", "no")
    return admin


def reporting(site):
    forms = {form: site.text("report", "--format", form).stdout for form in FORMATS}
    return forms.get


@pytest.mark.parametrize(
    ("command", "words"), [("check --only files.*good", "only files.*good"), ("plan --skip *bad", "skipping *bad")]
)
def test_part_of_a_role_is_not_compliance(site, command, words):
    assert site.check().status == 1
    assert site.run(command).status == 0
    shown = reporting(site)
    assert compliant_nodes(shown) == {0}
    for form, summary in summaries(shown).items():
        assert "partial run" in summary.lower() and words in summary, form
    assert "nodes compliant" not in "".join(map(shown, FORMATS))
    assert f",partly_checked,partial: {words}" in shown("csv")
    assert metrics(shown("prometheus"))["run_scope", f"partial: {words}"] == 1
    assert f"failed `files.{site.site}/bad` when last checked" in shown("markdown")
    report = json.loads(shown("json"))
    assert (report["scope"]["partial"], report["scope"]["text"], report["story"]["fixed"]) == (True, words, [])
    assert f"(partial: {words})" in site.text("history").stdout


def test_a_whole_run_has_no_caveat(site):
    site.write("bad", "ok")
    site.check()
    shown = reporting(site)
    assert summaries(shown)["markdown"].startswith("# All 2 nodes compliant\n")
    assert "partial" not in "".join(summaries(shown).values()).lower()
    assert (json.loads(shown("json"))["scope"]["partial"], metrics(shown("prometheus"))["partial_run",]) == (False, 0)


def test_some_of_the_nodes_are_not_all(site):
    site.write("bad", "ok")
    site.write("nodeproof.yml", "nightly: {reports: {markdown: night.md}}")
    assert site.run("nightly -l here").json["scope"]["left_out"] == "there"
    assert (site.site / "night.md").read_text().startswith("# 1 of 2 nodes compliant, 1 left out (partial run)\n")
    for form, summary in summaries(reporting(site)).items():
        assert "partial run" in summary.lower() and "1 of 2 nodes" in summary, form
    history = History(site.site / ".nodeproof")
    run, comparison = history.load(), comparison_of(history.load(), history)
    assert message.subject("s", comparison) == "nodeproof s: 1 of 2 nodes compliant, 1 left out (partial run)"
    assert message.body(run, comparison, {}, None).startswith("Partial run: 1 of 2 nodes.\n")


def test_a_saved_plan_passes_its_scope_to_the_apply(site):
    site.run("plan --only files.*good -l here", "-o", site.site / "plan.json")
    applied = site.apply("--plan", site.site / "plan.json").json
    assert applied["scope"]["text"] == "only files.*good, 1 of 2 nodes"
    assert applied["summary"]["standings"]["compliant"] == 0


def test_saved_facts_are_not_the_nodes_as_they_are(site):
    site.write("bad", "ok")
    run = site.check().json["run"]
    shown = {form: site.text("check --from last", "--format", form).stdout for form in FORMATS}.get
    assert compliant_nodes(shown) == {0}
    assert all(f"from the saved facts of run {run}" in summary for summary in summaries(shown).values())


def test_a_glob_stays_text(tmp_path):
    glob = "files.<img src=x>|`$(id)` **bold**\x1b[2J"
    run, comparison = saved(tmp_path, ("check", "cn1 a.b pass", Scope(only=(glob,))))
    assert not any("\x1b" in render(form, run, comparison) for form in FORMATS)
    assert "<img" not in render("html", run, comparison)
    assert render("nagios", run, comparison).count("|") == 1
    inlines = [
        token for block in MarkdownIt().parse(render("markdown", run, comparison)) for token in block.children or ()
    ]
    assert {token.type for token in inlines if "bold" in token.content} == {"code_inline"}


def test_partial_runs_make_no_dip_in_the_trend_and_no_relapse(tmp_path):
    whole = ("check", "cn1 a.b fail, cn1 c.d unknown, cn1 e.f pass, cn2 e.f pass")
    narrow = ("check", "cn1 e.f pass, cn2 e.f pass", Scope(only=("e",)))
    limited = ("check", "cn2 e.f pass", Scope(nodes=1, all_nodes=2, left_out="cn1"))
    _, comparison = saved(tmp_path, whole, narrow, limited, ("live ports", "cn1 live.ports pass"), whole)
    assert [(tally.run, tally.failing) for tally in comparison.trend] == [("1", 1), ("5", 1)]
    assert (comparison.offenders, comparison.has_news) == ([], False)


def test_runs_of_one_scope_have_a_trend_of_their_own(tmp_path):
    scope = Scope(only=("e",), nodes=1, all_nodes=2, left_out="cn2")
    runs = [("check", "cn1 e.f fail", scope), ("check", "cn1 a.b fail, cn2 a.b pass"), ("check", "cn1 e.f pass", scope)]
    _, comparison = saved(tmp_path, *runs)
    assert [(tally.run, tally.failing, tally.partly_checked) for tally in comparison.trend] == [
        ("1", 1, 0),
        ("3", 0, 1),
    ]
    assert ([result.check for result in comparison.fixed], comparison.last_seen_failing) == (["e.f"], {"cn1": ["a.b"]})


def test_a_check_that_has_left_the_role_is_not_brought_up_again(tmp_path):
    runs = [("check", "cn1 a.b fail"), ("check", "cn1 e.f pass"), ("check", "cn1 e.f pass", Scope(only=("e",)))]
    assert saved(tmp_path, *runs)[1].last_seen_failing == {}


@pytest.mark.parametrize("check", OUT_OF_SERVICE)
@pytest.mark.parametrize("status", [Status.FAIL, Status.WARN, Status.WAIVED])
def test_a_node_that_is_out_of_service_is_never_compliant(tmp_path, check, status):
    results = [Result(host, "gpu.count", Status.PASS) for host in ("cn1", "cn2")]
    results += [Result("cn1", check, Status.PASS), Result("cn2", check, status, message=DRAINED)]
    run = Run("run", "nightly", DAY, results=results)
    comparison = comparison_of(run, History(tmp_path))
    shown = {form: render(form, run, comparison) for form in FORMATS}.get
    assert compliant_nodes(shown) == {1}
    for form, summary in summaries(shown).items():
        assert "out of service" in summary.lower() and "cn2" in summary, form
    assert shown("markdown").startswith("# 1 of 2 nodes compliant, 1 out of service\n")
    assert json.loads(shown("json"))["summary"]["out_of_service"] == ["cn2"]
    gauges = metrics(shown("prometheus"))
    assert (gauges["nodes", "out_of_service"], gauges["node_out_of_service", "cn2"]) == (1, 1)
    assert gauges["node_failing", "cn2"] == (status is Status.FAIL)
    case = ElementTree.fromstring(shown("junit")).find(f"*[@name='cn2']/*[@name='{check}']")
    assert case[0].tag in ("failure", "skipped")
    subject = message.subject("s", comparison)
    assert subject.startswith("nodeproof s: 1 of 2 nodes compliant") and subject.endswith(", 1 out of service")
    assert f"Out of service:\n  cn2  {DRAINED}\n" in message.body(run, comparison, {}, None)


@pytest.mark.parametrize(
    "untested",
    [
        [Result("cn04", "live.job", Status.SKIP)],
        [Result("cn04", "live.job.part", Status.SKIP)],
        [Result("cn04", "live.job", Status.UNKNOWN), Result("cn04", "live.job.part", Status.PASS)],
        [unreachable("cn04", "no route", "")],
        [Result("cn04", "connection", Status.WAIVED)],
    ],
)
def test_a_node_that_a_live_test_missed_is_named_in_every_summary(untested):
    tested = [Result("cn01", "live.job", Status.PASS), Result("cn01", "live.job.part", Status.SKIP)]
    run = Run("run", "live job", DAY, results=[*tested, *untested])
    shown = {form: render(form, run) for form in FORMATS}.get
    assert shown("text").endswith("; partial run: live job alone; not tested: cn04  (run run)\n")
    for form, summary in summaries(shown).items():
        assert "not tested:" in summary.lower() and "cn04" in summary and "cn01" not in summary, form
    assert json.loads(shown("json"))["summary"]["not_tested"] == ["cn04"]
    assert [key for key in metrics(shown("prometheus")) if key[0] == "node_not_tested"] == [("node_not_tested", "cn04")]
    assert compliant_nodes(shown) == {0}


@pytest.mark.parametrize(
    ("tests", "last_pass", "failures"),
    [
        ("ports pass, job fail", None, {"live.job": 2}),
        ("job fail, ports pass", None, {"live.job": 1}),
        ("job fail, job skip, job unknown, ports pass", None, {"live.job": 1}),
        ("ports pass, job waived", None, {"live.job": 2}),
        ("collective.nccl fail, collective.tcp pass", None, {"live.collective.nccl": 1}),
        ("collective fail, collective.nccl pass", 2, {}),
        ("job fail, ports pass, job pass", 3, {}),
        ("job pass, job fail, job fail", None, {"live.job": 3}),
        ("job pass, ports skip", 1, {}),
    ],
)
def test_a_live_pass_hides_no_live_failure(tmp_path, tests, last_pass, failures):
    runs = [(f"live {test.split()[0].split('.')[0]}", f"cn1 live.{test}") for test in tests.split(", ")]
    run, comparison = saved(tmp_path, *runs, ("nightly", "cn1 a.b pass"))
    assert comparison.last_live_pass == ({"cn1": last_pass * DAY} if last_pass else {})
    gauges, page = metrics(render("prometheus", run, comparison)), render("html", run, comparison)
    assert gauges["last_live_pass_timestamp_seconds", "cn1"] == (last_pass or 0) * DAY
    assert [each["check"] for each in json.loads(render("json", run, comparison))["story"]["live_failures"]] == [
        *failures
    ]
    for check, day in failures.items():
        assert gauges["live_failure_timestamp_seconds", check, "cn1"] == day * DAY
        assert f"{check.removeprefix('live.')} failed 1970-01-0{day + 1}</td>" in page
        for text in (render("markdown", run, comparison), message.body(run, comparison, {}, None)):
            assert f"{check} on 1970-01-0{day + 1}" in text


def test_a_busy_monitor_pushes_no_live_failure_out_of_view(tmp_path, monkeypatch):
    monkeypatch.setattr("nodeproof.history.store._RUNS_REMEMBERED", 2)
    runs = [("nightly", "cn1 live.ports pass"), ("live job", "cn1 live.job fail"), *[("check", "cn1 a.b pass")] * 4]
    assert saved(tmp_path, *runs)[1].live_failures == {"cn1": {"live.job": 2 * DAY}}


@pytest.mark.slow
def test_a_drained_node_that_was_asked_for_is_in_the_last_line(start_lab, tmp_path):
    lab = start_lab(3, slurm=True)
    admin = Admin(tmp_path, lab.inventory).declare("slurm: {sharing: shared}")
    lab.run("head", "scontrol update nodename=cn03 state=drain reason=fan")
    outcome = admin.text("live collective -l cn03,cn01,cn02")
    assert outcome.status == 0, outcome.stdout
    assert "; partial run: live collective alone, 3 of 4 nodes; not tested: cn03  (" in outcome.stdout.splitlines()[-1]


def test_a_controller_that_is_left_out_is_not_made_compliant_by_the_clusters_checks(tmp_path):
    whole = ("check", "head sysctl.a fail, head slurm.conf pass, cn01 sysctl.a pass")
    narrowed = ("check", "head slurm.conf pass, cn01 sysctl.a pass", Scope(nodes=1, all_nodes=2, left_out="head"))
    run, comparison = saved(tmp_path, whole, narrowed, narrowed)
    assert compliant_nodes(lambda form: render(form, run, comparison)) == {1}
    assert "1 of 2 nodes compliant, 1 left out" in render("nagios", run, comparison)
    assert comparison.last_seen_failing == {"head": ["sysctl.a"]}


def test_nagios_tells_of_a_live_failure_that_a_check_does_not_clear(tmp_path):
    run, comparison = saved(tmp_path, ("live job", "cn01 live.job fail"), ("check", "cn01 sysctl.a pass"))
    assert "failed its last live test: cn01" in render("nagios", run, comparison).splitlines()[0]
