"""Rules that nftables' own service loads."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

from nodeproof import probe
from nodeproof.facts import File, NoEvidence
from nodeproof.formats.firewall import nft
from nodeproof.formats.firewall.chains import Chain, Hit
from nodeproof.formats.intervals import Intervals
from nodeproof.formats.lines import append_line
from nodeproof.resources.firewall import commands, host_names, kernel
from nodeproof.resources.firewall.owner import VERSIONS, Owner, Saved, Wish, is_enabled
from nodeproof.resources.interfaces import interfaces_of
from nodeproof.resources.remedy import Edit, Step

_FILES = ("/etc/sysconfig/nftables.conf", "/etc/nftables.conf")
_MAIN_TABLES = ("filter", "nftables_svc")
_OWN_CHAIN = "inet nodeproof input"
_CREATE_OWN_CHAIN = ("add table inet nodeproof", f"add chain {_OWN_CHAIN} {commands.INPUT_HOOK}")
_HEADING = "# Added by nodeproof. Keep these lines after the tables that they add to."
_PARTS = "\n--\n"
# nft itself reads the file, includes and all, into a network namespace that ends with the command. `iif NAME` needs
# an interface of that name, so if the load fails, look-alikes are made for a second try. Dormant tables go,
# because they can break nft's JSON.
_TRY_OUT = """file=$1; shift
nft -f "$file" >/dev/null 2>&1 || {
  n=0; for name; do n=$((n + 1)); ip link add name "$name" type veth peer name "nodeproof$n"; done 2>/dev/null
  nft -f "$file" >/dev/null
} || exit
nft list tables | while read -r _ family table; do
  if nft list table "$family" "$table" | grep -q '^.flags .*dormant'; then nft delete table "$family" "$table"; fi
