"""Rules of iptables, either kind, that netfilter-persistent or iptables-services loads."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from nodeproof import probe
from nodeproof.facts import Facts, File, NoEvidence, Output
from nodeproof.facts.cache import by_answers
from nodeproof.formats.firewall import iptables
from nodeproof.formats.firewall.chains import Chain, Hit
from nodeproof.formats.firewall.region import Region
from nodeproof.formats.intervals import Intervals
from nodeproof.resources.firewall import commands, host_names, kernel
from nodeproof.resources.firewall.owner import VERSIONS, Owner, Saved, Wish, is_enabled
from nodeproof.resources.remedy import Edit, Step

_LAYOUTS = (
    {4: ("/etc/iptables/rules.v4", "netfilter-persistent"), 6: ("/etc/iptables/rules.v6", "netfilter-persistent")},
    {4: ("/etc/sysconfig/iptables", "iptables"), 6: ("/etc/sysconfig/ip6tables", "ip6tables")},
)
_SPANS_PER_RULE = 7  # multiport takes 15 numbers
# iptables itself reads the files, into a network namespace that ends with the command. Rules load only if the sets
# that they name exist, so empty ones are made there.
_LOAD = f"""tool=$1 first=$2 last=$3; shift 3
ipset restore 2>/dev/null
printf %s "$first" | "$tool-restore" || exit
for file; do "$tool-restore" ${{first:+--noflush}} <"$file" || exit; done
printf %s "$last" | "$tool-restore" --noflush && rules=$("$tool-save") || exit
printf '%s\\n' "$rules" | {kernel.WITHOUT_COUNTERS}"""
_TRY_OUT = """tool=$1 first=$2 last=$3; shift 3
{ ! grep -qs -e --match-set "$@" || ipset save | grep '^create'; } 2>/dev/null |
unshare --net sh -c "$0" sh "$tool" "$first" "$last" "$@\""""


def tried_out(facts: Facts, version: int, files: Sequence[str], first: str = "", last: str = "") -> list[Chain]:
    """The chains that files make, between two texts of rules."""
    return _tried_out(facts, version, tuple(files), first, last)


@by_answers
def _tried_out(facts: Facts, version: int, files: tuple[str, ...], first: str, last: str) -> list[Chain]:
    name = f"{kernel.FAMILIES[version]}tables"

    def names_in(_: Output) -> list[str]:
        return host_names.in_iptables_rules("\n".join(file.text for file in map(facts.file, files) if file))

    output = host_names.tried(("sh", "-c", _TRY_OUT, _LOAD, name, first, last, *files), names_in, facts)
    if not output or output.status:
        why = output.complaint if output else "there is no sh"
        raise NoEvidence(f"{' or '.join(files)} does not load: {why}", f"see `{name}-restore --test`")
    ipsets = kernel.ipsets_for([output.stdout], facts)
    return iptables.parse(output.stdout, version, kernel.default_tool(facts) or "iptables-nft", ipsets)


def saved_edit(
    path: str, file: File | None, version: int, lines: list[str], before: str, table: str = "filter"
) -> Edit:
    def change(text: str) -> str:
        block = "\n".join(lines)
        by_another_check = text.count(block) > (file.text.count(block) if file else 0)
        return text if by_another_check else iptables.with_rules(text, lines, before, table)

    validate = ("sh", "-c", f'{kernel.FAMILIES[version]}tables-restore --test <"$1"', "sh", "%s")
    return Edit(path, change, mode=None if file else 0o600, validate=validate)


def is_input(chain: Chain) -> bool:
    return chain.tool.startswith("iptables") and (chain.table, chain.name) == ("filter", "INPUT")


def _rules(wish: Wish, region: Region) -> Iterator[str]:
    for sources, ports in region.boxes:
        for span in sources.spans:
            networks = list(Intervals((span,)).networks(wish.version))
            origin = (
                f"-m iprange --src-range {networks[0][0]}-{networks[-1][-1]}" if networks[1:] else f"-s {networks[0]}"
            )
            for start in range(0, len(ports.spans), _SPANS_PER_RULE):
                listed = str(Intervals(ports.spans[start : start + _SPANS_PER_RULE])).replace("-", ":")
                rule = f"-p {wish.protocol} {origin} {'-m multiport --dports' if ',' in listed else '--dport'} {listed}"
                # Only first packets are dropped, so that open connections and the replies to outbound ones go on.
                first = "--syn" if wish.protocol == "tcp" else "-m conntrack --ctstate NEW"
                rule = (
                    rule if wish.allow else rule.replace(f"-p {wish.protocol}", f"! -i lo -p {wish.protocol} {first}")
                )
                yield f"{rule} -m comment --comment nodeproof -j {'ACCEPT' if wish.allow else 'DROP'}"


