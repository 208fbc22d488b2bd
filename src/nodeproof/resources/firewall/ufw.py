"""Rules that ufw loads.

The `ufw` command is not used: it replaces a rule that differs only in its verdict, and reloads the user's chains to
insert one, so its changes could not be undone exactly. The entry that it would write is put in user.rules instead.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

from nodeproof import probe
from nodeproof.facts import Facts
from nodeproof.facts.cache import by_answers
from nodeproof.formats.firewall import iptables, ufw
from nodeproof.formats.firewall.chains import Chain, Hit
from nodeproof.resources.firewall import commands
from nodeproof.resources.firewall.iptables import is_input, saved_edit, tried_out
from nodeproof.resources.firewall.owner import VERSIONS, Owner, Saved, Wish, is_enabled
from nodeproof.resources.kind import Rounds
from nodeproof.resources.remedy import Step

_DEFAULTS, _SWITCH = "/etc/default/ufw", "/etc/ufw/ufw.conf"
_NO_IPV6 = "*filter\n:INPUT DROP [0:0]\n-A INPUT -i lo -j ACCEPT\nCOMMIT\n"


def _path(part: str, version: int) -> str:
    return f"/etc/ufw/{part}{'6' * (version == 6)}.rules"


def _version(chain: Chain) -> int:
    return 4 if chain.family == "ip" else 6


def _user_chain(base: Chain) -> tuple[Chain, tuple[int, int]] | None:
    """The chain that holds the user's rules, and the path to it."""
    chain_prefix = ufw.prefix(_version(base))
    places = []
    for chain, target in (
        (base, f"{chain_prefix}-before-input"),
        (base.siblings.get(f"{chain_prefix}-before-input"), f"{chain_prefix}-user-input"),
    ):
        jumps = (n for n, rule in enumerate(chain.rules if chain else ()) if rule.text.split()[2:] == ["-j", target])
        if (index := next(jumps, None)) is None:
            return None
        places.append(index)
    return base.siblings[f"{chain_prefix}-user-input"], (places[0], places[1])


@by_answers
def _settings_in(facts: Facts) -> dict[str, str]:
    return ufw.settings("\n".join(file.text for file in map(facts.file, (_DEFAULTS, _SWITCH)) if file))


class Ufw(Owner):
    name = "ufw"
    first_round = (probe.read(_DEFAULTS), probe.read(_SWITCH))

    @cached_property
    def _settings(self) -> dict[str, str]:
        return _settings_in(self.facts)

    def _is_on(self, setting: str) -> bool:
        return self._settings.get(setting) in ("yes", "YES")

    def _input(self, chains: Sequence[Chain], version: int) -> Chain | None:
        return next((c for c in chains if is_input(c) and _version(c) == version and _user_chain(c)), None)

    @cached_property
    def _is_running(self) -> bool:
        return self._input(self.running, 4) is not None

    def rounds(self) -> Rounds:
        if self._is_running or self._is_on("ENABLED"):
            yield [probe.read(_path("user", version)) for version in VERSIONS]
        yield from super().rounds()

    @cached_property
    def _saved(self) -> dict[int, Saved]:
        at_boot = is_enabled("ufw", self.facts)
        if not self._is_on("ENABLED") or not (at_boot or self._is_running):
            return {}
        saved = {}
        for version in VERSIONS:
            files = [_path(part, version) for part in ("before", "after", "user")]
            if version == 6 and not self._is_on("IPV6"):
                saved[6] = Saved(_DEFAULTS, iptables.parse(_NO_IPV6, 6), "ufw", at_boot)
            else:
                skeleton = ufw.skeleton(version, self._settings)
                chains = tried_out(self.facts, version, files, skeleton, ufw.last_step(version))
                saved[version] = Saved(files[-1], chains, "ufw", at_boot)
        return saved

    def saved(self, version: int) -> Saved | None:
        return self._saved.get(version)

    def _shuts_out_ipv6(self, hit: Hit) -> bool:
        in_use = self._is_on("ENABLED") and not self._is_on("IPV6") and (self._is_running or bool(self._saved))
        is_its_chain = hit.base.tool.startswith("iptables") and hit.base.table == "filter"
        return in_use and is_its_chain and hit.base.family == "ip6" and not hit.rule

    def owns(self, hit: Hit) -> bool:
        if not is_input(hit.base) or not (found := _user_chain(hit.base)):
            return self._shuts_out_ipv6(hit)
        # A rule that somebody put into INPUT ahead of ufw's is plain iptables.
        return self.may_change(hit.base) and hit.path[0] >= found[1][0]

    def refusal(self, hit: Hit) -> str:
        if not is_input(hit.base) or not (found := _user_chain(hit.base)):
            return f"set IPV6=yes in {_DEFAULTS}, then `ufw reload`" if self._shuts_out_ipv6(hit) else ""
        if hit.path >= found[1]:
            return ""
        where = _path("before", _version(hit.base)) if self.owns(hit) else "INPUT"
        return f"that rule comes ahead of all that ufw can add: change it in {where}"

    def is_ban(self, hit: Hit) -> bool:
        if not hit.chain.name.endswith("-user-input") or not hit.rule:
            return False
        file = self.facts.file(_path("user", _version(hit.base)))
        return file is not None and not hit.region.sources - ufw.banned(file.text)

    def leads(self, version: int) -> bool:
        base = self._input(self.running, version)
        return base is not None and self.may_change(base)

    def steps(self, wish: Wish) -> Iterator[Step]:
        saved = self.saved(wish.version) if wish.saved else None
        base = self._input(saved.chains if saved else self.running, wish.version)
        if not base or not (found := _user_chain(base)):
            return
        chain, path = found
        inside = [hit.path[2] for hit in wish.obstacles if hit.base is base and hit.path[:2] == path]
        index = min(inside, default=len(chain.rules)) if wish.allow else 0
        rules = list(ufw.rules(wish.sparing(base, (*path, index)), wish.version, wish.protocol, wish.allow))
        if not saved:
            place = None if wish.allow and not inside else index
            yield from (commands.iptables_rule(chain, place, rule, self.facts) for _, rule in rules)
        elif file := self.facts.file(saved.file):
            before = [*ufw.headings(file.text, wish.version)[index:], ufw.END_OF_RULES][0]
            lines = [line for heading, rule in rules for line in (heading, f"-A {chain.name} {rule}", "")]
            yield saved_edit(file.path, file, wish.version, lines, before)
