"""The short cut for open firewalls, against the full evaluation."""

import itertools
import json
from ipaddress import ip_network

from nodeproof.facts import Facts
from nodeproof.formats.firewall import iptables
from nodeproof.formats.firewall.region import Region
from nodeproof.formats.intervals import Intervals
from nodeproof.resources.firewall.view import FirewallView
from nodeproof.resources.interfaces import ADDRESSES, ROUTES

RULES = (
    "-j ACCEPT",
    "-d 10.0.0.1/32 -j ACCEPT",
    "-d 10.0.0.2/32 -j DROP",
    "-s 10.0.0.1/32 -j DROP",
    "-i eth0 -j ACCEPT",
    "-p tcp -m tcp --dport 80 -j DROP",
    "-m limit --limit 1/sec -j DROP",
)


def view(address, link):
    links = [{"ifname": link, "flags": ["UP"], "mtu": 1500, "addr_info": [{"local": address, "prefixlen": 24}]}]
    said = {ADDRESSES: links, ROUTES[4]: [{"dst": "10.0.0.0/24", "dev": link, "prefsrc": address}]}
    texts = {asked: json.dumps(each, separators=(",", ":")) for asked, each in said.items()}
    return FirewallView(
        Facts({}, {asked: {"status": 0, "stdout": text, "stderr": ""} for asked, text in texts.items()})
    )


def test_it_admits_nothing_that_the_full_evaluation_does_not():
    views = [view(*each) for each in itertools.product(("10.0.0.1", "10.0.0.2"), ("eth0", "ib0"))]
    sources = (Intervals.network(ip_network(each)) for each in ("10.0.0.0/24", "10.0.0.1/32", "127.0.0.0/8"))
    regions, taken = [Region.box(each, Intervals.span(1, 100)) for each in sources], set()
    for rules in itertools.permutations(RULES, 2):
        lines = ("*filter", ":INPUT DROP", *(f"-A INPUT {rule}" for rule in rules), "COMMIT")
        chains = iptables.parse("\n".join(lines), 4)
        for node, region in itertools.product(views, regions):
            if node.surely_admits(chains, 4, "tcp", region):
                taken.add(rules[0])
                outcomes = node.outcomes(chains, 4, "tcp", region).values()
                assert outcomes
                assert not any(outcome.blocked or outcome.undecided for outcome in outcomes), rules
    assert taken == {"-j ACCEPT", "-i eth0 -j ACCEPT"}
