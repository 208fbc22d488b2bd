"""Rules that firewalld loads.

Runtime and permanent rules change apart: a reload would drop other people's runtime rules, and saving the runtime
would keep them for good.
"""

import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
from xml.etree.ElementTree import Element

from nodeproof import probe
from nodeproof.facts import File, NoEvidence, NotCollected
from nodeproof.formats.firewall import firewalld
from nodeproof.formats.firewall.chains import Action, Chain, Hit
from nodeproof.formats.firewall.region import Region
from nodeproof.formats.intervals import Intervals
from nodeproof.resources.firewall.iptables import is_input
from nodeproof.resources.firewall.owner import VERSIONS, Owner, Saved, Wish, is_enabled
from nodeproof.resources.kind import Rounds
from nodeproof.resources.remedy import Command, Edit, Step, other_tools_mark

_OWN, _SHIPPED = "/etc/firewalld", "/usr/lib/firewalld"
_SETTINGS, _DIRECT = f"{_OWN}/firewalld.conf", f"{_OWN}/direct.xml"
_ZONE_PARTS = f"{_OWN}/zones/*/*.xml"
_STATE = probe.run("firewall-cmd", "--state")
_VERSION = probe.run("firewall-offline-cmd", "--version")
# Only these lines are read, because connection profiles hold passwords.
_PROFILES = probe.run(
    "grep",
    *("-rsHE", "^(zone|ZONE|interface-name|DEVICE)="),
    *("/etc/NetworkManager/system-connections", "/etc/sysconfig/network-scripts"),
)
_BRIDGES = {"docker0": "docker", "br-+": "docker", "virbr+": "libvirt"}
_FIRST_PRIORITY = -32768


def _bare(chain: str) -> str:
    """The name without the prefix that only the nftables backend gives it."""
    return chain.removeprefix("filter_")


def _in_its_table(chain: Chain) -> bool:
    return (chain.family, chain.table, chain.hook, chain.kind) == ("inet", "firewalld", "input", "filter")


def _rich_rules(zone: str) -> probe.Probe:
    return probe.run("firewall-cmd", f"--zone={zone}", "--list-rich-rules")


def _service_files(name: str) -> list[str]:
    return [f"{directory}/services/{name}.xml" for directory in (_OWN, _SHIPPED)]


def _written(wish: Wish, region: Region, needed: Region, rank: int) -> Iterator[tuple[str, str]]:
    """Rich rules, as text and as XML. One that is not needed may be there already, and an undo would remove it."""
    start = f'priority="{rank}" ' * bool(rank) + f'family="ipv{wish.version}"'
    verdict = "accept" if wish.allow else "drop"
    for sources, ports in region.boxes:
        for network in sources.networks(wish.version):
            for span in (Intervals((span,)) for span in ports.spans):
                if needed & Region.box(Intervals.network(network), span):
                    source, port = f'source address="{network}"', f'port port="{span}" protocol="{wish.protocol}"'
                    yield (
                        f"rule {start} {source} {port} {verdict}",
                        f"<rule {start}><{source}/><{port}/><{verdict}/></rule>",
                    )


