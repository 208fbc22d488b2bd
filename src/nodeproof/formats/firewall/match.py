"""What a test in a rule says about a region of connections, with its doubts."""

from collections.abc import Iterable
from typing import NamedTuple

from nodeproof.formats.firewall.region import EVERYTHING, NOTHING, Region
from nodeproof.formats.intervals import Intervals


class Match(NamedTuple):
    """The connections that certainly match, and those that may."""

    surely: Region
    possibly: Region
    doubt: str = ""
    client_ports: Intervals = Intervals()
    """Source ports that were tested. Asking again, for these and for the others, removes that doubt."""

    @classmethod
    def exactly(cls, region: Region | bool) -> "Match":
        region = region if isinstance(region, Region) else EVERYTHING if region else NOTHING
        return cls(region, region)

    @classmethod
    def unmodelled(cls, what: str) -> "Match":
        return cls(NOTHING, EVERYTHING, what)

    @classmethod
    def agreed(cls, answers: Iterable[bool], what: str) -> "Match":
        """From the answer for each value that a field may have."""
        distinct = set(answers)
        return cls.exactly(distinct.pop()) if len(distinct) == 1 else cls.unmodelled(what)

    @classmethod
    def any_of(cls, matches: Iterable["Match"]) -> "Match":
        listed = [match for match in matches if match.possibly]
        doubt = next((match.doubt for match in listed if match.doubt), "")
        possibly = Region.union(match.possibly for match in listed)
        if not doubt:
            return cls(possibly, possibly)
        client_ports = next((match.client_ports for match in listed if match.client_ports), Intervals())
        return cls(Region.union(match.surely for match in listed), possibly, doubt, client_ports)

    def both(self, other: "Match") -> "Match":
        possibly = self.possibly & other.possibly
        doubt = self.doubt or other.doubt
        surely = self.surely & other.surely if doubt else possibly
        return Match(surely, possibly, doubt, self.client_ports or other.client_ports)

    def negated(self) -> "Match":
        return self._replace(surely=EVERYTHING - self.possibly, possibly=EVERYTHING - self.surely)
