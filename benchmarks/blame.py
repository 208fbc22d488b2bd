"""How often blame is right, in simulation, beside the plain two-round method on the same draws."""

import argparse
import random
import statistics
from collections import Counter

from nodeproof.live.blame import Trial, round_robin, search

NOISE, FLAKY, MOST_BAD, SLOW_BELOW = 0.05, 0.01, 0.05, 0.8


class Cluster:
    """Half the bad nodes fail outright, and half run at 20 to 70% of the usual bandwidth."""

    def __init__(self, seed, size):
        self.seed = seed
        draw = random.Random(seed)
        self.nodes = [f"cn{number:04}" for number in range(size)]
        bad = draw.sample(self.nodes, draw.randint(0, int(size * MOST_BAD)))
        self.speeds = {node: draw.choice([0, draw.uniform(0.2, 0.7)]) for node in bad}

    def player(self):
        """A pair's nth run has the same luck whichever method asks for it."""
        runs = Counter()

        def trial(pair):
            runs[name := tuple(sorted(pair))] += 1
            luck = random.Random(f"{self.seed} {name} {runs[name]}")
            speed = min(self.speeds.get(node, 1) for node in pair)
            if luck.random() < FLAKY or not speed:
                return Trial(pair, "failed")
            return Trial(pair, bandwidth=speed * luck.gauss(1, NOISE))

        return lambda pairs: [trial(pair) for pair in pairs]


def two_rounds(nodes, play):
    """Pair all; pair each member of a failed pair with a node that passed; blame it if that fails too."""
    first = play(next(round_robin(nodes)))
    floor = SLOW_BELOW * statistics.median(trial.bandwidth for trial in first if not trial.error)

    def fails(trial):
        return trial.error or trial.bandwidth < floor

    suspects = [node for trial in first if fails(trial) for node in trial.pair]
    good = [node for trial in first if not fails(trial) for node in trial.pair]
    return {trial.pair[0] for trial in play(list(zip(suspects, good, strict=False))) if fails(trial)}, 1 + bool(
        suspects
    )


def ours(nodes, play):
    blame = search(nodes, play, share=SLOW_BELOW)
    return set(blame.nodes) | {node for link in blame.links for node in link}, blame.rounds


def measure(method, clusters):
    tally = Counter()
    for cluster in clusters:
        blamed, rounds = method(cluster.nodes, cluster.player())
        bad = set(cluster.speeds)
        tally.update(bad=len(bad), found=len(bad & blamed), good=len(cluster.nodes) - len(bad), rounds=rounds)
        tally.update(wronged=len(blamed - bad), runs_that_wrong=bool(blamed - bad))
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clusters", type=int, default=500)
    parser.add_argument("--nodes", type=int, default=1024)
    options = parser.parse_args()
    clusters = [Cluster(seed, options.nodes) for seed in range(options.clusters)]
    print("| Method | Bad nodes found | Good nodes blamed | Runs that blame a good node | Mean rounds |")
    print("|---|---|---|---|---|")
    for name, method in (("nodeproof", ours), ("two rounds", two_rounds)):
        t = measure(method, clusters)
        print(
            f"| {name} | {t['found'] / t['bad']:.2%} ({t['found']:,} of {t['bad']:,}) "
            f"| {t['wronged'] / t['good']:.4%} ({t['wronged']:,} of {t['good']:,}) "
            f"| {t['runs_that_wrong']} of {len(clusters)} | {t['rounds'] / len(clusters):.1f} |"
        )


if __name__ == "__main__":
    main()
