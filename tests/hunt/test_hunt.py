"""Whenever a real job fails, `check` or the example site's live tests must not pass; after a harmless change, all must.

Each case has a new lab, and taking that down undoes the case. The run ends with a tally.
"""

import random
import re

import pytest

from hunt import judge
from hunt.cases import COMPUTE, SiteBlueprint, load, plant
from nodeproof.commands.example_site import copy_example
from nodeproof.lab.cluster import Lab
from support import needs
from support.admin import Admin

SEEDS = (1, 2)
# Faults and harmless changes get the same deadlines, so the harmless ones show that a deadline alone finds nothing.
COMMANDS = {
    "check": [],
    "live job": ["--deadline", "60", "--queue-deadline", "20"],
    "live collective": ["--size", "1M", "--iterations", "1", "--deadline", "20", "--queue-deadline", "20"],
}


def drawn(file_name):
    """Each case and its victim, for each seed in that seed's order."""
    for seed in SEEDS:
        cases = load(file_name)
        random.Random(seed).shuffle(cases)
        for case in cases:
            victim = random.Random(f"{seed} {case.name}").choice(COMPUTE)
            mark = pytest.mark.long if case.long or seed != SEEDS[0] else pytest.mark.slow
            yield pytest.param(case, victim, marks=mark, id=f"{case.name}-{victim}-seed{seed}")


@pytest.fixture
def lab(lab_image, tmp_path, case, victim):
    lab = Lab(tmp_path / "lab")
    try:
        start(lab, case, victim)
        yield lab
    finally:
        lab.down()


@pytest.fixture
def admin(lab, tmp_path):
    copy_example(tmp_path / "site")
    return Admin(tmp_path / "site", lab.inventory)


def start(lab, case, victim):
    lab.down()
    lab.up(SiteBlueprint(len(COMPUTE), release=needs.RELEASE, conf=case.conf))
    plant(lab, case, victim)


def first_objection(admin):
    """The first command that does not exit 0, and its outcome. `check` comes before any job can drain a node."""
    for command, options in COMMANDS.items():
        outcome = admin.run(command, *options)
        if outcome.status:
            return command, outcome
    return None, None


def told(outcome):
    lines = [f"{each.host} {each.check} {each.status}: {each.actual}; {each.message}" for each in outcome.wrong]
    return "\n".join(lines)


def is_at_rest(lab):
    states = lab.run("head", "squeue -h; sinfo -h -N -o %T", check=False).stdout
    return set(states.split()) == {"idle"}


@pytest.mark.parametrize(("case", "victim"), list(drawn("faults.yml")))
def test_a_fault_does_not_pass(lab, admin, case, victim, request):
    command, outcome = first_objection(admin)
    if command:
        print(f"{command} exits {outcome.status}:\n{told(outcome)}")
    if command != "check" and not is_at_rest(lab):
        start(lab, case, victim)  # or the jobs might fail only for a drain that a live test caused

    failure = judge.failure(lab, victim)
    print(f"alice sees: {failure}")
    assert failure, "this is no fault: every job ran"
    assert re.search(case.symptom, failure), "a job failed, but not as this fault makes it"

    as_fail = bool(command) and any(result.status == "fail" for result in outcome.results)
    request.node.user_properties.append(("hunt", {"fault": case.name, "found_by": command, "as_fail": as_fail}))
    assert command, f"false pass: {case.what}"


@pytest.mark.parametrize(("case", "victim"), list(drawn("harmless.yml")))
def test_a_harmless_change_passes(lab, admin, case, victim):
    assert judge.failure(lab, victim) is None

    for command, options in COMMANDS.items():
        outcome = admin.run(command, *options)
        assert outcome.status == 0, f"needless alarm from {command}: {case.what}\n{told(outcome)}"
        assert {result.host for result in outcome.results if result.status == "pass"} >= set(COMPUTE), outcome.stdout
