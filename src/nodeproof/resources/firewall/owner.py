"""The contract with a tool that owns firewall rules: what it would load, and how to add a rule through it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from nodeproof import probe
from nodeproof.facts import Facts
from nodeproof.facts.cache import by_answers
from nodeproof.formats.firewall.chains import Chain, Hit
from nodeproof.formats.firewall.region import Region
from nodeproof.resources.kind import Rounds
from nodeproof.resources.remedy import Step

ENABLED_UNITS = "/etc/systemd/system/*.wants/*.service"
VERSIONS = (4, 6)


@by_answers
def _enabled(facts: Facts) -> frozenset[str]:
    return frozenset(link.path.rpartition("/")[2] for link in facts.files(ENABLED_UNITS, probe.stat_all))


def is_enabled(unit: str, facts: Facts) -> bool:
    return f"{unit}.service" in _enabled(facts)


@dataclass(frozen=True)
class Saved:
    file: str
    chains: list[Chain]
    unit: str
    at_boot: bool
    """If not, only a reload brings these rules in."""


@dataclass(frozen=True)
class Wish:
    """Rules to add, to the running ruleset or to the saved one."""

    allow: bool
    protocol: str
    version: int
    region: Region
    saved: bool
    obstacles: tuple[Hit, ...] = ()
    """What decides these connections the other way now."""
    jumps: tuple[Hit, ...] = ()
    """The jumps that the wrongly decided connections take."""
    kept: tuple[Hit, ...] = ()
    """Blocks that must go on blocking, such as bans."""
    as_files: bool = False
    """The saved rules are wanted for an image, where no command can run."""
    taken: str = ""
    """The commands by which earlier applies added rules."""

    def sparing(self, base: Chain, place: tuple[int, ...] = ()) -> Region:
        """The region for a rule at this place, which must not overrule a kept block further on."""
        later = (hit for hit in self.kept if hit.base is base and hit.path >= place)
        return self.region - Region.union(hit.region for hit in later)


class Owner:
    name: ClassVar[str]
    first_round: ClassVar[tuple[probe.Probe, ...]]

    def __init__(self, facts: Facts, running: Sequence[Chain], manage: Sequence[str]) -> None:
        self.facts, self.running, self.manage = facts, running, manage

    def rounds(self) -> Rounds:
        for version in VERSIONS:
            yield from self.facts.needs(lambda: self.saved(version))  # noqa: B023

    def saved(self, version: int) -> Saved | None:
        """What this tool would load. None if it is not in use."""
        raise NotImplementedError

    def owns(self, hit: Hit) -> bool:
        """Whether the rule is this tool's, in a chain that apply may add to."""
        raise NotImplementedError

    def refusal(self, hit: Hit) -> str:
        """What to do by hand, if no rule added through this tool can or should overrule that one."""
        return ""

    def is_ban(self, hit: Hit) -> bool:
        """Whether an intrusion blocker added the rule through this tool."""
        return False

    def to_replace(self, hit: Hit) -> Hit | None:
        """The obstacle that puts a new rule in this one's place. None if no apply can have added it."""
        return hit

    def leads(self, version: int) -> bool:
        """Whether this tool is the running firewall, and so the one to add a deny through."""
        raise NotImplementedError

    def steps(self, wish: Wish) -> Iterable[Step]:
        raise NotImplementedError

    def named(self, base: Chain) -> bool:
        return base.hook == "input" and (str(base) in self.manage or f"{base.family} {base.table}" in self.manage)

    def may_change(self, base: Chain) -> bool:
        """For the tool's own input chain, which `manage` can rule out."""
        return not self.manage or self.named(base)
