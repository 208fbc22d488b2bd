"""The evaluator's verdicts against real connections through random rulesets."""

import contextlib
import ipaddress
import itertools
import random
from collections import Counter
from dataclasses import replace

import pytest

from nodeproof.formats.firewall.packet import Packet
from nodeproof.formats.firewall.region import Region
from nodeproof.formats.firewall.ruleset import by_client_port
from support.firewalls import HEAD, Firewall
from support.rulesets import CLEAR, MAKERS, network
from support.traffic import GROUPS, PORTS, Traffic, Try, source

_ROUNDS = itertools.count()


@pytest.fixture(scope="module")
def bench(start_module_lab):
    lab = start_module_lab()
    firewall = Firewall(lab)
    for version in HEAD:
        family = f"family inet{'6' * (version == 6)}"
        firewall.run(f"ipset create some{version} hash:net {family}; ipset create seen{version} hash:ip {family}")
        firewall.run("\n".join(f"ipset add some{version} {network(version, group)}" for group in GROUPS[::3]))
    with contextlib.ExitStack() as stack:
        yield firewall, Traffic(lab, stack)


def predicted(outcomes, attempt):
    """True, False, or None for undecided."""
    connection = (int(ipaddress.ip_address(attempt.source)), attempt.port)
    for packet, outcome in outcomes.items():
        if attempt.source_port in packet.client_ports and connection in outcome.accepted | outcome.blocked:
            return connection in outcome.accepted
    return None


def compared(bench, kind, seed):
    """Yields what was tried, the prediction and what happened, under one ruleset."""
    firewall, traffic = bench
    rng = random.Random(f"{kind} {seed}")
    protocol = rng.choice(("tcp", "tcp", "tcp", "udp"))
    script = MAKERS[kind](rng, protocol)
    firewall.run(CLEAR + script)
    chains = firewall.view().running
    offset = 3 * next(_ROUNDS)  # no source port is used twice, so that each connection is new to conntrack
    both_ways, one_way = {}, {}
    for version, target in HEAD.items():
        request = Packet(version, protocol, "eth0", int(ipaddress.ip_address(target)), link_type="none")
        whole, inward = (by_client_port(chains, request, Region.box(), only_in) for only_in in (False, True))
        tries = [
            Try(source(version, group, port), rng.choice((10000, 40000)) + offset, target, port)
            for group, port in itertools.product(GROUPS, PORTS)
        ]
        both_ways |= {attempt: predicted(whole, attempt) for attempt in tries}
        one_way |= {attempt: predicted(inward, attempt) for attempt in tries}
        if working := [attempt for attempt in tries if both_ways[attempt]]:
            attempt = rng.choice(working)
            found = predicted(by_client_port(chains, replace(request, link_type="ether"), Region.box()), attempt)
            real = traffic.talk_to_a_stranger(protocol, attempt._replace(expected=bool(found)))
            yield "discovery", found, real, (attempt, script)
    talked = traffic.talk(protocol, [attempt._replace(expected=bool(found)) for attempt, found in both_ways.items()])
    heard = traffic.hang_up()
    for (attempt, found), real in zip(both_ways.items(), talked, strict=True):
        yield "connection", found, real, (attempt, script)
        if one_way[attempt] is False:
            yield "denied", False, attempt[:2] in heard, (attempt, script)


def hold_against_the_kernel(bench, kind, seeds):
    counts, wrong = Counter(), {}
    for seed in seeds:
        for subject, found, real, (attempt, script) in compared(bench, kind, seed):
            counts[
                subject, "unknown" if found is None else "wrong" if found != real else "open" if real else "shut"
            ] += 1
            if found not in (None, real):
                wrong.setdefault(seed, f"seed {seed}: {subject} of {attempt} was {real}\n{script}")
    print(kind, dict(sorted(counts.items())))
    assert not wrong, f"{list(wrong)}\n{min(wrong.values(), key=len)}"
    opened, shut, unknown = (counts["connection", verdict] for verdict in ("open", "shut", "unknown"))
    assert unknown < 0.15 * (opened + shut + unknown), "too much is undecided"
    assert 0.1 < opened / (opened + shut) < 0.9, "the rulesets are too one-sided to prove much"


@pytest.mark.parametrize("kind", MAKERS)
def test_every_verdict_is_the_kernels(bench, kind):
    hold_against_the_kernel(bench, kind, range(12))


@pytest.mark.long
@pytest.mark.parametrize("kind", MAKERS)
def test_every_verdict_on_many_more_rulesets_is_the_kernels(bench, kind):
    hold_against_the_kernel(bench, kind, range(100, 220))
