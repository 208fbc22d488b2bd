"""The rules that the kernel holds now, from nftables and both kinds of iptables."""

from collections.abc import Iterator

from nodeproof import probe
from nodeproof.facts import USE_SUDO, Facts, NoEvidence
from nodeproof.formats.firewall import iptables, nft
from nodeproof.formats.firewall.ruleset import Chain

NFT_JSON = probe.run("nft", "--stateless", "--json", "list", "ruleset")
NFT_TEXT = probe.run("nft", "--stateless", "--handle", "list", "ruleset")
_TABLE_NAMES = probe.script("netfilter")
_IPSETS = probe.run("ipset", "save")
_LEGACY_TABLES = {4: "/proc/net/ip_tables_names", 6: "/proc/net/ip6_tables_names"}
_IPTABLES_TABLES = ("filter", "nat", "mangle", "raw", "security")
_IPTABLES_CHAINS = ("INPUT", "PREROUTING")


def iptables_program(tool: str, version: int, suffix: str = "") -> str:
    return tool.replace("iptables", "iptables" if version == 4 else "ip6tables") + suffix


def _saved_by(tool: str, version: int, facts: Facts) -> str | None:
    """Some systems have just one kind, under the plain name."""
    for name in (tool, "iptables"):
        command = probe.run(iptables_program(name, version, "-save"))
        if facts.output(command):
            text = facts.stdout(command)
            return text if name == tool or ("nf_tables" in text) == (tool == "iptables-nft") else None
    return None


def ipsets_for(texts: list[str], facts: Facts) -> iptables.IpSets:
    if any("--match-set" in text for text in texts) and (listing := facts.output(_IPSETS)) and not listing.status:
        return iptables.parse_ipsets(listing.stdout)
    return {}


def _made_by_iptables(chains: list[Chain]) -> set[str]:
    """nft cannot show iptables' own matches, so those tables are read through iptables."""
    return {
        f"{chain.family} {chain.table}"
        for chain in chains
        if chain.family in ("ip", "ip6") and chain.table in _IPTABLES_TABLES
        if chain.name in _IPTABLES_CHAINS or any(getattr(rule, "uses_iptables", False) for rule in chain.rules)
    }


def _iptables_texts(tables: set[str], facts: Facts) -> Iterator[tuple[str, int, str]]:
    for version, family in ((4, "ip"), (6, "ip6")):
        if facts.value(_LEGACY_TABLES[version]):
            if (text := _saved_by("iptables-legacy", version, facts)) is None:
                raise NoEvidence("the kernel has legacy iptables tables, and no iptables-legacy-save to list them")
            yield "iptables-legacy", version, text
        if any(name.split()[0] == family for name in tables) and (text := _saved_by("iptables-nft", version, facts)):
            yield "iptables-nft", version, text


def running_chains(facts: Facts) -> list[Chain]:
    if not facts.is_root:
        raise NoEvidence("only root may list the firewall's rules", USE_SUDO)
    has_nft = facts.output(NFT_JSON) is not None
    listings = (facts.stdout(NFT_JSON), facts.stdout(NFT_TEXT)) if has_nft else ('{"nftables": []}', "")
    native = nft.parse(*listings)
    tables = _made_by_iptables(native) if has_nft else set(facts.json(_TABLE_NAMES))
    texts = list(_iptables_texts(tables, facts))
    marks = nft.sets_marks(listings[0]) or any(iptables.sets_marks(text) for _, _, text in texts)
    ipsets = ipsets_for([text for _, _, text in texts], facts)
    chains = [chain for tool, version, text in texts for chain in iptables.parse(text, version, tool, ipsets, marks)]
    chains = [chain for chain in chains if chain.tool == "iptables-legacy" or f"{chain.family} {chain.table}" in tables]
    read = {f"{chain.family} {chain.table}" for chain in chains if chain.tool == "iptables-nft"}
    if not has_nft and (unread := {name for name in tables - read if not name.startswith(("arp", "bridge"))}):
        raise NoEvidence(f"the kernel has the table {min(unread)}, and there is no nft to list it", "install nftables")
    native = nft.parse(*listings, marks_are_set=True) if marks else native
    return [chain for chain in native if f"{chain.family} {chain.table}" not in read] + chains


FIRST_ROUND = (NFT_JSON, NFT_TEXT, *map(probe.value, _LEGACY_TABLES.values()))
