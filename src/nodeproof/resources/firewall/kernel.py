"""The rules that the kernel holds now, from nftables and both kinds of iptables."""

from collections.abc import Iterator

from nodeproof import probe
from nodeproof.facts import USE_SUDO, Facts, NoEvidence
from nodeproof.facts.cache import by_answers
from nodeproof.formats.firewall import iptables, nft
from nodeproof.formats.firewall.chains import Chain
from nodeproof.formats.firewall.iptables_rule import IpSets
from nodeproof.formats.firewall.nft_rule import NftRule

_LIST_AS_JSON = ("nft", "--stateless", "--json", "list")
LIST_RULESET = ("nft", "--stateless", "--handle", "list", "ruleset")
NFT_JSON, NFT_TEXT = probe.run(*_LIST_AS_JSON, "ruleset"), probe.run(*LIST_RULESET)
WITHOUT_COUNTERS = r"sed -e '/^#/d' -e '/^:/s/ \[[0-9:]*\]$//'"
"""Dates and counters would make each night's answer a new one."""
_SAVE = f'rules=$("$1") && printf "%s\\n" "$rules" | {WITHOUT_COUNTERS}'
_TABLE_NAMES = probe.script("netfilter")
_IPSETS = probe.run("ipset", "save")
_LEGACY_TABLES = {4: "/proc/net/ip_tables_names", 6: "/proc/net/ip6_tables_names"}
_IPTABLES_TABLES = ("filter", "nat", "mangle", "raw", "security")
_IPTABLES_CHAINS = ("INPUT", "PREROUTING", "OUTPUT", "POSTROUTING")
FAMILIES = {4: "ip", 6: "ip6"}


def _version_of(tool: str) -> probe.Probe:
    return probe.run(tool, "--version")


def default_tool(facts: Facts) -> str | None:
    """The kind that plain `iptables` is."""
    if not (output := facts.output(_version_of("iptables"))):
        return None
    return "iptables-nft" if "nf_tables" in output.stdout + output.stderr else "iptables-legacy"


def program(tool: str, version: int, facts: Facts) -> str | None:
    """Some systems have just one kind, under the plain name."""
    name = "iptables" if default_tool(facts) == tool else tool if facts.output(_version_of(tool)) else None
    return name and name.replace("iptables", f"{FAMILIES[version]}tables")


def _saved_by(tool: str, version: int, facts: Facts) -> str | None:
    name = program(tool, version, facts)
    return name and facts.stdout(probe.run("sh", "-c", _SAVE, "sh", f"{name}-save"))


def ipsets_for(texts: list[str], facts: Facts) -> IpSets:
    if any("--match-set" in text for text in texts) and (listing := facts.output(_IPSETS)) and not listing.status:
        return iptables.parse_ipsets(listing.stdout)
    return {}


def has_nft(facts: Facts) -> bool:
    return facts.output(NFT_TEXT) is not None


def _nft_listings(facts: Facts) -> tuple[str, str]:
    if not has_nft(facts):
        return nft.joined([]), ""
    listing = facts.stdout(NFT_TEXT)
    if all((tables := nft.tables(listing)).values()):
        return facts.stdout(NFT_JSON), listing
    # A dormant table can break off the JSON of the whole ruleset.
    awake = (probe.run(*_LIST_AS_JSON, "table", *name.split()) for name in tables if tables[name])
    return nft.joined([facts.stdout(command) for command in awake]), listing


def _table(chain: Chain) -> str:
    return f"{chain.family} {chain.table}"


def _nft_rules(chain: Chain) -> list[NftRule]:
    return [rule for rule in chain.rules if isinstance(rule, NftRule)]


def _made_by_iptables(chains: list[Chain]) -> set[str]:
    """nft cannot show iptables' own matches, so those tables are read through iptables."""
    alike = [chain for chain in chains if chain.family in FAMILIES.values() and chain.table in _IPTABLES_TABLES]
    surely = {_table(chain) for chain in alike if any(rule.uses_iptables for rule in _nft_rules(chain))}
    unlikely = {_table(chain) for chain in alike if any(rule.is_beyond_iptables for rule in _nft_rules(chain))}
    return surely | ({_table(chain) for chain in alike if chain.name in _IPTABLES_CHAINS} - unlikely)


def _restore_native_rules(chain: Chain, native: Chain) -> None:
    """iptables-save leaves out, without a word, the parts of a rule from nft that it has no syntax for."""
    if len(chain.rules) != len(native.rules):
        raise NoEvidence(f"nft and iptables-save list different rules in {chain}", "check again")
    for index, rule in enumerate(_nft_rules(native)):
        if rule.is_beyond_iptables:
            chain.rules[index] = rule


def _iptables_texts(tables: set[str], facts: Facts) -> Iterator[tuple[str, int, str]]:
    for version, family in FAMILIES.items():
        if facts.value(_LEGACY_TABLES[version]):
            if (text := _saved_by("iptables-legacy", version, facts)) is None:
                raise NoEvidence("the kernel has legacy iptables tables, and no iptables-legacy-save to list them")
            yield "iptables-legacy", version, text
        if any(name.split()[0] == family for name in tables) and (text := _saved_by("iptables-nft", version, facts)):
            yield "iptables-nft", version, text


@by_answers
def running_chains(facts: Facts) -> list[Chain]:
    if not facts.is_root:
        raise NoEvidence("only root may list the firewall's rules", USE_SUDO)
    native = nft.parse(*_nft_listings(facts))
    tables = _made_by_iptables(native) if has_nft(facts) else set(facts.json(_TABLE_NAMES))
    texts = list(_iptables_texts(tables, facts))
    ipsets = ipsets_for([text for _, _, text in texts], facts)
    chains = [chain for tool, version, text in texts for chain in iptables.parse(text, version, tool, ipsets)]
    chains = [chain for chain in chains if chain.tool == "iptables-legacy" or _table(chain) in tables]
    read = {str(chain): chain for chain in chains if chain.tool == "iptables-nft"}
    read_tables = set(map(_table, read.values()))
    unread = {name for name in tables - read_tables if not name.startswith(("arp", "bridge"))}
    if unread and not has_nft(facts):
        raise NoEvidence(f"the kernel has the table {min(unread)}, and there is no nft to list it", "install nftables")
    for chain in native:
        if str(chain) in read and any(rule.is_beyond_iptables for rule in _nft_rules(chain)):
            _restore_native_rules(read[str(chain)], chain)
    return [chain for chain in native if str(chain) not in read] + chains


FIRST_ROUND = (NFT_JSON, NFT_TEXT, _version_of("iptables"), *map(probe.value, _LEGACY_TABLES.values()))
