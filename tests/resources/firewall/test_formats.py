import ipaddress

import pytest
from pydantic import ValidationError

from nodeproof.formats import FormatError
from nodeproof.formats.firewall import firewalld, iptables, nft
from nodeproof.formats.firewall.packet import Packet
from nodeproof.formats.firewall.region import Region
from nodeproof.formats.firewall.ruleset import evaluate
from nodeproof.formats.intervals import Intervals
from nodeproof.resources.firewall.spec import FirewallSpec
from support import needs

_PEERS = Region.box(Intervals.network(ipaddress.ip_network("10.10.0.0/16")), Intervals.span(1, 65535))


def verdict(chains):
    """The ports that are accepted, and those undecided."""
    outcome = evaluate(chains, Packet(4, "tcp", "eth0", int(ipaddress.ip_address("10.10.0.1"))), _PEERS)
    assert outcome.accepted | outcome.blocked | outcome.undecided == _PEERS
    return str(outcome.accepted.ports), str(outcome.undecided.ports)


def with_policy(policy, *rules):
    return iptables.parse("\n".join(["*filter", f":INPUT {policy}", *(f"-A INPUT -p tcp {rule}" for rule in rules)]), 4)


@pytest.mark.parametrize(
    ("policy", "rules", "expected"),
    [
        ("DROP", ["--dport 22 -m time --weekdays Mon -j ACCEPT"], ("", "22")),
        ("DROP", ["--dport 22 -m time --weekdays Mon -j DROP"], ("", "")),
        ("DROP", ["--dport 22:23 -m time --weekdays Mon -j ACCEPT", "--dport 22 -j ACCEPT"], ("22", "23")),
        ("DROP", ["--dport 22 -j ACCEPT", "-m time --weekdays Mon -j DROP"], ("22", "")),
        ("ACCEPT", ["-m limit --limit 1/sec -j LOG"], ("1-65535", "")),
        ("ACCEPT", ["-i ib0 -m time --weekdays Mon -j DROP"], ("1-65535", "")),
        ("ACCEPT", ["--dport 1:9 -m set --match-set unread src -j DROP"], ("10-65535", "1-9")),
        ("ACCEPT", ["--dport 1 -j NFQUEUE --queue-num 1"], ("2-65535", "1")),
        ("ACCEPT", ["--dport 1 --sport 40000:50000 -j DROP"], ("2-65535", "1")),
        ("ACCEPT", ["-m pkttype --pkt-type broadcast -j DROP", "-m rt --rt-type 0 -j DROP"], ("1-65535", "")),
    ],
)
def test_what_is_not_modelled_is_undecided_only_where_it_could_change_the_answer(policy, rules, expected):
    assert verdict(with_policy(policy, *rules)) == expected


def test_a_block_that_changes_what_the_retry_meets_is_not_taken_for_certain():
    rules = ["-m set --match-set seen src -j ACCEPT", "--dport 22 -j SET --add-set seen src"]
    text = "\n".join(["*filter", ":INPUT DROP", *(f"-A INPUT -p tcp {rule}" for rule in rules)])
    assert verdict(iptables.parse(text, 4, ipsets={"seen": Intervals()})) == ("", "22")


def test_too_many_combinations_of_marks_are_refused():
    rules = (f"-m time --weekdays Mon -j MARK --set-xmark {1 << bit}/{1 << bit}" for bit in range(30))
    with pytest.raises(FormatError, match="too many ways"):
        verdict(with_policy("ACCEPT", *rules))


def test_every_nftables_sample_gives_a_verdict():
    samples = needs.shared("samples/nftables").glob("*.json")
    assert {path.stem: verdict(nft.parse(path.read_text())) for path in samples} == {
        "basic": ("1-65535", ""),
        "nftables-init": ("", "1-65535"),  # redirects everything
        "setmap": ("1-65535", ""),
        "workstation": ("22", ""),
        "workstation_combined": ("22", ""),
    }


def test_every_iptables_sample_gives_a_verdict():
    samples = needs.shared("samples/iptables").glob("*.iptables-save")
    assert {path.stem: verdict(iptables.parse(path.read_text(), 4)) for path in samples} == {
        "router": ("1-65535", ""),
        "server": ("1-65535", ""),
        "serverfault-758088": ("22,80,2376", "8080"),  # Docker publishes 8080
        "serverfault-759927": ("22,25,587,1194,8071-8079,9001,9030", "53,80,443"),  # those need an ipset
        "tails": ("", ""),
    }


def test_every_firewalld_sample_gives_a_verdict():
    zones, services = (
        {
            path.stem: firewalld.parse(path.read_text(), path.name)
            for path in needs.shared(f"samples/firewalld/{kind}").iterdir()
        }
        for kind in ("zones", "services")
    )
    empty = firewalld.parse("<service/>", "")
    found = {
        name: verdict(firewalld.Configuration(zones, lambda n: services.get(n, empty), name).chains())[0]
        for name in zones
    }
    assert found == {"block": "", "drop": "", "external": "22", "internal": "22", "public": "22", "trusted": "1-65535"}


@pytest.mark.parametrize(("drifting", "accepted"), [(False, "80"), (True, "22,80")])
def test_zone_drifting(drifting, accepted):
    zones = {
        "public": firewalld.parse('<zone><port port="22" protocol="tcp"/></zone>', ""),
        "near": firewalld.parse('<zone><source address="10.0.0.0/8"/><port port="80" protocol="tcp"/></zone>', ""),
    }
    assert verdict(firewalld.Configuration(zones, {}.get, drifting=drifting).chains()) == (accepted, "")


@pytest.mark.parametrize(
    ("read", "cause"),
    [
        (lambda: nft.parse('{"nftables": [{"table"'), "nft's JSON"),
        (lambda: iptables.parse("Chain INPUT (policy ACCEPT)", 4), "Chain INPUT"),
        (lambda: iptables.with_rules("*filter\n", ["-A INPUT"]), "no COMMIT"),
        (lambda: firewalld.parse("<zone>", "public.xml"), "public.xml"),
        (lambda: firewalld.Configuration({}, {}.get).chains(), "default zone public"),
    ],
)
def test_what_cannot_be_read_says_why(read, cause):
    with pytest.raises(FormatError, match=cause):
        read()


def test_rules_are_saved_in_the_section_that_counts():
    text = "*filter\n-A INPUT -j DROP\nCOMMIT\n*mangle\nCOMMIT\n*filter\n[1:2] -A INPUT -j DROP\nCOMMIT\n"
    (line,) = iptables.rule_lines(text, "INPUT")
    assert iptables.with_rules(text, ["new"], line) == text.replace("[1:2]", "new\n[1:2]")


def test_an_empty_zone_element_takes_rules():
    assert firewalld.with_rules('<zone target="DROP" />\n', ["<rule/>"]) == '<zone target="DROP">\n  <rule/>\n</zone>\n'


@pytest.mark.parametrize(
    "name", ["inet", "arp filter", "inet filter\ninput", "inet fil\x1bter", "inet a;b", "ip a b c"]
)
def test_manage_takes_only_names_of_tables_and_chains(name):
    with pytest.raises(ValidationError, match="is not a chain like"):
        FirewallSpec.model_validate({"manage": name})
