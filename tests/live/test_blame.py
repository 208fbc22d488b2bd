import itertools
import runpy

import pytest

from nodeproof.live.blame import Trial, round_robin, search
from nodeproof.live.outcome import of_blame
from support.needs import CHECKOUT


def names(count):
    return [f"n{number:03}" for number in range(count)]


def player(outcome):
    def play(pairs):
        assert len({node for pair in pairs for node in pair}) == 2 * len(pairs), "a node is in two pairs at once"
        return [Trial(pair, **outcome(set(pair))) for pair in pairs]

    return play


def verdict(blame):
    return sorted(blame.nodes), sorted(blame.links), sorted(blame.undecided), blame.everything_fails


def results(blame, count):
    return of_blame(blame, names(count), "live.rdma", "", lambda node: "").results


def statuses(blame, count):
    return [result.status for result in results(blame, count)]


@pytest.mark.parametrize("count", range(2, 12))
def test_round_robin_covers_every_link_once(count):
    rounds = list(round_robin(names(count)))
    assert len(rounds) == count - 1 + count % 2
    assert sorted(tuple(sorted(pair)) for pairs in rounds for pair in pairs) == list(
        itertools.combinations(names(count), 2)
    )


@pytest.mark.parametrize("count", [*range(3, 10), 64, 201])
def test_one_bad_node_takes_three_rounds_wherever_it_is(count):
    for bad in names(count)[:: 1 + count // 20]:
        blame = search(names(count), player(lambda pair, bad=bad: {"error": "refused" * (bad in pair)}))
        assert (verdict(blame), blame.rounds) == (([bad], [], [], False), 3)


@pytest.mark.parametrize("count", [4, 5, 16])
def test_a_slow_node_is_confirmed_then_named(count):
    for slow in names(count):
        blame = search(names(count), player(lambda pair, slow=slow: {"bandwidth": 3 if slow in pair else 10}))
        assert (verdict(blame), blame.rounds, blame.nodes[slow].bandwidth) == (([slow], [], [], False), 3, 3)


def test_a_healthy_cluster_takes_one_round():
    blame = search(names(16), player(lambda pair: {"bandwidth": 10}))
    assert (verdict(blame), blame.rounds) == (([], [], [], False), 1)


@pytest.mark.parametrize("link", list(itertools.combinations(names(5), 2)))
def test_a_bad_link_is_not_a_bad_node(link):
    blame = search(names(5), player(lambda pair: {"error": "dropped" * (pair == set(link))}), all_pairs=True)
    assert verdict(blame) == ([], [link], [], False)
    assert statuses(blame, 5) == ["fail" if node in link else "pass" for node in names(5)]


def test_a_node_and_a_link_are_both_named():
    play = player(lambda pair: {"error": "x" * ("n003" in pair or pair == {"n001", "n006"})})
    assert verdict(search(names(8), play, all_pairs=True)) == (["n003"], [("n001", "n006")], [], False)


def test_a_node_that_works_with_one_partner_is_bad_and_no_witness_against_another():
    links = [("n002", "n003"), ("n002", "n004")]

    def outcome(pair):
        return {"error": "x" * (("n000" in pair and "n001" not in pair) or tuple(sorted(pair)) in links)}

    assert verdict(search(names(6), player(outcome), all_pairs=True)) == (["n000"], links, [], False)


def test_one_witness_convicts_nobody():
    def outcome(pair):
        return {"error": "x" * ("n001" in pair), "gone": ("n002",) * (pair == {"n001", "n002"})}

    blame = search(names(3), player(outcome))
    assert (verdict(blame), statuses(blame, 3)) == ((["n002"], [], ["n001"], False), ["pass", "fail", "fail"])


def test_the_partner_of_a_lost_node_is_untested_and_has_not_failed():
    blame = search(names(2), player(lambda pair: {"error": "lost", "gone": ("n001",)}))
    assert statuses(blame, 2) == ["unknown", "fail"]


def test_one_flaky_run_blames_nobody():
    errors = iter(["flake"])
    assert verdict(search(names(8), player(lambda pair: {"error": next(errors, "")}))) == ([], [], [], False)


@pytest.mark.parametrize("count", [2, 8])
def test_a_pair_that_failed_once_is_no_clean_pass(count):
    errors = iter(["invalid data"])
    blame = search(names(count), player(lambda pair: {"error": next(errors, "")}))
    assert statuses(blame, count) == ["warn"] * 2 + ["pass"] * (count - 2)
    assert results(blame, count)[0].message == "it passed, but failed before: invalid data"


def test_when_everything_fails_nobody_is_blamed():
    blame = search(names(8), player(lambda pair: {"error": "x"}))
    assert (verdict(blame), blame.rounds) == (([], [], names(8), True), 3)


def test_two_nodes_alone_are_undecided():
    assert verdict(search(names(2), player(lambda pair: {"error": "x"}))) == ([], [], names(2), False)


def test_a_partner_that_dies_does_not_convict_the_suspect():
    rounds = itertools.count()

    def play(pairs):
        later = next(rounds)
        dead = ("n002",) if later else ()
        return [Trial(p, "x" * ("n000" in p or bool(later and "n002" in p)), gone=dead * ("n002" in p)) for p in pairs]

    assert verdict(search(names(8), play)) == (["n000", "n002"], [], [], False)


def test_the_simulation_meets_its_targets():
    simulation = runpy.run_path(str(CHECKOUT / "benchmarks/blame.py"))
    tally = simulation["measure"](simulation["ours"], [simulation["Cluster"](seed, 1024) for seed in range(30)])
    assert tally["found"] >= 0.99 * tally["bad"] > 500
    assert tally["wronged"] < 0.001 * tally["good"]