class Firewalld(Owner):
    name = "firewalld"
    first_round = (probe.read(_SETTINGS),)

    @cached_property
    def _settings(self) -> dict[str, str]:
        file = self.facts.file(_SETTINGS)
        return dict(re.findall(r"^\s*(\w+)\s*=\s*(\S+)", file.text if file else "", re.MULTILINE))

    @cached_property
    def _candidates(self) -> list[Chain]:
        """The input chains that are firewalld's if it runs. With none, it is not asked, which is slow."""
        if chains := list(filter(_in_its_table, self.running)):
            return chains
        shared = [chain for chain in self.running if is_input(chain) and chain.rules]
        if shared and self._settings and self._settings.get("FirewallBackend") != "nftables":
            return shared
        # Its settings may have been edited since it started.
        return [chain for chain in shared if "INPUT_direct" in chain.siblings]

    @cached_property
    def _inputs(self) -> list[Chain]:
        """Empty unless it says that it runs."""
        if not self._candidates:
            return []
        try:
            state = self.facts.output(_STATE)
        except NotCollected:  # a saved run of an older version
            return [chain for chain in self._candidates if _in_its_table(chain) or "INPUT_direct" in chain.siblings]
        return self._candidates if state and not state.status else []

    def _is_its_input(self, chain: Chain) -> bool:
        return _in_its_table(chain) or any(chain is known for known in self._inputs)

    @cached_property
    def _in_use(self) -> bool:
        return bool(self._inputs) or is_enabled("firewalld", self.facts)

    def rounds(self) -> Rounds:
        if self._candidates:
            yield [_STATE]
        if not self._in_use:
            return
        globs = (f"{top}/{kind}/*.xml" for top in (_SHIPPED, _OWN) for kind in ("zones", "policies", "ipsets"))
        yield [*map(probe.read_all, globs), probe.stat_all(_ZONE_PARTS), probe.read(_DIRECT), _PROFILES]
        texts = "".join(file.text for kind in ("zones", "policies") for file in self._files(kind).values())
        services = sorted(set(re.findall(r'<service name="([^"/]+)"', texts)))
        ranked = [_rich_rules(zone) for zone in self._files("zones") if self._has_early_rules(zone)]
        yield [*(probe.read(path) for name in services for path in _service_files(name)), *ranked]
        yield from super().rounds()

    def _files(self, kind: str) -> dict[str, File]:
        """By name. The host's own file replaces the one that was shipped."""
        files = (file for top in (_SHIPPED, _OWN) for file in self.facts.files(f"{top}/{kind}/*.xml"))
        return {posixpath.basename(file.path).removesuffix(".xml"): file for file in files}

    def _parsed(self, kind: str) -> dict[str, Element]:
        return {name: firewalld.parse(file.text, file.path) for name, file in self._files(kind).items()}

    def _service(self, name: str) -> Element | None:
        file = next(filter(None, map(self.facts.file, _service_files(name))), None)
        return firewalld.parse(file.text, file.path) if file else None

    def _assigned(self, default_zone: str) -> dict[str, str]:
        """NetworkManager, Docker and libvirt put their interfaces in zones themselves."""
        profiles: dict[str, dict[str, str]] = {}
        output = self.facts.output(_PROFILES)
        lines = re.findall(r"^(.*):(zone|ZONE|interface-name|DEVICE)=(.*)$", output.stdout if output else "", re.M)
        for path, key, value in lines:
            if "/network-scripts/" not in path or re.fullmatch(r"ifcfg-.*(?<!\.bak)(?<!~)", posixpath.basename(path)):
                profiles.setdefault(path, {})["zone" if key.lower() == "zone" else "device"] = value.strip("\"' ")
        zoned = {path: profile for path, profile in profiles.items() if profile.get("zone")}
        for path, profile in zoned.items():
            if not profile.get("device") and profile["zone"] != default_zone:
                raise NoEvidence(f"{path} sets the zone {profile['zone']} and names no interface", "name it there")
        return {profile["device"]: profile["zone"] for profile in zoned.values() if profile.get("device")} | _BRIDGES

    @cached_property
    def _saved(self) -> Saved | None:
        if not self._in_use:
            return None
        if parts := self.facts.files(_ZONE_PARTS, probe.stat_all):
            raise NoEvidence(f"{parts[0].path}: zones in several files are not modelled", "merge them into one")
        settings = self._settings
        default_zone = settings.get("DefaultZone", "public")
        drifting = settings.get("AllowZoneDrifting") in ("yes", "true") and self.facts.stdout(_VERSION).startswith("0.")
        zones, policies, ipsets = map(self._parsed, ("zones", "policies", "ipsets"))
        assigned = self._assigned(default_zone)
        chains = firewalld.Configuration(
            zones, self._service, default_zone, policies, ipsets, assigned, drifting
        ).chains()
        if direct := self.facts.file(_DIRECT):
            parsed = firewalld.parse(direct.text, _DIRECT)
            shared = settings.get("FirewallBackend") == "iptables"
            added = [chain for version in VERSIONS for chain in firewalld.direct_chains(parsed, version, shared)]
            inputs = (rule.text or "" for rule in parsed.findall("rule") if rule.get("chain", "").startswith("INPUT"))
            if shared and any(re.search(r"-j\s+ACCEPT", text) for text in inputs):
                fix = "turn them into rich rules"
                raise NoEvidence(
                    f"accepts in {_DIRECT} skip the zones on the iptables backend; that is not modelled", fix
                )
            chains += added
        return Saved(_OWN, chains, "firewalld", is_enabled("firewalld", self.facts))

    def saved(self, version: int) -> Saved | None:
        return self._saved

    def owns(self, hit: Hit) -> bool:
        if not self._is_its_input(hit.base):
            return False
        # With the iptables backend, others add to the same chain.
        is_its_own = (
            hit.base.table == "firewalld"
            or hit.path[0] >= len(hit.base.rules) - 1
            or any(_bare(name).startswith("INPUT_") for name in hit.via)
        )
        return is_its_own and self._may_change(hit.base)

    def _may_change(self, base: Chain) -> bool:
        """The permanent configuration goes by the chain that it becomes."""
        return any(map(self.may_change, [base, *self._inputs] if base.tool == "firewalld" else [base]))

    def refusal(self, hit: Hit) -> str:
        if not self._is_its_input(hit.base) or not hit.rule:
            return ""
        if hit.base.tool != "firewalld" and not self._inputs:
            return "firewalld has left its rules behind, and does not answer: start it, or delete its table"
        names = list(map(_bare, hit.via))
        if policy := next((name for name in names if name.startswith("IN_policy_")), None):
            return f"change firewalld's policy {policy.removeprefix('IN_policy_')}"
        if "INPUT_direct" in names or (len(names) == 1 and hit.path[0] < len(hit.base.rules) - 1):
            return "that rule comes ahead of firewalld's zones: change it by hand"
        single = re.search(r'(?:saddr |source address="|-s )[0-9a-f.:]+(?:/32|/128)?[" ]', hit.rule.text)
        if single and hit.action is Action.BLOCK:
            return "that rule shuts out one address, as a ban does: lift it with `firewall-cmd --remove-rich-rule`"
        return ""

    def leads(self, version: int) -> bool:
        return any(map(self.may_change, self._inputs))

    def _has_early_rules(self, zone: str) -> bool:
        return any(chain.rules for chain in self.running if _bare(chain.name) == f"IN_{zone}_pre")

    def _rank(self, zone: str, wish: Wish) -> int:
        """The priority that wins. At 0, drops come ahead of accepts; at any other, the older rule is first."""
        if wish.saved:
            ranks = [firewalld.priority(rule) for rule in self._parsed("zones")[zone].findall("rule")]
        else:
            listed = self.facts.stdout(_rich_rules(zone)) if self._has_early_rules(zone) else ""
            ranks = [int(rank) for rank in re.findall(r'^rule priority="(-?\d+)"', listed, re.MULTILINE)]
        early = (f"IN_{zone}_pre", f"IN_{zone}_deny") if wish.allow else (f"IN_{zone}_pre",)
        return min([0, *ranks]) - 1 if any(_bare(hit.chain.name) in early for hit in wish.obstacles) else 0

    def steps(self, wish: Wish) -> Iterator[Step]:
        for zone, file in self._files("zones").items():
            jumps = [hit for hit in wish.jumps if self._is_its_input(hit.base) and _bare(hit.target) == f"IN_{zone}"]
            if not jumps or (rank := self._rank(zone, wish)) < _FIRST_PRIORITY:
                continue
            region = wish.sparing(jumps[0].base) if rank else wish.region
            needed = Region.union(hit.region for hit in jumps)
            # firewalld keeps one of two equal rules, so pruning the old would take the new. The next rank does as well.
            while any(text in wish.taken for text, _ in _written(wish, region, needed, rank)):
                rank += 1 if wish.allow and rank >= 0 else -1
            if rules := list(_written(wish, region, needed, rank)):
                yield self._step(zone, file, rules, wish)

    def _step(self, zone: str, file: File, rules: list[tuple[str, str]], wish: Wish) -> Step:
        path = f"{_OWN}/zones/{zone}.xml"
        # A running daemon can miss an edit and later write over it. Another tool's file is for the engine to refuse.
        if wish.saved and (wish.as_files or not self._inputs or other_tools_mark(file)):
            return Edit(path, lambda text: firewalld.with_rules(text or file.text, [xml for _, xml in rules]))
        start = ("firewall-cmd", *["--permanent"] * wish.saved, f"--zone={zone}")
        add, remove = ((*start, *(f"--{verb}-rich-rule={text}" for text, _ in rules)) for verb in ("add", "remove"))
        touches = (path, f"{path}.old") if wish.saved else ()
        return Command(add, snapshot=(*start, "--list-all"), undo=remove, touches=touches, adds=True)
