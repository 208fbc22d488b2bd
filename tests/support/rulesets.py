"""Random rulesets for a lab's head node, about the connections of `traffic`."""

import ipaddress
import re

from support.firewalls import HEAD
from support.traffic import GROUPS, PORTS, source

CLEAR = """nft flush ruleset; printf 'flush seen4\\nflush seen6\\n' | ipset restore
for restore in iptables-legacy-restore ip6tables-legacy-restore; do
  printf '%s\\n' '*filter' ':INPUT ACCEPT' ':OUTPUT ACCEPT' COMMIT '*mangle' ':INPUT ACCEPT' ':POSTROUTING ACCEPT' \\
    COMMIT '*raw' COMMIT | $restore
done
"""
_PRIORITIES = (-300, -300, -200, -150, -10, 0, 0, 10)
_ND = ("nd-neighbor-solicit", "nd-neighbor-advert")


def _range(rng, separator):
    low = rng.choice(PORTS)
    return f"{low}{separator}{low + rng.randint(1, 4)}"


def network(version, group, wider=0):
    return ipaddress.ip_network((source(version, group, PORTS[0]), (29 if version == 4 else 125) - wider), False)


def _network(rng, version):
    return network(version, rng.choice(GROUPS), rng.randint(0, 3))


def _address_range(version):
    return f"{source(version, GROUPS[1], PORTS[0])}-{source(version, GROUPS[2], PORTS[-1])}"


def _some(rng, *kinds):
    return " ".join(rng.choice(kind) for kind, odds in kinds if rng.random() < odds)


def _nft_rule(rng, family, protocol, inbound, verdicts):
    version = {"ip": 4, "ip6": 6}.get(family) or rng.choice((4, 6))
    ip = "ip" if version == 4 else "ip6"
    peer, own, port, client, way = (
        ("saddr", "daddr", "dport", "sport", "iif") if inbound else ("daddr", "saddr", "sport", "dport", "oif")
    )
    no, two = rng.choice(("", "", "!= ")), rng.sample(PORTS, 2)
    pairs = ", ".join(f"{source(version, rng.choice(GROUPS), number)} . {number}" for number in two)
    addresses = [
        f"{ip} {peer} {no}{_network(rng, version)}",
        f"{ip} {peer} {no}{_address_range(version)}",
        f"{ip} {peer} {no}@sources{version}",
        f"{ip} {peer} {no}@seen{version}",
        f"{ip} {peer} {no}@seen{version}",
        f"{ip} {peer} . {protocol} {port} {{ {pairs} }}",
        f"{ip} {own} {no}{rng.choice((HEAD[version], _network(rng, version)))}",
    ]
    ports = [
        f"{protocol} {port} {no}{_range(rng, '-')}",
        f"{protocol} {port} {no}{{ {two[0]}, {two[1]} }}",
        f"{protocol} {port} {no}@ports",
        f"{protocol} {port} {rng.choice(('<', '<=', '>', '>='))} {two[0]}",
        f"meta l4proto {protocol} th {port} {no}{two[0]}",
        f"{protocol} {client} {no}{rng.choice(('1-1023', '32768-60999'))}",
    ]
    states = ("new", "untracked", "invalid", "established,related", "{ new, invalid }")
    others = [
        f"{way}name {no}{rng.choice(('eth0', 'ib0', 'eth*'))}",
        f"{way} {no}{rng.choice(('lo', 'eth0'))}",
        *[f"ct state {no}{rng.choice(states)}"] * 3,
        rng.choice(("ct direction reply", "ct status seen-reply", "ct status confirmed")),
        *[f"{rng.choice(('meta', 'ct'))} mark {rng.choice(('', '& 2 '))}{no or '== '}{rng.choice((0, 2))}"] * 4,
        "limit rate 1000/second burst 1000 packets",
    ]
    if protocol == "tcp":
        flags = ("syn", "ack", "& (syn | ack) == syn", "!= syn", "syn / syn,rst", "& (fin | rst) != 0", "psh")
        others += [f"tcp flags {rng.choice(flags)}", "tcp flags & (fin | syn) < fin"]
    reply = f"icmp{'v6' * (version == 6)} type port-unreachable"
    # Whole rules: nft leaves some of these matches out when it lists them.
    whole = [
        f"{'udp' if protocol == 'tcp' else 'tcp'} dport {no}{two[0]} drop",
        f"{f'meta nfproto ipv{version}' * (family == 'inet')} {protocol} {port} {two[0]} reject with {reply}",
        f"{'ip protocol' if version == 4 else 'ip6 nexthdr'} {protocol} {protocol} {port} {two[0]} drop",
        f"tcp {port} {two[0]} reject with tcp reset",
        f"fib {own} type {no}local {protocol} {port} {two[0]} drop",
    ]
    if family != "ip":
        whole += [f"icmpv6 type {no}{rng.choice(_ND)} ip6 hoplimit 255 {rng.choice(('accept', 'drop'))}"] * 2
    if rng.random() < 0.15:
        return rng.choice(whole)
    fates = ", ".join(f"{number} : {rng.choice(verdicts)}" for number in rng.sample(PORTS, 3))
    ends = [*verdicts, "counter", f"{protocol} {port} vmap {{ {fates} }}", f"{protocol} {port} vmap @fates"]
    marks = ("meta mark set 2", "meta mark set meta mark ^ 2", "meta mark set ct mark", "ct mark set meta mark")
    notes = [
        *marks,
        "ct mark set 2",
        "notrack",
        # Only the connection's own source, so that no connection changes the fate of another.
        *[f"meta l4proto {protocol} {way}name eth0 {rng.choice(('add', 'update'))} @seen{version} {{ {ip} {peer} }}"]
        * 2,
    ]
    match = _some(rng, (addresses, 0.5), (ports, 0.7), (others, 0.5))
    return f"{match} {_some(rng, (notes, 0.35))} {rng.choice(ends)}"


