"""The evaluator's verdicts against real connections through random rulesets."""

import ipaddress
import json
import random
import subprocess

import pytest

from nodeproof.formats.firewall.region import Region
from nodeproof.formats.firewall.ruleset import Packet, evaluate
from support.firewalls import HEAD, Firewall

RULESETS = 25
PORTS = range(7000, 7008)
SOURCES = {4: [f"10.10.2.{n}" for n in (1, 2, 5, 9)], 6: [f"fd00:10::2:{n}" for n in (1, 2, 5, 9)]}
_SERVER = f"""
import select, socket, sys
options = dict(family=socket.AF_INET6, dualstack_ipv6=True, backlog=4096)
listeners = [socket.create_server(("", port), **options) for port in {PORTS}]
print(flush=True)
while sys.stdin not in (ready := select.select([sys.stdin, *listeners], [], [])[0]):
    for listener in ready:
        listener.accept()[0].close()
"""
# Silence counts as a drop only once all that should connect has. No source port is used twice, so each is new.
_CLIENT = """
import itertools, json, select, socket, sys, time
ports = itertools.count(10000)
for line in sys.stdin:
    tries = {}
    for source, target, port, expected in json.loads(line):
        client = socket.socket(socket.AF_INET6 if ":" in source else socket.AF_INET)
        client.setblocking(False)
        client.bind((source, next(ports)))
        client.connect_ex((target, port))
        tries[client] = expected
    deadline = time.monotonic() + 10
    for client in (client for client in tries if tries[client]):
        select.select([], [client], [], max(0, deadline - time.monotonic()))
    time.sleep(0.02)
    made = [client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] in (1, 8) for client in tries]
    for client in tries:
        client.close()
    print(json.dumps(made), flush=True)
"""
_CLEAR = """nft flush ruleset
for restore in iptables-legacy-restore ip6tables-legacy-restore; do
  printf '%s\\n' '*filter' ':INPUT ACCEPT' COMMIT '*mangle' ':INPUT ACCEPT' COMMIT '*raw' COMMIT | $restore
done
"""


def _range(rng, separator):
    low = rng.choice(PORTS)
    return f"{low}{separator}{low + rng.randint(1, 4)}"


def _network(rng, version):
    return ipaddress.ip_network(
        (rng.choice(SOURCES[version]), (32 if version == 4 else 128) - rng.randint(0, 3)), False
    )


def _nft_match(rng, family):
    version = {"ip": 4, "ip6": 6}.get(family) or rng.choice((4, 6))
    ip, sources = "ip" if version == 4 else "ip6", SOURCES[version]
    no, two = rng.choice(("", "", "!= ")), rng.sample(PORTS, 2)
    addresses = [
        f"{ip} saddr {no}{_network(rng, version)}",
        f"{ip} saddr {no}{sources[1]}-{sources[2]}",
        f"{ip} saddr {no}@sources{version}",
        f"{ip} saddr . tcp dport {{ {sources[0]} . {two[0]}, {rng.choice(sources)} . {two[1]} }}",
        f"{ip} daddr {no}{rng.choice((HEAD[version], sources[0]))}",
    ]
    ports = [
        f"tcp dport {no}{_range(rng, '-')}",
        f"tcp dport {no}{{ {two[0]}, {two[1]} }}",
        f"tcp dport {no}@ports",
        f"tcp dport {rng.choice(('<', '<=', '>', '>='))} {two[0]}",
        f"meta l4proto tcp th dport {no}{two[0]}",
    ]
    others = [
        f"iifname {no}{rng.choice(('eth0', 'ib0', 'eth*'))}",
        f"iif {no}{rng.choice(('lo', 'eth0'))}",
        f"ct state {no}{rng.choice(('new', 'untracked', 'established,related', '{ new, invalid }'))}",
        f"tcp flags {rng.choice(('syn', 'ack', '& (syn | ack) == syn', '!= syn', 'syn / syn,rst'))}",
        "tcp flags & (fin | rst) != 0",
        f"tcp sport {no}1-1023",
        f"meta mark {no}{rng.choice((0, 1))}",
        f"fib daddr type {no}local",
        "limit rate 1000/second burst 1000 packets",
        "tcp flags & (fin | syn) < fin",
    ]
    reply = f"icmp{'v6' * (version == 6)} type port-unreachable"
    # Whole rules: nft leaves some of these matches out when it lists them.
    whole = [
        f"udp dport {no}{two[0]} drop",
        f"{f'meta nfproto ipv{version}' * (family == 'inet')} tcp dport {two[0]} reject with {reply}",
        f"{'ip protocol' if version == 4 else 'ip6 nexthdr'} tcp tcp dport {two[0]} drop",
        f"tcp dport {two[0]} reject with tcp reset",
    ]
    if rng.random() < 0.15:
        return f"{rng.choice(whole)} #"
    return " ".join(
        rng.choice(kind) for kind, odds in ((addresses, 0.6), (ports, 0.8), (others, 0.4)) if rng.random() < odds
    )


