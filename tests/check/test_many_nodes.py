"""What is shared between nodes, or done in workers, to judge thousands of them must change no result."""

import importlib.util
import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from nodeproof import probe, reports
from nodeproof.check import node_state
from nodeproof.check.collect import Survey
from nodeproof.check.fleet import fleet_of
from nodeproof.check.judge import judge, results_of
from nodeproof.commands import checking
from nodeproof.commands.cluster import Cluster
from nodeproof.facts import Facts
from nodeproof.history.store import History, history_of
from nodeproof.resources.kind import Node
from nodeproof.results import Run
from nodeproof.runtime import parallel
from nodeproof.site.loader import load_site
from nodeproof.transport.endpoint import TransportError

_spec = importlib.util.spec_from_file_location("multiplied", Path(__file__).parents[2] / "benchmarks/multiplied.py")
multiplied = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(multiplied)


@pytest.fixture(scope="module")
def saved(lab_image, tmp_path_factory):
    """A site with two saved runs of 60 nodes, and the faults in the second."""
    scratch = tmp_path_factory.mktemp("many")
    cluster = multiplied.Multiplied(multiplied.lab_run(scratch), scratch / "site", 60)
    for run in cluster.runs():
        history_of(scratch / "site", None).save(run)
    return load_site(scratch / "site"), cluster.faults


@pytest.fixture
def three_workers(monkeypatch):
    monkeypatch.setattr(parallel, "workers_for", lambda items, least_each: 3)


def test_each_fault_is_found_on_its_own_node_alone(saved, three_workers, tmp_path):
    site, faults = saved
    with Cluster(site) as cluster:
        run = checking.replay(cluster, "tonight")
    wrong = {result.host: result for result in run.results if result.status not in ("pass", "skip")}
    assert {host: result.check for host, result in wrong.items()} == {
        host: multiplied.FAULTS[fault] for host, fault in faults.items()
    }
    looped = next(result for result in wrong.values() if result.check == "network.hostname")
    assert "(/etc/hosts:1)" in looped.message
    assert looped.fix.endswith(f"from loopback to 10.10.1.{int(looped.host[2:])}")

    History(tmp_path).save(run)
    again = History(tmp_path).load(with_facts=True)
    assert sorted(again.results, key=repr) == sorted(run.results, key=repr)
    assert {host: vars(facts) for host, facts in again.facts.items()} == {h: vars(f) for h, f in run.facts.items()}


def test_workers_give_the_results_of_one_process_in_its_order(saved, three_workers, tmp_path):
    site, history = saved[0], history_of(saved[0].directory, None)

    def earlier(host, asked):
        (tmp_path / str(os.getpid())).touch()
        return history.earlier(host, asked, "tonight")

    def survey():
        facts, fleet = history.load("tonight", with_facts=True).facts, replace(fleet_of(site), earlier=earlier)
        # Another node speaks for the cluster, and reports on one that is in doubt and judged by another worker.
        dead = {host: TransportError("no route") for host in ("head", "cn30")}
        facts["cn55"].answers[node_state.TIMER_BEFORE] = {"text": "some-run"}
        del facts["cn40"].answers[probe.read("/etc/sysctl.conf")]
        facts["cn41"] = Facts(facts["cn41"].identity | {"uid": 1000}, facts["cn41"].answers)
        fleet.nodes = {host: Node(host, fleet.roles[host], facts[host], fleet) for host in facts if host not in dead}
        return Survey(fleet, dead)

    results = results_of(survey())
    assert len(list(tmp_path.iterdir())) == 4
    assert results == [each.result for each in judge(survey())]
    unknown = {(result.host, result.check) for result in results if result.status == "unknown"}
    assert {
        ("cn55", "slurm.slurmd"),
        ("cn41", multiplied.FAULTS["firewall"]),
        ("cn40", multiplied.FAULTS["port range"]),
    } <= unknown
    # With the controller gone, its word on every node is missing too.
    unknown = {(host, check) for host, check in unknown if not check.startswith("slurm.")}
    assert {host for host, _ in unknown} - {"cn01"} == {"head", "cn30", "cn40", "cn41", "cn55"}


@pytest.mark.parametrize("count", [0, 1, 100])
def test_the_json_report_is_what_the_standard_encoder_would_write(saved, count):
    results = history_of(saved[0].directory, None).load().results[:count]
    results = [replace(result, actual=f'\n "results": []\udcff{result.actual}') for result in results]
    text = reports.render("json", Run("id", "check", 0, '\n "results": []', results, details={"x": {"results": []}}))
    assert json.loads(text)["results"] == [result.as_json() for result in results]
    assert text == json.dumps(json.loads(text), indent=1) + "\n"