def _nft_table(rng, name, protocol):
    family = rng.choice(("inet", "inet", "ip", "ip6"))
    lines = [f"table {family} {name} {{", "flags dormant" if rng.random() < 0.05 else ""]
    for version in (4, 6):
        members = ", ".join(str(network(version, group)) for group in rng.sample(GROUPS, 2))
        lines.append(f"set sources{version} {{ type ipv{version}_addr; flags interval; elements = {{ {members} }}; }}")
        lines.append(f"set seen{version} {{ type ipv{version}_addr; flags dynamic; }}")
    lines.append(f"set ports {{ type inet_service; flags interval; elements = {{ {_range(rng, '-')} }}; }}")
    lines.append(f"map fates {{ type inet_service : verdict; elements = {{ {rng.choice(PORTS)} : drop }}; }}")
    for chain in range(4):
        inbound = rng.random() < 0.6
        lines.append(f"chain c{chain} {{")
        if chain == 3 or (chain == 2 and rng.random() < 0.6):
            hook = rng.choice(("prerouting", "input") if inbound else ("output", "postrouting"))
            policy = rng.choice(("accept", "accept", "accept", "drop"))
            lines.append(f"type filter hook {hook} priority {rng.choice(_PRIORITIES)}; policy {policy};")
            lines.append("ct state established accept" if rng.random() < 0.3 else "")
        verdicts = ["accept", "accept", "drop", "return", "continue"]
        verdicts += [f"{way} c{n}" for way in ("jump", "goto") for n in range(min(chain, 2))]
        lines += [_nft_rule(rng, family, protocol, inbound, verdicts) for _ in range(rng.randint(1, 5))]
        lines.append("}")
    if any("hook postrouting" in line for line in lines):
        lines = [re.sub("reject with.*", "drop", line) for line in lines]  # the kernel cannot reject there
    return [*lines, "}"]


def _below_ip(rng, protocol):
    """A table that ARP passes through."""
    if rng.random() < 0.5:
        hook, fate = rng.choice(("input", "output")), rng.choice(("accept", "drop"))
        match = rng.choice(("arp operation request", f"arp saddr ip {_network(rng, 4)}", f"arp daddr ip {HEAD[4]}"))
        return [f"table arp low {{ chain c {{ type filter hook {hook} priority 0; {match} {fate}; }}; }}"]
    accepted = rng.sample(("ether type arp", "meta protocol ip6", f"meta l4proto {protocol}", "ip protocol udp"), 3)
    head = f"type filter hook {rng.choice(('ingress', 'egress'))} device eth0 priority 0; policy drop;"
    return ["table netdev low { chain c {", head, *(f"{match} accept" for match in accepted), "}", "}"]


def _nft_ruleset(rng, protocol):
    lines = [line for table in range(rng.randint(1, 3)) for line in _nft_table(rng, f"t{table}", protocol)]
    if rng.random() < 0.15:
        lines += _below_ip(rng, protocol)
    return "nft -f - <<'END'\n" + "\n".join([*lines, "END\n"])