def _nft_ruleset(rng):
    lines = []
    for table in range(rng.randint(1, 3)):
        family = rng.choice(("inet", "inet", "ip", "ip6"))
        lines += [f"table {family} t{table} {{", "flags dormant" if rng.random() < 0.1 else ""]
        for version in (4, 6):
            members = ", ".join(rng.sample(SOURCES[version], 2))
            lines.append(f"set sources{version} {{ type ipv{version}_addr; elements = {{ {members} }}; }}")
        lines.append(f"set ports {{ type inet_service; flags interval; elements = {{ {_range(rng, '-')} }}; }}")
        lines.append(f"map fates {{ type inet_service : verdict; elements = {{ {rng.choice(PORTS)} : drop }}; }}")
        for chain in range(4):
            early = chain == 3 and rng.random() < 0.4
            lines.append(f"chain c{chain} {{")
            if chain == 3 or (chain == 2 and rng.random() < 0.3):
                hook = "prerouting priority -300" if early else f"input priority {rng.randint(-10, 10)}"
                lines.append(f"type filter hook {hook}; policy {rng.choice(('accept', 'accept', 'drop'))};")
            verdicts = ["accept", "accept", "drop", "return", "continue"]
            verdicts += [f"{way} c{n}" for way in ("jump", "goto") for n in range(min(chain, 2))]
            for _ in range(rng.randint(1, 5)):
                pairs = ", ".join(f"{port} : {rng.choice(verdicts)}" for port in rng.sample(PORTS, 3))
                ends = [*verdicts, "counter", f"tcp dport vmap {{ {pairs} }}", "tcp dport vmap @fates"]
                lines.append(f"{_nft_match(rng, family)} {rng.choice(ends + ['notrack'] * 6 * early)}")
            lines.append("}")
        lines.append("}")
    # Without a rule that asks, the kernel tracks no connections.
    return "nft -f - <<'END'\n" + "\n".join([*lines, "table inet z { chain z { ct state new; }; }", "END\n"])


def _iptables_match(rng, version):
    no, sources = rng.choice(("", "", "! ")), SOURCES[version]
    addresses = [
        f"{no}-s {_network(rng, version)}",
        f"-m iprange {no}--src-range {sources[1]}-{sources[2]}",
        f"-m set {no}--match-set some{version} src",
        f"{no}-d {rng.choice((HEAD[version], sources[0]))}",
    ]
    ports = [
        f"-p tcp {no}--dport {_range(rng, ':')}",
        f"-p tcp -m multiport {no}--dports {rng.choice(PORTS)},{_range(rng, ':')}",
        f"-p tcp --dport {rng.choice(PORTS)}: {no}--syn",
        f"-p tcp {no}--tcp-flags {rng.choice(('ALL NONE', 'SYN,ACK SYN', 'SYN,FIN SYN,FIN'))}",
        f"{no}-p {rng.choice(('tcp', 'udp'))}",
    ]
    others = [
        f"{no}-i {rng.choice(('eth0', 'ib0', 'eth+'))}",
        f"-m conntrack {no}--ctstate {rng.choice(('NEW', 'UNTRACKED', 'RELATED,ESTABLISHED'))}",
        f"-m addrtype {no}--dst-type LOCAL",
        '-m comment --comment "-j DROP, it\'s said"',
        "-m limit --limit 1000/second --limit-burst 1000",
    ]
    return " ".join(
        rng.choice(kind) for kind, odds in ((addresses, 0.6), (ports, 0.9), (others, 0.4)) if rng.random() < odds
    )


