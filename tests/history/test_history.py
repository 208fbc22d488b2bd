import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodeproof import probe
from nodeproof.errors import InputError
from nodeproof.facts import Facts
from nodeproof.history.store import History
from nodeproof.results import Change, Result, Run, Status

ASKED = probe.value("/proc/counter")


def a_run(name, text="caf\u00e9 \udcff"):
    hosts = ("cn02", "cn01")
    return Run(
        name,
        "apply",
        12.5,
        "root@head",
        [Result(host, "files./x", Status.FAIL, "a", text, "why", "fix", True) for host in hosts],
        [Change("cn01", "files./x", f"+{text}", effect="None.", state="done")],
        details={"blamed": {"nodes": [], "links": []}},
        facts={host: Facts({"uid": 0, "time": name}, {ASKED: {"text": text}}) for host in hosts},
        facts_before={"cn01": Facts({"uid": 0}, {probe.run("id", env={"A": "b"}): {"error": "absent"}})},
    )


def query(history, statement):
    with contextlib.closing(sqlite3.connect(history.path)) as database:
        return database.execute(statement).fetchone()


def test_a_run_comes_back_whole_from_a_private_file(tmp_path):
    history, run = History(tmp_path / "state"), a_run("one")
    history.save(run)
    loaded = history.load("one", with_facts=True)
    assert (loaded.results, loaded.changes, loaded.details, loaded.who) == (
        run.results,
        run.changes,
        run.details,
        run.who,
    )
    assert loaded.facts["cn02"].answers == run.facts["cn02"].answers
    assert loaded.facts_before["cn01"].answers == run.facts_before["cn01"].answers
    assert (history.path.stat().st_mode & 0o777, history.path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_what_did_not_change_is_stored_once(tmp_path):
    history = History(tmp_path)
    history.save(a_run("one"))
    before = query(history, "SELECT count(*) FROM blobs")
    history.save(a_run("two"))
    assert query(history, "SELECT count(*) FROM blobs") == before


def test_earlier_skips_runs_that_did_not_ask(tmp_path):
    history = History(tmp_path)
    for run in (a_run("one", "1"), a_run("two", "2"), Run("three", "check", 0, facts={"cn01": Facts({})})):
        history.save(run)
    earlier = history.earlier("cn01", ASKED)
    assert (earlier.value("/proc/counter"), earlier.identity["time"]) == ("2", "two")
    assert history.earlier("cn03", ASKED) is history.earlier("cn01", probe.value("/other")) is None


def test_looking_back_keeps_no_writer_out_and_sees_what_is_saved_meanwhile(tmp_path):
    history = History(tmp_path)
    for name in ("1", "2", "3", "replaced"):
        if name == "replaced":
            history.path.unlink()
        History(tmp_path).save(a_run(name, name))
        assert history.earlier("cn01", ASKED).value("/proc/counter") == name
        with contextlib.closing(sqlite3.connect(history.path, timeout=0)) as database:
            database.execute("BEGIN EXCLUSIVE")


def test_runs_saved_at_once_are_all_kept(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: History(tmp_path / "new").save(a_run(name, name)), "abcdefgh"))
    assert [History(tmp_path / "new").load(name).results[0].actual for name in "abcdefgh"] == list("abcdefgh")


@pytest.mark.parametrize(("damage", "cause"), [("newer", "from a newer nodeproof"), ("garbage", "not a database")])
def test_a_store_that_cannot_be_read_is_refused_and_left_alone(tmp_path, damage, cause):
    history = History(tmp_path)
    history.save(a_run("one"))
    query(history, "PRAGMA user_version = 99") if damage == "newer" else history.path.write_text("garbage" * 99)
    before = history.path.read_bytes()
    with pytest.raises(InputError, match=cause):
        history.save(a_run("two"))
    assert history.path.read_bytes() == before
