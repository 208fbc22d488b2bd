"""The output of iptables-save and ip6tables-save, and of `ipset save`."""

import ipaddress
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

from nodeproof.formats import FormatError
from nodeproof.formats.firewall.region import Region
from nodeproof.formats.firewall.ruleset import Action, Branch, Chain, Match, Packet, connection_state
from nodeproof.formats.intervals import Intervals
from nodeproof.formats.lines import append_line, split_lines

_PRIORITIES = {"raw": -300, "mangle": -150, "nat": -100, "filter": 0, "security": 50}
_VERDICTS = {"ACCEPT": Action.ACCEPT, "DROP": Action.BLOCK, "REJECT": Action.BLOCK, "RETURN": Action.RETURN}
_NO_EFFECT = frozenset(
    {"LOG", "NFLOG", "ULOG", "AUDIT", "TRACE", "MARK", "CONNMARK", "SECMARK", "CONNSECMARK", "CHECKSUM", "CLASSIFY"}
    | {"TCPMSS", "DSCP", "TOS", "TTL", "HL", "SET", "TEE", "CT"}
)
# Modules that do nothing but through their options, which are judged one by one.
_PLAIN_MODULES = frozenset({"tcp", "udp", "multiport", "state", "conntrack", "comment", "iprange", "addrtype", "set"})
_PLAIN_MODULES |= {"pkttype"}
_EXTENSION_HEADERS = ("rt", "hbh", "dst", "frag")  # an ordinary IPv6 packet has none
_ALIASES = {"--source": "-s", "--destination": "-d", "--protocol": "-p", "--in-interface": "-i", "--match": "-m"}
_ALIASES |= {"--jump": "-j", "--goto": "-g", "--dports": "--dport", "--sports": "--sport", "--state": "--ctstate"}
_ALIASES |= {"--destination-port": "--dport", "--source-port": "--sport", "--src-range": "-s", "--dst-range": "-d"}
_PROTOCOL_NUMBERS = {"6": "tcp", "17": "udp"}

IpSets = Mapping[str, Intervals]


def _addresses(text: str) -> Intervals:
    spans = []
    for item in text.split(","):
        if "-" in item:
            low, high = item.split("-")
            spans.append((int(ipaddress.ip_address(low)), int(ipaddress.ip_address(high))))
        else:
            spans += Intervals.network(ipaddress.ip_network(item, strict=False)).spans
    return Intervals.of(spans)


def _ports(text: str) -> Intervals:
    ranges = (item.partition(":") for item in text.split(","))
    return Intervals.of((int(low or 0), int(high or 65535) if colon else int(low)) for low, colon, high in ranges)


def parse_ipsets(text: str) -> dict[str, Intervals]:
    """The sets of plain addresses and networks. Other kinds are left out, and so stay unmodelled."""
    members: dict[str, list[tuple[int, int]]] = {}
    for words in map(str.split, text.splitlines()):
        try:
            if words[:1] == ["create"] and words[2] in ("hash:ip", "hash:net") and "netmask" not in words:
                members[words[1]] = []
            elif words[:1] == ["add"] and words[1] in members:
                members[words[1]] += _addresses(words[2]).spans
                if "nomatch" in words:
                    del members[words[1]]
        except (ValueError, IndexError):
            raise FormatError(f"the ipset line `{' '.join(words)[:120]}`") from None
    return {name: Intervals.of(spans) for name, spans in members.items()}