def _iptables_ruleset(rng, kind):
    script = ""
    for version in (4, 6):
        lines = []
        if rng.random() < 0.3:
            lines += ["*raw", f"-A PREROUTING -p tcp --dport {_range(rng, ':')} -j CT --notrack", "COMMIT"]
        for table in ("filter", "mangle")[: rng.randint(1, 2)]:
            lines += [f"*{table}", f":INPUT {rng.choice(('ACCEPT', 'ACCEPT', 'DROP'))}", ":c0 -", ":c1 -"]
            for depth, chain in enumerate(("c0", "c1", "INPUT")):
                ends = ["-j ACCEPT", "-j ACCEPT", "-j DROP", "-j RETURN", "", *["-j REJECT"] * (table == "filter")]
                ends += [f"{way} c{n}" for way in ("-j", "-g") for n in range(depth)]
                lines += [
                    f"-A {chain} {_iptables_match(rng, version)} {rng.choice(ends)}" for _ in range(rng.randint(1, 5))
                ]
            lines.append("COMMIT")
        script += f"ip{'6' * (version == 6)}tables-{kind}-restore <<'END'\n" + "\n".join([*lines, "END\n"])
    return script


MAKERS = {
    "nft": _nft_ruleset,
    "iptables-nft": lambda rng: _iptables_ruleset(rng, "nft"),
    "iptables-legacy": lambda rng: _iptables_ruleset(rng, "legacy"),
    "mixed": lambda rng: _nft_ruleset(rng) + _iptables_ruleset(rng, rng.choice(("nft", "legacy"))),
}


@pytest.fixture(scope="module")
def bench(start_module_lab):
    """The head's firewall, and a way to try many connections through it at once."""
    lab = start_module_lab()
    firewall = Firewall(lab)
    macs = {node: lab.run(node, "cat /sys/class/net/eth0/address").stdout.strip() for node in ("head", "cn01")}
    for version, sources in SOURCES.items():
        # Fixed neighbours, because the rules may drop neighbour discovery.
        lab.run("cn01", f"ip neighbour replace {HEAD[version]} lladdr {macs['head']} dev eth0")
        for source in sources:
            lab.run("cn01", f"ip address add {source} dev eth0 {'nodad' * (version == 6)}")
            firewall.run(f"ip neighbour replace {source} lladdr {macs['cn01']} dev eth0")
        firewall.run(f"ipset create some{version} hash:net family inet{'6' * (version == 6)}")
        firewall.run(f"ipset add some{version} {sources[0]}; ipset add some{version} {sources[3]}")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen(lab.enter("head", ["python3", "-c", _SERVER]), **pipes) as server,
        subprocess.Popen(lab.enter("cn01", ["python3", "-c", _CLIENT]), **pipes) as client,
    ):
        assert server.stdout.readline()

        def connect(tries):
            print(json.dumps(tries), file=client.stdin, flush=True)
            return json.loads(client.stdout.readline())

        yield firewall, connect


@pytest.mark.parametrize("kind", MAKERS)
def test_every_verdict_is_the_kernels(bench, kind):
    firewall, connect = bench
    seen = []
    for seed in range(RULESETS):
        script = MAKERS[kind](random.Random(f"{kind} {seed}"))
        firewall.run(_CLEAR + script)
        chains, tries = firewall.view().running, []
        for version, sources in SOURCES.items():
            packet = Packet(version, "tcp", "eth0", int(ipaddress.ip_address(HEAD[version])))
            outcome = evaluate(chains, packet, Region.box())
            for source, port in ((source, port) for source in sources for port in PORTS):
                if (connection := (int(ipaddress.ip_address(source)), port)) not in outcome.undecided:
                    tries.append((source, HEAD[version], port, connection in outcome.accepted))
        made = connect(tries)
        wrong = [each for each, real in zip(tries, made, strict=True) if each[3] != real]
        assert not wrong, f"seed {seed}\n{script}"
        seen += made
    everything = RULESETS * len(PORTS) * sum(map(len, SOURCES.values()))
    assert len(seen) > 0.85 * everything, "too much is undecided"
    assert 0.1 < sum(seen) / len(seen) < 0.9, "the rulesets are too one-sided to prove much"