def _iptables_match(rng, version, protocol, inbound):
    no = rng.choice(("", "", "! "))
    peer, own, port, client = "sdds" if inbound else "dssd"
    side = "src" if inbound else "dst"
    addresses = [
        f"{no}-{peer} {_network(rng, version)}",
        f"-m iprange {no}--{side}-range {_address_range(version)}",
        f"-m set {no}--match-set {rng.choice(('some', 'seen'))}{version} {side}",
        f"{no}-{own} {rng.choice((HEAD[version], _network(rng, version)))}",
    ]
    ports = [
        f"-p {protocol} {no}--{port}port {_range(rng, ':')}",
        f"-p {protocol} -m multiport {no}--{port}ports {rng.choice(PORTS)},{_range(rng, ':')}",
        f"-p {protocol} {no}--{client}port {rng.choice(('1:1023', '32768:60999'))}",
        f"-p tcp --{port}port {rng.choice(PORTS)}: {no}--syn",
        f"-p tcp {no}--tcp-flags {rng.choice(('ALL NONE', 'SYN,ACK SYN', 'SYN,ACK ACK', 'SYN,FIN SYN,FIN'))}",
        f"{no}-p {rng.choice(('tcp', 'udp'))}",
    ]
    if version == 6:
        ports.append(f"-p ipv6-icmp -m icmp6 {no}--icmpv6-type {rng.choice((135, 136))} -m hl --hl-eq 255")
    others = [
        f"{no}-{'i' if inbound else 'o'} {rng.choice(('eth0', 'ib0', 'eth+'))}",
        *[f"-m conntrack {no}--ctstate {rng.choice(('NEW', 'UNTRACKED', 'INVALID', 'RELATED,ESTABLISHED'))}"] * 2,
        *[f"-m {rng.choice(('mark', 'connmark'))} {no}--mark {rng.choice(('0', '2', '2/2', '0/1'))}"] * 4,
        f"-m addrtype {no}--dst-type LOCAL",
        '-m comment --comment "-j DROP, it\'s said"',
        "-m limit --limit 1000/second --limit-burst 1000",
    ]
    return _some(rng, (addresses, 0.5), (ports, 0.8), (others, 0.5))


def _iptables_chains(rng, version, protocol, table, base):
    """A built-in chain and two of its own: their headings, and their rules."""
    inbound = base in ("PREROUTING", "INPUT")
    port, side, end = ("dport", "src", "--rsource") if inbound else ("sport", "dst", "--rdest")
    names = [f"{base}0", f"{base}1", base]
    policy = "ACCEPT" if table == "raw" else rng.choice(("ACCEPT", "ACCEPT", "ACCEPT", "DROP"))
    rules = [f"-A {base} -m conntrack --ctstate ESTABLISHED -j ACCEPT"] * (rng.random() < 0.3)
    for depth, chain in enumerate(names):
        ends = ["-j ACCEPT", "-j ACCEPT", "-j DROP", "-j RETURN", "", *["-j REJECT"] * (table == "filter")]
        ends += [f"{way} {name}" for way in ("-j", "-g") for name in names[:depth]]
        ends += ["-j CT --notrack"] * 3 * (table == "raw")
        ends += [f"-j MARK --{rng.choice(('set-mark 2', 'xor-mark 3', 'set-xmark 2/2'))}"] * 2
        ends.append(f"-j CONNMARK --{rng.choice(('set-mark 2', 'save-mark', 'restore-mark --mask 2'))}")
        for _ in range(rng.randint(1, 4)):
            rules.append(f"-A {chain} {_iptables_match(rng, version, protocol, inbound)} {rng.choice(ends)}")
            start = f"-A {chain} -p {protocol} --{port}"
            if rng.random() < 0.1:
                rules.append(f"{start} {_range(rng, ':')} -j SET --add-set seen{version} {side}")
            elif rng.random() < 0.05:
                ports = _range(rng, ":")
                rules.append(f"{start} {ports} -m recent --set {end}")
                rules.append(f"{start} {ports} -m recent --{rng.choice(('rcheck', 'update'))} {end} {rng.choice(ends)}")
    return [f":{base} {policy}", *(f":{name} -" for name in names[:2])], rules


def _iptables_ruleset(rng, protocol, kind):
    odds = {
        "raw": {"PREROUTING": 0.3, "OUTPUT": 0.2},
        "mangle": {"INPUT": 0.3, "POSTROUTING": 0.2},
        "filter": {"INPUT": 1, "OUTPUT": 0.5},
    }
    script = ""
    for version in (4, 6):
        lines = []
        for table, bases in odds.items():
            made = [
                _iptables_chains(rng, version, protocol, table, base) for base in bases if rng.random() < bases[base]
            ]
            lines += [f"*{table}", *(line for part in (0, 1) for chains in made for line in chains[part]), "COMMIT"]
        script += f"ip{'6' * (version == 6)}tables-{kind}-restore <<'END'\n" + "\n".join([*lines, "END\n"])
    return script


MAKERS = {
    "nft": _nft_ruleset,
    "iptables-nft": lambda rng, protocol: _iptables_ruleset(rng, protocol, "nft"),
    "iptables-legacy": lambda rng, protocol: _iptables_ruleset(rng, protocol, "legacy"),
    "mixed": lambda rng, protocol: (
        _nft_ruleset(rng, protocol) + _iptables_ruleset(rng, protocol, rng.choice(("nft", "legacy")))
    ),
}
