import contextlib
import os
import signal
import sqlite3
import subprocess
import sys
import time

import pytest

from nodeproof import probe
from nodeproof.facts import Facts
from nodeproof.history import schema
from nodeproof.history.comparison import comparison_of
from nodeproof.history.store import History
from nodeproof.history.timeline import streaks
from nodeproof.results import Result, Run, Status
from support.needs import CHECKOUT


def nights(tmp_path, states):
    """The story of the last of these nights of one node."""
    history = History(tmp_path)
    for number, state in enumerate(states.split()):
        check, status = {"down": ("connection", "unknown"), "off": ("connection", "skip")}.get(state, ("a.b", state))
        history.save(run := Run(str(number), "nightly", number, results=[Result("cn07", check, Status(status))]))
    return comparison_of(run, history)


@pytest.mark.parametrize(
    ("states", "new", "still", "fixed", "news"),
    [
        ("pass fail", ["1"], [], 0, True),
        ("pass fail down unknown fail", [], ["1"], 0, True),
        ("fail pass fail fail", [], ["2"], 0, False),
        ("fail down", [], [], 0, True),
        ("fail down down", [], [], 0, False),
        ("fail down pass", [], [], 1, True),
        ("fail waived", [], [], 0, False),
        ("fail waived fail", ["0"], [], 0, True),
        ("pass off", [], [], 0, False),
        ("pass off pass", [], [], 0, False),
    ],
)
def test_what_is_news(tmp_path, states, new, still, fixed, news):
    comparison = nights(tmp_path, states)
    found = (
        [each.run for each in comparison.newly_failing],
        [each.run for each in comparison.still_failing],
        len(comparison.fixed),
    )
    assert (*found, comparison.has_news) == (new, still, fixed, news)


def test_trend_and_repeat_offenders(tmp_path):
    comparison = nights(tmp_path, "fail pass fail down")
    assert [tally[2:5] for tally in comparison.trend] == [(0, 1, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]
    assert (comparison.offenders, comparison.last_seen_failing) == ([("cn07", 2)], {"cn07": ["a.b"]})


def test_a_narrower_run_hides_no_failure_from_the_history(tmp_path):
    nights(tmp_path, "pass fail")
    history = History(tmp_path)
    history.save(Run("day", "check", 9, results=[Result("cn07", "other", Status.PASS)]))
    (streak,) = streaks(history, ["cn07"], ())
    assert (streak.check, streak.status, streak.since_run, streak.in_newest_run) == ("a.b", "fail", "1", False)


@pytest.mark.parametrize(("states", "status"), [("pass unknown", "unknown"), ("pass fail unknown", "fail")])
def test_the_history_gives_no_old_pass_for_what_is_unknown_now(tmp_path, states, status):
    nights(tmp_path, states)
    (streak,) = streaks(History(tmp_path), ["cn07"], ["a.*"])
    assert (streak.status, streak.since_run) == (status, "1")


def test_many_runs_by_day_take_no_news_away(tmp_path, monkeypatch):
    monkeypatch.setattr("nodeproof.history.store._RUNS_REMEMBERED", 2)
    nights(tmp_path, "fail")
    history, passing = History(tmp_path), [Result("cn07", "a.b", Status.PASS)]
    for number in range(1, 4):
        history.save(Run(str(number), "check", number, results=passing))
    assert comparison_of(Run("night", "nightly", 9, results=passing), history).fixed == passing


@pytest.mark.parametrize(("other", "passed"), [("pass", True), ("skip", False), ("unknown", False), ("fail", False)])
def test_a_live_pass_is_of_all_the_tests(tmp_path, other, passed):
    results = [Result("cn07", "live.ports", Status.PASS), Result("cn07", "live.collective", Status(other))]
    assert bool(comparison_of(Run("0", "apply", 1, results=results), History(tmp_path)).last_live_pass) == passed


def test_the_site_is_not_counted_as_a_node(tmp_path):
    history = History(tmp_path)
    history.save(Run("0", "check", 1, results=[Result(host, "a.b", Status.WARN) for host in ("cn07", "(site)")]))
    assert history.summaries(1)[0].nodes == 1


def test_saved_facts_are_judged_against_todays_roles(local):
    run = local.check().json["run"]
    (local.site / "flag").unlink()
    local.write("inventory/hosts", "here ansible_connection=local ansible_python_interpreter=/no/python\n")
    assert local.check("--from", run).status == 0
    local.declare(f"files: {{{local.site}/flag: {{content: other}}, /etc/new: {{}}}}")
    replayed = local.check("--from", "last")
    assert [each.status for each in replayed.results] == ["fail", "unknown"]
    assert len(local.run("history").json["runs"]) == 1


def test_old_runs_go_with_all_that_only_they_held(local):
    history, asked = History(local.site / ".nodeproof"), probe.value("/x")
    for name, age in (("ancient", 10), ("recent", 1)):
        facts = {"here": Facts({}, {asked: {"text": f"{name} words"}, probe.value("/y"): {"text": "shared"}})}
        history.save(Run(name, "check", time.time() - age * 86400, facts=facts))
    local.write("nodeproof.yml", "keep_days: 5")
    local.check()
    assert "ancient" not in local.everything_stored()
    assert history.load("recent", True).facts["here"].value("/y") == "shared"


def test_a_migration_keeps_every_run_or_changes_nothing(tmp_path, monkeypatch):
    history = History(tmp_path)
    history.save(run := Run("old", "check", 1, results=[Result("a", "b.c", Status.FAIL)]))
    released = schema.MIGRATIONS
    monkeypatch.setattr(schema, "VERSION", len(released) + 1)
    monkeypatch.setattr(schema, "MIGRATIONS", (*released, "DELETE FROM runs;\nnot sql"))
    with pytest.raises(Exception, match="cannot be used"):
        history.load()
    monkeypatch.setattr(schema, "MIGRATIONS", (*released, "CREATE TABLE later (x)"))
    assert history.load().results == run.results
    with contextlib.closing(sqlite3.connect(history.path)) as database:
        assert schema.version_of(database) == len(released) + 1


def test_a_crash_while_saving_leaves_the_store_whole(tmp_path):
    History(tmp_path).save(Run("safe", "check", 1, results=[Result("a", "b.c", Status.PASS)]))
    crash = """
import os, pathlib, sys
from nodeproof.facts import Facts
from nodeproof.history.store import History
from nodeproof.results import Run
class Fatal(Facts):
    def public(self): os.kill(os.getpid(), 9)
facts = {str(n): Facts({}, {("x",): {"text": os.urandom(50000).hex()}}) for n in range(100)}
History(pathlib.Path(sys.argv[1])).save(Run("lost", "check", 2, facts=facts | {"last": Fatal({})}))
"""
    env = os.environ | {"PYTHONPATH": str(CHECKOUT / "src")}
    assert subprocess.run([sys.executable, "-c", crash, tmp_path], env=env).returncode == -signal.SIGKILL
    assert (tmp_path / "history.sqlite-journal").exists()
    assert [run.id for run in History(tmp_path).summaries(9)] == ["safe"]
