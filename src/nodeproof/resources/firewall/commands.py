"""Additions to the running ruleset, each with the command that takes exactly it away again."""

import hashlib
import re
from collections.abc import Iterator

from nodeproof.facts import Facts, NoEvidence
from nodeproof.formats.firewall import nft
from nodeproof.formats.firewall.chains import Chain
from nodeproof.resources.firewall import kernel
from nodeproof.resources.remedy import Command

# Each undo succeeds where its work is done already, as after a reboot.
_DELETE_RULE = """end=$1 tag=$2; shift 2
rules=$(nft --handle list chain "$@" 2>/dev/null) || { nft list tables >/dev/null; exit; }
handle=$(printf '%s\\n' "$rules" | sed -n "s/.* comment \\"$tag\\" # handle //p" | "$end" -n 1)
[ -z "$handle" ] || nft delete rule "$@" handle "$handle\""""
_DELETE_CHAIN_IF_EMPTY = """rules=$(nft --handle list chain "$@" 2>/dev/null) || exit 0
printf '%s\\n' "$rules" | grep -q -e '^\t\t.*# handle' -e 'policy drop' || nft delete chain "$@\""""
_DELETE_TABLE_IF_EMPTY = '[ "$(nft list table "$@" 2>/dev/null | wc -l)" != 2 ] || nft delete table "$@"'
_DELETE_IPTABLES_RULE = """program=$1 table=$2; shift 2
"$program" -w -t "$table" -C "$@" 2>/dev/null; found=$?
[ $found = 1 ] || [ $found = 2 ] || "$program" -w -t "$table" -D "$@\""""
INPUT_HOOK = "{ type filter hook input priority 0; policy accept; }"


def tagged(rule: str) -> tuple[str, str]:
    """A rule for nft with a comment of its own, and that comment: handles change with every reload."""
    tag = f"nodeproof {hashlib.sha256(rule.encode()).hexdigest()[:8]}"
    return f'{rule} comment "{tag}"', tag


def nft_rule(verb: str, chain: str, rule: str) -> Command:
    text, tag = tagged(rule)
    # Of equal rules, the new one is the first if it was inserted, and the last if it was added.
    undo = ("sh", "-c", _DELETE_RULE, "sh", "head" if verb == "insert" else "tail", tag, *chain.split())
    return Command(
        ("nft", "-f", "-"), f"{verb} rule {chain} {text}\n", snapshot=kernel.LIST_RULESET, undo=undo, adds=True
    )


def nft_input_chain(family: str, table: str, chain: str, facts: Facts) -> Iterator[Command]:
    """Whatever is missing of an input chain that accepts everything."""
    listing = facts.stdout(kernel.NFT_TEXT)
    if f"{family} {table}" not in nft.tables(listing):
        undo: tuple[str, ...] = ("sh", "-c", _DELETE_TABLE_IF_EMPTY, "sh", family, table)
        yield Command(("nft", "add", "table", family, table), undo=undo, adds=True)
    if not re.search(rf"^table {family} {table} \{{.*\n(?:(?!\}}).*\n)*?\tchain {chain} \{{", listing, re.MULTILINE):
        undo = ("sh", "-c", _DELETE_CHAIN_IF_EMPTY, "sh", family, table, chain)
        yield Command(("nft", "add", "chain", family, table, chain, INPUT_HOOK), undo=undo, adds=True)


def iptables_rule(chain: Chain, index: int | None, rule: str, facts: Facts) -> Command:
    """With no index, the rule goes last."""
    program = kernel.program(chain.tool, 4 if chain.family == "ip" else 6, facts)
    if not program:
        raise NoEvidence(f"{chain.tool} is not installed", "install iptables")
    table = () if chain.table == "filter" else ("-t", chain.table)
    place = ("-A", chain.name) if index is None else ("-I", chain.name, str(index + 1))
    return Command(
        (program, "-w", *table, *place, *rule.split()),
        snapshot=(f"{program}-save", "-t", chain.table),
        undo=("sh", "-c", _DELETE_IPTABLES_RULE, "sh", program, chain.table, chain.name, *rule.split()),
        adds=True,
    )
