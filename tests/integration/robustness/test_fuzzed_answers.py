"""Real answers, spoilt at random from fixed seeds. For a longer hunt, set NODEPROOF_FUZZ to a multiplier."""

import json
import os
import random
import traceback

import pytest

from nodeproof import reports
from nodeproof.check.collect import Survey
from nodeproof.check.node_state import FOR_PLANNING
from nodeproof.commands.cluster import Cluster
from nodeproof.commands.context import Options
from nodeproof.commands.example_site import copy_example
from nodeproof.facts import Facts
from nodeproof.facts.validation import vetted
from nodeproof.history.comparison import comparison_of
from nodeproof.lab.blueprint import FAULTS
from nodeproof.resources.kind import Node
from nodeproof.site.loader import load_site
from nodeproof.transport.answers import value_in
from support import misbehaving as bad
from support.admin import Admin
from support.false_agent import spoilt

TIMES = int(os.environ.get("NODEPROOF_FUZZ", "1"))


def as_received(function, arguments, value, otherwise):
    """What the controller lets in. It would drop the node for the rest, and then nothing could be learnt."""
    try:
        return value_in(json.dumps({"value": value}).encode(), function, arguments)
    except ValueError:
        return otherwise


def spoilt_facts(real, chance):
    identity = {name: value for name, value in real.identity.items() if not name.startswith("clock_")}
    facts = Facts(real.identity | as_received("server.hello", {}, spoilt(identity, chance), {}), dict(real.answers))
    for asked in chance.sample(list(real.answers), chance.choice([3, 10, 30])):
        answer = real.answers[asked]
        for _ in range(10):
            [answer] = as_received("probes.answer_all", {"probes": [asked]}, [spoilt(answer, chance)], [answer])
            if answer != real.answers[asked]:
                break
        facts.answers[asked] = vetted(asked, answer)
    return facts


@pytest.fixture(scope="module")
def cluster(start_module_lab, tmp_path_factory):
    """Of the example site, with something for --prune to take away, and with faults for a plan to fix."""
    lab, site = start_module_lab(2, slurm=True, faults=FAULTS), tmp_path_factory.mktemp("site")
    earlier = "sysctl: {net.ipv4.tcp_retries2: 9}\nfiles: {/etc/x: {content: x}}\nfirewall: {deny: {ports: 700}}"
    assert Admin(site, lab.inventory).declare(earlier, "cn01").apply("--timeout", 300).status == 0
    copy_example(example := tmp_path_factory.mktemp("example"))
    with Cluster(load_site(example, inventories=[lab.inventory]), Options(timeout=300, prune=True)) as cluster:
        yield cluster


def test_whatever_gets_in_can_be_judged_planned_stored_and_reported(cluster, monkeypatch):
    real = cluster.survey(also=FOR_PLANNING).facts
    said = dict(real)

    def replay(fleet, *_, **__):
        fleet.nodes |= {name: Node(name, fleet.roles[name], said[name], fleet) for name in fleet.selected}
        return Survey(fleet)

    monkeypatch.setattr("nodeproof.commands.context.collect", replay)
    healthy, outcomes, trouble = cluster.plan(), set(), {}
    assert {result.host for result in healthy.results} == set(real)
    for seed in range(50 * TIMES):
        chance, liar = random.Random(seed), ("head", "cn01")[seed % 2]
        said = real | {liar: spoilt_facts(real[liar], chance)}
        try:
            run = cluster.plan()
            reports.render(
                reports.FORMATS[seed % len(reports.FORMATS)], run, comparison_of(run, cluster.history)
            ).encode()
        except Exception:
            trouble[seed] = traceback.format_exc(-3)
            continue
        outcomes.add(frozenset((result.check, result.status) for result in run.results))
        if others := [each for each in run.results if each.host != liar and "cannot make sense" in each.message]:
            trouble[seed] = others[0]
    assert not trouble, "\n".join(f"seed {seed}: {what}" for seed, what in trouble.items())
    assert len(outcomes) > 25


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(3)


def admin_with_liars(lab, site, seed, functions, share):
    lies = {node: f"at_random({f'{seed} {node}'!r}, {functions!r}, {share})" for node in ("cn01", "cn02", "cn03")}
    hosts = {node: bad.liar(lab, node, "fuzz", lie) for node, lie in lies.items()}
    return bad.admin_of(site, lab.ssh_config, hosts | {"head": {}})


def require_a_report(run):
    assert run.status in (0, 1, 3), run.stderr
    json.loads(run.stdout, parse_constant=pytest.fail)


@pytest.mark.parametrize("seed", range(2 * TIMES))
def test_apply_and_rollback(lab, tmp_path, seed):
    role = f"files: {{/etc/fuzz: {{content: '{tmp_path}'}}}}"
    admin = admin_with_liars(lab, tmp_path, seed, ["executor.apply", "undo.plan", "undo.read_back"], 0.6)
    applied = admin.declare(role, serial="100%", max_fail_percentage=100).apply("--timeout", 300)
    require_a_report(applied)
    assert [change.state for change in applied.changes if change.host == "head"] == ["done"]
    undone = admin.run("rollback --yes", "--timeout", 300, "--force")
    if undone.status == 2:
        assert "the journal on cn0" in undone.stderr
    else:
        require_a_report(undone)


@pytest.mark.parametrize("seed", range(TIMES))
@pytest.mark.parametrize("test", ["ports", "rdma", "collective --backend tcp --size 4K --deadline 10"])
@pytest.mark.parametrize("function", ["workers.exchange", "probes.answer_all"])
def test_live_tests(lab, tmp_path, seed, test, function):
    admin = admin_with_liars(lab, tmp_path, seed, [function], 0.4).declare("firewall: {deny: {ports: 111}}")
    require_a_report(admin.run(f"live {test}", "--timeout", 15))
