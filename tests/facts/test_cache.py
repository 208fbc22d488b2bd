import contextlib

import pytest

from nodeproof import probe
from nodeproof.facts import Facts, NoEvidence
from nodeproof.facts.cache import by_answers


def node(uid=0, **files):
    return Facts({"uid": uid, "hostname": "cn1"}, {probe.value(name): {"text": text} for name, text in files.items()})


@pytest.fixture
def calls():
    return []


@pytest.fixture
def follow(calls):
    @by_answers
    def inner(facts, name):
        with contextlib.suppress(NoEvidence):
            return facts.value(name)
        return "not collected"

    @by_answers
    def outer(facts, name):
        calls.append(name)
        return inner(facts, facts.value(name)), facts.is_root

    return outer


def test_an_outcome_is_reused_whatever_else_differs(follow, calls):
    assert follow(node(link="a", a="1", b="1"), "link") is follow(node(link="a", a="1", b="2"), "link")
    assert len(calls) == 1


def test_whatever_was_read_or_missed_tells_nodes_apart(follow):
    for _ in range(2):
        assert follow(node(link="a"), "link") == ("not collected", True)
        assert follow(node(link="a", a="1", other="a"), "link") == ("1", True)
        assert follow(node(link="b", a="1", b="3", other="a"), "link") == ("3", True)
        assert follow(node(link="b", a="1", b="3", other="a"), "other") == ("1", True)
        assert follow(node(link="b", a="2", b="3", other="a"), "other") == ("2", True)
        assert follow(node(1000, link="a", a="1"), "link") == ("1", False)
        with pytest.raises(NoEvidence, match="link was not collected"):
            follow(node(), "link")


@pytest.mark.parametrize("work", [lambda facts: facts.identity["hostname"], lambda facts: list(facts.answers)])
def test_what_cannot_be_compared_cannot_be_read(work):
    with pytest.raises((KeyError, TypeError)):
        by_answers(work)(node(a="1"))