class Iptables(Owner):
    name = "iptables"
    first_round = tuple(probe.read(path) for layout in _LAYOUTS for path, _ in layout.values())

    def _input(self, chains: Sequence[Chain], version: int) -> Chain | None:
        wanted = (kernel.default_tool(self.facts), kernel.FAMILIES[version])
        return next((chain for chain in chains if is_input(chain) and (chain.tool, chain.family) == wanted), None)

    def _load(self, path: str, version: int) -> list[Chain]:
        return tried_out(self.facts, version, [path]) if self.facts.file(path) else []

    def _is_running(self, path: str, version: int) -> bool:
        """Distributions ship a file that most hosts never load, so its rules have to be among the running ones."""
        running = self._input(self.running, version)
        if not running or not running.rules or not (saved := self._input(self._load(path, version), version)):
            return False
        return bool({rule.text for rule in saved.rules} & {rule.text for rule in running.rules})

    @cached_property
    def _saved(self) -> dict[int, Saved]:
        if kernel.default_tool(self.facts):
            for layout in _LAYOUTS:
                present = {version: place for version, place in layout.items() if self.facts.file(place[0])}
                if any(
                    is_enabled(unit, self.facts) or self._is_running(path, v) for v, (path, unit) in present.items()
                ):
                    return {
                        version: Saved(path, self._load(path, version), unit, is_enabled(unit, self.facts))
                        for version, (path, unit) in layout.items()
                        if version not in present or is_enabled(unit, self.facts) or self._is_running(path, version)
                    }
        return {}

    def saved(self, version: int) -> Saved | None:
        return self._saved.get(version)

    def owns(self, hit: Hit) -> bool:
        return hit.base.tool.startswith("iptables") and (self.named(hit.base) if self.manage else is_input(hit.base))

    def to_replace(self, hit: Hit) -> Hit | None:
        return hit if hit.rule and "nodeproof" in hit.rule.text else None

    def leads(self, version: int) -> bool:
        if not kernel.default_tool(self.facts) or not self.may_change(self._empty_input(version)):
            return False
        return not kernel.has_nft(self.facts) or any(map(self.saved, VERSIONS))

    def _empty_input(self, version: int) -> Chain:
        return Chain(kernel.FAMILIES[version], "filter", "INPUT", kernel.default_tool(self.facts) or "", "input")

    def steps(self, wish: Wish) -> Iterator[Step]:
        saved = self.saved(wish.version) if wish.saved else None
        if not wish.allow:
            base = self._input(saved.chains if saved else self.running, wish.version) or self._empty_input(wish.version)
            if not saved and base.tool == "iptables-nft" and kernel.has_nft(self.facts):
                # iptables would make them itself, but could not take them away again.
                yield from commands.nft_input_chain(base.family, "filter", "INPUT", self.facts)
            yield from self._add(base, 0, list(_rules(wish, wish.region)), saved, wish.version)
            return
        for base in {id(hit.base): hit.base for hit in wish.obstacles}.values():
            # Right ahead of the first block, so that all that comes earlier, such as fail2ban's jumps, still counts.
            index = min(hit.path[0] for hit in wish.obstacles if hit.base is base)
            yield from self._add(base, index, list(_rules(wish, wish.sparing(base, (index,)))), saved, wish.version)

    def _add(self, base: Chain, index: int, rules: list[str], saved: Saved | None, version: int) -> Iterator[Step]:
        if not saved:
            place = None if 0 < len(base.rules) <= index else index
            yield from (commands.iptables_rule(base, place, rule, self.facts) for rule in rules)
            return
        file = self.facts.file(saved.file)
        known = iptables.rule_lines(file.text if file else "", base.name, base.table)
        if known is not None and len(known) == len(base.rules):
            lines, before = [f"-A {base.name} {rule}" for rule in rules], "".join(known[index : index + 1])
        else:
            lines, before = [f"-I {base.name} {index + 1} {rule}" for rule in rules], ""
        yield saved_edit(saved.file, file, version, lines, before, base.table)
