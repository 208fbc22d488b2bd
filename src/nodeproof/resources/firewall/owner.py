"""The contract with a tool that owns firewall rules: what it would load, and how to add a rule through it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from nodeproof import probe
from nodeproof.facts import Facts
from nodeproof.formats.firewall.region import Region
from nodeproof.formats.firewall.ruleset import Chain, Hit
from nodeproof.resources.remedy import Step

ENABLED_UNITS = "/etc/systemd/system/*.wants/*.service"


def is_enabled(unit: str, facts: Facts) -> bool:
    return any(link.path.endswith(f"/{unit}.service") for link in facts.files(ENABLED_UNITS, probe.stat_all))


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
    interfaces: tuple[str, ...]
    obstacles: tuple[Hit, ...] = ()
    """For an allow, the blocks in the owner's chains."""


class Owner:
    name: ClassVar[str]
    first_round: ClassVar[tuple[probe.Probe, ...]]

    def __init__(self, facts: Facts, running: Sequence[Chain], manage: Sequence[str]) -> None:
        self.facts, self.running, self.manage = facts, running, manage

    def saved(self) -> Saved | None:
        """What this tool would load. None if it is not in use."""
        raise NotImplementedError

    def owns(self, base: Chain) -> bool:
        """Whether apply may add rules to this base chain."""
        raise NotImplementedError

    def leads(self) -> bool:
        """Whether this tool is the host's firewall, and so the one to add a deny through."""
        raise NotImplementedError

    def steps(self, wish: Wish) -> Iterable[Step]:
        raise NotImplementedError

    def named(self, base: Chain) -> bool:
        return base.hook == "input" and (str(base) in self.manage or f"{base.family} {base.table}" in self.manage)
