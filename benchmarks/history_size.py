"""How large a year of nightly runs makes the history. It needs a lab, for one real node's facts and results."""

import argparse
import random
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from nodeproof.commands.cluster import Cluster
from nodeproof.commands.example_site import copy_example
from nodeproof.facts import Facts
from nodeproof.history.comparison import comparison_of
from nodeproof.history.store import History
from nodeproof.lab.blueprint import Blueprint
from nodeproof.lab.cluster import Lab
from nodeproof.results import Run
from nodeproof.site.loader import load_site

RESTLESS_BYTES = 1000
"""Of random hexadecimal, new on every node every night: counters, process ids and the like."""


def real_node(scratch):
    lab = Lab(scratch / "lab")
    copy_example(scratch / "site")
    lab.up(Blueprint(1))
    try:
        with Cluster(load_site(scratch / "site", inventories=[lab.inventory])) as cluster:
            run = cluster.check()
    finally:
        lab.down()
    return run.facts["cn01"], [result for result in run.results if result.host == "cn01"]


def night(number, hosts, facts, results, draw):
    """Every tenth answer is a node's own, and all those change once a month, as in an upgrade."""
    run = Run(f"night-{number}", "nightly", number * 86400.0)
    for host in hosts:
        own = {asked: answer | {"own": [host, number // 30]} for asked, answer in list(facts.answers.items())[::10]}
        own["restless",] = {"text": draw.randbytes(RESTLESS_BYTES // 2).hex()}
        run.facts[host] = Facts({**facts.identity, "time": draw.random()}, facts.answers | own)
        run.results += [replace(result, host=host) for result in results[2:]]
        run.results += [replace(result, host=host, actual=str(draw.random())) for result in results[:2]]
    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--nights", type=int, default=365)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        facts, results = real_node(Path(scratch))
        history, draw = History(Path(scratch, "state")), random.Random(1)
        hosts = [f"cn{number:04}" for number in range(options.nodes)]
        for number in range(options.nights):
            history.save(run := night(number, hosts, facts, results, draw))
        started = time.process_time()
        comparison_of(run, history)
        size = history.path.stat().st_size
        print(f"{len(facts.answers)} facts and {len(results)} results a node")
        print(f"{size / 1e6:.0f} MB, {size / options.nodes / options.nights:.0f} bytes a node and night")
        print(f"the last night's story: {time.process_time() - started:.1f} s of CPU")


if __name__ == "__main__":
    main()