@dataclass(frozen=True)
class IptablesRule:
    text: str
    siblings: Mapping[str, Chain] = field(repr=False)
    ipsets: IpSets = field(repr=False)
    marks_are_set: bool = False

    @cached_property
    def options(self) -> list[tuple[str, list[str], bool]]:
        """Each option with its arguments, and whether it is negated."""
        options: list[tuple[str, list[str], bool]] = []
        negated = False
        try:
            words = shlex.split(self.text)[2:] if '"' in self.text or "'" in self.text else self.text.split()[2:]
        except ValueError as error:
            raise FormatError(f"the rule `{self.text}`: {error}") from None
        for word in words:
            free_text = bool(options) and options[-1][0] in ("--comment", "--log-prefix") and not options[-1][1]
            if word == "!" and not free_text:
                negated = True
            elif word.startswith("-") and not free_text:
                options.append((_ALIASES.get(word, word), [], negated))
                negated = False
            elif options:
                options[-1][1].append(word)
        if any(name in ("-m", "-j", "-g") and not arguments for name, arguments, _ in options):
            raise FormatError(f"the rule `{self.text}`, which names no match or target")
        return options

    def branches(self, packet: Packet) -> Iterator[Branch]:
        match, module = Match.exactly(True), ""
        names = {name for name, _, _ in self.options}
        for name, arguments, negated in self.options:
            if name in ("-j", "-g"):
                continue
            module = arguments[0] if name == "-m" else module
            try:
                found = self._test(name, arguments, module, names, packet)
            except (ValueError, IndexError):
                found = Match.unmodelled(f"{name} {' '.join(arguments)}")
            if found and not (match := match.both(found.negated() if negated else found)).possibly:
                return
        jump, arguments = next(((name, words) for name, words, _ in self.options if name in ("-j", "-g")), ("", [""]))
        target = arguments[0]
        if target in _VERDICTS:
            yield Branch(match, _VERDICTS[target])
        elif target in self.siblings:
            yield Branch(match, Action.JUMP if jump == "-j" else Action.GOTO, target)
        elif target == "NOTRACK" or "--notrack" in names:
            yield Branch(match, Action.UNTRACK)
        elif target and target not in _NO_EFFECT:
            yield Branch(match, Action.DIVERT, f"the target {target}")

    def _test(self, name: str, arguments: list[str], module: str, names: set[str], packet: Packet) -> Match | None:
        """None for an option that tests nothing."""
        first = arguments[0] if arguments else ""
        match name:
            case "-m" if module == "rpfilter":
                return Match.exactly("--invert" not in names)
            case "-m" if module in _EXTENSION_HEADERS:
                return Match.exactly(False)
            case "--pkt-type":
                return Match.exactly(first.lower() in ("unicast", "host"))
            case "-m":
                records_only = module == "recent" and "--set" in names
                known = records_only or module in _PLAIN_MODULES or (module == "mark" and not self.marks_are_set)
                return None if known else Match.unmodelled(f"the {module} match")
            case "-p":
                return Match.exactly(_PROTOCOL_NUMBERS.get(first, first.lower()) in (packet.protocol, "all", "0"))
            case "-s":
                return Match.exactly(Region.box(sources=_addresses(first)))
            case "-d":
                return Match.exactly(packet.destination in _addresses(first))
            case "-i":
                prefix = first.endswith("+") and packet.interface.startswith(first[:-1])
                return Match.exactly(prefix or packet.interface == first)
            case "-o" | "-f":
                return Match.exactly(False)
            case "--dport":
                return Match.exactly(Region.box(ports=_ports(first)))
            case "--sport":
                return Match.client_port(_ports(first))
            case "--ports":
                return Match.any_of([Match.exactly(Region.box(ports=_ports(first))), Match.client_port(_ports(first))])
            case "--syn":
                return Match.exactly(True)
            case "--tcp-flags":
                examined, wanted = (set(word.split(",")) - {"NONE"} for word in arguments)
                return Match.exactly(wanted == ({"SYN"} if examined & {"SYN", "ALL"} else set()))
            case "--ctstate":
                return connection_state(packet, "NEW" in first.split(","), "UNTRACKED" in first.split(","))
            case "--dst-type" | "--src-type":
                return Match.exactly(("LOCAL" if name == "--dst-type" else "UNICAST") in first.split(","))
            case "--match-set" if first in self.ipsets and arguments[1] == "src":
                return Match.exactly(Region.box(sources=self.ipsets[first]))
            case "--mark" if module == "mark" and not self.marks_are_set:
                return Match.exactly(int(first.partition("/")[0], 0) == 0)
        in_target = [option[0] for option in self.options].index(name) > self._target_position
        if in_target or name == "--comment" or module not in _PLAIN_MODULES | {""}:
            return None
        return Match.unmodelled(name)

    @cached_property
    def _target_position(self) -> int:
        return next((index for index, option in enumerate(self.options) if option[0] == "-j"), len(self.options))


def with_rules(text: str, lines: Sequence[str], before: str = "", table: str = "filter") -> str:
    """A saved file with more lines in a table: ahead of the first line that reads `before`, or else last."""
    old = split_lines(text)
    stripped = [line.strip() for line in old]
    if f"*{table}" not in stripped:
        return append_line(text, "\n".join([f"*{table}", *lines, "COMMIT"]))
    start = _last_section(stripped, table)
    if "COMMIT" not in stripped[start:]:
        raise FormatError(f"the {table} table has no COMMIT")
    end = stripped.index("COMMIT", start)
    place = stripped.index(before, start) if before and before in stripped[start:end] else end
    return "".join([*old[:place], *(f"{line}\n" for line in lines), *old[place:]])


def _last_section(stripped: Sequence[str], table: str) -> int:
    """Loading a table replaces it, so its last section is the one that counts."""
    return max(index for index, line in enumerate(stripped) if line == f"*{table}")


def rule_lines(text: str, chain: str, table: str = "filter") -> list[str] | None:
    """A chain's lines in a saved file. None unless each is appended, which makes their order that of the rules."""
    stripped = [line.strip() for line in split_lines(text)]
    section = stripped[_last_section(stripped, table) :] if f"*{table}" in stripped else []
    command = re.compile(rf"(?:\[\d+:\d+\]\s*)?(-\S+)\s+{re.escape(chain)}(?:\s|$)")
    found = [match for line in takewhile("COMMIT".__ne__, section) if (match := command.match(line))]
    return [match.string for match in found] if all(match[1] in ("-A", "--append") for match in found) else None


def sets_marks(text: str) -> bool:
    return bool(re.search(r"-j (MARK|HMARK|CONNMARK|TPROXY)\b", text))


def parse(
    text: str, version: int, tool: str = "iptables-nft", ipsets: IpSets | None = None, marks_are_set: bool = False
) -> list[Chain]:
    tables: dict[str, dict[str, Chain]] = {}
    table = ""
    marks_are_set = marks_are_set or sets_marks(text)
    for line in text.splitlines():
        line = re.sub(r"^\[\d+:\d+\]\s*", "", line.strip())
        words = line.split()
        if not line or line.startswith("#") or line == "COMMIT":
            continue
        if line.startswith("*"):
            table = line[1:]
            tables.setdefault(table, {})
        elif line.startswith(":") and table and len(words) > 1:
            name = words[0][1:]
            tables[table][name] = Chain(
                "ip" if version == 4 else "ip6",
                table,
                name,
                tool,
                hook=None if words[1] == "-" else name.lower(),
                priority=100 if (table, name) == ("nat", "INPUT") else _PRIORITIES.get(table, 0),
                accepts_by_default=words[1] != "DROP",
                kind="nat" if table == "nat" else "filter",
                siblings=tables[table],
            )
        elif words[0] == "-A" and len(words) > 1 and words[1] in tables.get(table, {}):
            tables[table][words[1]].rules.append(IptablesRule(line, tables[table], ipsets or {}, marks_are_set))
        else:
            raise FormatError(f"the iptables line `{line[:120]}`")
    return [chain for chains in tables.values() for chain in chains.values()]
