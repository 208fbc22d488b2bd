"""ufw's files: its settings, the chains that its start-up script makes, and user.rules."""

import ipaddress
import re
from collections.abc import Iterator, Mapping

from nodeproof.formats import FormatError
from nodeproof.formats.firewall.region import Region
from nodeproof.formats.intervals import Intervals, Network
from nodeproof.formats.lines import split_lines

END_OF_RULES = "### END RULES ###"
_TUPLE = "### tuple ###"
_ENTERED = ("before-logging", "before", "after", "after-logging", "reject", "track")
_PER_DIRECTION = (*_ENTERED, "skip-to-policy", "user", "user-logging")
_SHARED = ("logging-deny", "logging-allow", "user-limit", "user-limit-accept")
_SPANS_PER_RULE = 7  # multiport takes 15 numbers


def settings(text: str) -> dict[str, str]:
    return dict(re.findall(r"""^[ \t]*(\w+)=["']?([^"'\s#]*)""", text, re.MULTILINE))


def prefix(version: int) -> str:
    return "ufw" if version == 4 else "ufw6"


def skeleton(version: int, settings: Mapping[str, str]) -> str:
    """What ufw loads ahead of its files, as far as the node's own connections go."""
    chain_prefix = prefix(version)
    chains = [f"{name}-{way}" for name in _PER_DIRECTION for way in ("input", "output", "forward")]
    lines = ["*filter", *(f":{chain_prefix}-{name} - [0:0]" for name in (*chains, *_SHARED))]
    for way, default in (("input", "DROP"), ("output", "ACCEPT")):
        policy = settings.get(f"DEFAULT_{way.upper()}_POLICY", default)
        lines.insert(1, f":{way.upper()} {'ACCEPT' if policy == 'ACCEPT' else 'DROP'} [0:0]")
        lines += [f"-A {way.upper()} -j {chain_prefix}-{name}-{way}" for name in _ENTERED]
        lines.append(f"-A {chain_prefix}-skip-to-policy-{way} -j {policy}")
        if policy == "REJECT":
            lines.append(f"-A {chain_prefix}-reject-{way} -j REJECT")
        if policy == "ACCEPT":
            lines += [
                f"-A {chain_prefix}-track-{way} -p {name} -m conntrack --ctstate NEW -j ACCEPT"
                for name in ("tcp", "udp")
            ]
    return "\n".join([*lines, "COMMIT", ""])


def last_step(version: int) -> str:
    chain_prefix = prefix(version)
    jumps = "".join(f"-A {chain_prefix}-before-{way} -j {chain_prefix}-user-{way}\n" for way in ("input", "output"))
    return f"*filter\n{jumps}COMMIT\n"


def rules(region: Region, version: int, protocol: str, allow: bool) -> Iterator[tuple[str, str]]:
    """As `ufw allow` or `ufw deny` would write them: the line that ufw reads back, and the arguments for iptables."""
    anywhere = "0.0.0.0/0" if version == 4 else "::/0"
    for sources, ports in region.boxes:
        for start in range(0, len(ports.spans), _SPANS_PER_RULE):
            listed = str(Intervals(ports.spans[start : start + _SPANS_PER_RULE])).replace("-", ":")
            match = f"--dport {listed}" if listed.isdigit() else f"-m multiport --dports {listed}"
            for source in map(_written, sources.networks(version)):
                heading = f"{_TUPLE} {'allow' if allow else 'deny'} {protocol} {listed} {anywhere} any {source} in"
                origin = "" if source == anywhere else f" -s {source}"
                yield (
                    f"{heading} comment={b'nodeproof'.hex()}",
                    f"-p {protocol} {match}{origin} -j {'ACCEPT' if allow else 'DROP'}",
                )


def _written(network: Network) -> str:
    return str(network.network_address if network.num_addresses == 1 else network)


def headings(text: str, version: int) -> list[str]:
    """For each rule of the user's input chain, the line that starts its entry."""
    found, heading = [], ""
    for line in map(str.strip, split_lines(text)):
        if line.startswith(_TUPLE):
            heading = line
        elif line.startswith(f"-A {prefix(version)}-user-input "):
            found.append(heading or line)
    return found


def banned(text: str) -> Intervals:
    """The addresses that fail2ban has shut out through ufw, which its comments tell."""
    spans: list[tuple[int, int]] = []
    for source, comment in re.findall(rf"^{_TUPLE} (?:\S+ ){{5}}(\S+) .*comment=(\w+)", text, re.MULTILINE):
        if b"Fail2Ban".hex() in comment:
            try:
                spans += Intervals.network(ipaddress.ip_network(source, strict=False)).spans
            except ValueError:
                raise FormatError(f"the address '{source[:60]}' in ufw's rules") from None
    return Intervals.of(spans)
