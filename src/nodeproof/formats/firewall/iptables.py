"""The output of iptables-save and ip6tables-save, and of `ipset save`."""

import re
from collections.abc import Sequence
from itertools import takewhile

from nodeproof.formats import FormatError
from nodeproof.formats.firewall.chains import Chain
from nodeproof.formats.firewall.iptables_rule import IpSets, IptablesRule, addresses
from nodeproof.formats.intervals import Intervals
from nodeproof.formats.lines import append_line, split_lines

_PRIORITIES = {"raw": -300, "mangle": -150, "nat": -100, "filter": 0, "security": 50}


def parse_ipsets(text: str) -> dict[str, Intervals]:
    """The sets of plain addresses and networks. Other kinds are left out, and so stay unmodelled."""
    members: dict[str, list[tuple[int, int]]] = {}
    for words in map(str.split, text.splitlines()):
        try:
            if words[:1] == ["create"] and words[2] in ("hash:ip", "hash:net") and "netmask" not in words:
                members[words[1]] = []
            elif words[:1] == ["add"] and words[1] in members:
                members[words[1]] += addresses(words[2]).spans
                if "nomatch" in words:
                    del members[words[1]]
        except (ValueError, IndexError):
            raise FormatError(f"the ipset line `{' '.join(words)[:120]}`") from None
    return {name: Intervals.of(spans) for name, spans in members.items()}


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


def _priority(table: str, chain: str) -> int:
    return 100 if table == "nat" and chain in ("INPUT", "POSTROUTING") else _PRIORITIES.get(table, 0)


def parse(text: str, version: int, tool: str = "iptables-nft", ipsets: IpSets | None = None) -> list[Chain]:
    tables: dict[str, dict[str, Chain]] = {}
    table = ""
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
                priority=_priority(table, name),
                accepts_by_default=words[1] != "DROP",
                kind="nat" if table == "nat" else "filter",
                siblings=tables[table],
            )
        elif words[0] == "-A" and len(words) > 1 and words[1] in tables.get(table, {}):
            tables[table][words[1]].rules.append(IptablesRule(line, tables[table], ipsets or {}))
        else:
            raise FormatError(f"the iptables line `{line[:120]}`")
    return [chain for chains in tables.values() for chain in chains.values()]