done
nft --stateless --json list ruleset && echo -- && nft --stateless --handle list ruleset"""


@lru_cache(maxsize=16)
def _tried_out(output: str) -> list[Chain]:
    as_json, _, listing = output.partition(_PARTS)
    return nft.parse(as_json, listing)


def _braced(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{{ {', '.join(items)} }}"


def _rule(wish: Wish, sources: Intervals, ports: Intervals) -> str:
    spans = (list(Intervals((span,)).networks(wish.version)) for span in sources.spans)
    networks = [str(item) for span in spans for item in ([f"{span[0][0]}-{span[-1][-1]}"] if span[2:] else span)]
    origin = f"{'ip' if wish.version == 4 else 'ip6'} saddr {_braced(networks)}"
    rule = f"{origin} {wish.protocol} dport {_braced(str(ports).split(','))}"
    if wish.allow:
        return f"{rule} accept"
    # Only first packets, so that open connections and the replies to outbound ones go on.
    first = "tcp flags & (syn | ack) == syn" if wish.protocol == "tcp" else "ct state new"
    return f'iifname != "lo" {rule} {first} drop'


def _with_lines(text: str, lines: Sequence[str], still_needed: str) -> str:
    """`still_needed` is the file that was judged: a line that it has already is not doing its job where it is."""
    if _HEADING not in text:
        text = append_line(text, f"\n{_HEADING}")
    for line in lines:
        if text.split("\n").count(line) <= still_needed.split("\n").count(line):
            text = append_line(text, line)
    return text


class Nftables(Owner):
    name = "nftables"
    first_round = tuple(map(probe.read, _FILES))

    @cached_property
    def _file(self) -> File | None:
        return next(filter(None, map(self.facts.file, _FILES)), None)

    @cached_property
    def _saved(self) -> Saved | None:
        if not self._file or not kernel.has_nft(self.facts):
            return None
        at_boot = is_enabled("nftables", self.facts)
        if not at_boot and not any(chain.tool == "nft" and chain.table != "firewalld" for chain in self.running):
            return None
        names = (interface.name for interface in interfaces_of(self.facts) if not interface.is_loopback)
        lasting = sorted(name for name in names if not re.match("veth|cali|lxc", name))[:200]
        try_out = ("unshare", "--net", "sh", "-c", _TRY_OUT, "sh", self._file.path, *lasting)
        output = host_names.tried(try_out, lambda failure: host_names.in_nft_errors(failure.stderr), self.facts)
        if not output or output.status:
            why = output.complaint if output else "unshare is not installed"
            raise NoEvidence(f"{self._file.path} does not load: {why}", f"see `nft --check -f {self._file.path}`")
        chains = _tried_out(output.stdout)
        # Distributions ship a file that most hosts never load.
        in_use = at_boot or {str(chain) for chain in chains} & {str(chain) for chain in self.running}
        return Saved(self._file.path, chains, "nftables", at_boot) if in_use else None

    def saved(self, version: int) -> Saved | None:
        return self._saved

    def _main_chains(self, chains: Sequence[Chain], version: int) -> list[Chain]:
        families = ("inet", "ip" if version == 4 else "ip6")
        inputs = [chain for chain in chains if (chain.tool, chain.hook, chain.kind) == ("nft", "input", "filter")]
        inputs = sorted((chain for chain in inputs if chain.family in families), key=lambda c: c.family != "inet")
        if self.manage:
            return [chain for chain in inputs if self.named(chain)]
        if usual := [chain for chain in inputs if chain.table in _MAIN_TABLES]:
            table = (usual[0].family, usual[0].table)
            return [
                chain for chain in inputs if (chain.family, chain.table) == table and chain.name == "input"
            ] or usual[:1]
        # Under any other name, a chain is the main one if it is all that the saved file has.
        in_file = self._saved.chains if self._saved else []
        saved = [str(c) for c in in_file if c.hook == "input" and c.family in families and str(c) != _OWN_CHAIN]
        return [chain for chain in inputs if [str(chain)] == saved]

    def owns(self, hit: Hit) -> bool:
        base = hit.base
        views = (self.running, self._saved.chains if self._saved else [])
        main = (chain for chains in views for version in VERSIONS for chain in self._main_chains(chains, version))
        return base.tool == "nft" and str(base) in {_OWN_CHAIN, *map(str, main)}

    def to_replace(self, hit: Hit) -> Hit | None:
        ours = [' comment "nodeproof ' in rule.text for rule in hit.base.rules[hit.path[0] :]]
        # One that was behind all of the admin's rules stands for the policy, and its heir goes there too.
        policy = replace(hit, rule=None, path=(len(hit.base.rules),))
        return (policy if all(ours) else hit) if ours[0] else None

    def leads(self, version: int) -> bool:
        return kernel.has_nft(self.facts)

    def _additions(self, wish: Wish) -> Iterator[tuple[str, str, str]]:
        """The verb, the chain and the rule."""
        if not wish.allow:
            main = self._main_chains(self._saved.chains if wish.saved and self._saved else self.running, wish.version)
            chain = str(main[0]) if main else _OWN_CHAIN
            yield from (("insert", chain, _rule(wish, *box)) for box in wish.region.boxes)
            return
        for base in {str(hit.base): hit.base for hit in wish.obstacles}.values():
            # Where only the policy blocks, the rule goes last, so that every drop written by hand still counts.
            # A `return` or a `goto` reaches the policy without passing the last rule.
            first = any(hit.rule or hit.path[0] < len(base.rules) for hit in wish.obstacles if hit.base is base)
            region = wish.sparing(base) if first else wish.region
            yield from (("insert" if first else "add", str(base), _rule(wish, *box)) for box in region.boxes)

    def steps(self, wish: Wish) -> Iterator[Step]:
        additions = list(self._additions(wish))
        in_own_chain = any(chain == _OWN_CHAIN for _, chain, _ in additions)
        if not wish.saved:
            if in_own_chain:
                yield from commands.nft_input_chain("inet", "nodeproof", "input", self.facts)
            yield from (commands.nft_rule(*addition) for addition in additions)
        elif file := self._file:
            lines = [line for line in _CREATE_OWN_CHAIN if in_own_chain and f"\n{line}\n" not in file.text]
            lines += [f"{verb} rule {chain} {commands.tagged(rule)[0]}" for verb, chain, rule in additions]
            validate = ("nft", "--check", "-f", "%s")
            yield Edit(file.path, lambda text: _with_lines(text, lines, file.text), validate=validate)
