"""The `firewall` key of a role."""

import ipaddress
import re
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, Field

from nodeproof.formats.firewall.region import Region
from nodeproof.formats.intervals import Intervals, Network
from nodeproof.resources.schema import Networks, Ports, Schema, one_of, one_or_many

_ANYWHERE = (ipaddress.ip_network("0.0.0.0/0"), ipaddress.ip_network("::/0"))


@lru_cache(maxsize=1024)
def _region(sources: tuple[Network, ...], ports: Intervals, version: int) -> Region:
    ranges = (Intervals.network(network) for network in sources if network.version == version)
    return Region.box(Intervals.of(span for addresses in ranges for span in addresses.spans), ports)


class Connections(Schema):
    ports: Ports
    """One port, a range like 2048-65000, or a list of them."""
    proto: Annotated[str, one_of("tcp", "udp")] = "tcp"
    """The protocol."""
    sources: Networks = Field(_ANYWHERE, alias="from")
    """0.0.0.0/0 is IPv4 only. Left out, anywhere, over IPv4 and IPv6."""

    def region(self, version: int) -> Region:
        return _region(self.sources, self.ports, version)

    @property
    def name(self) -> str:
        return f"{self.proto}:{self.ports}:{','.join(map(str, self.sources))}"


def _chain_name(text: str) -> str:
    words = text.split()
    if not re.fullmatch(r" *(inet|ip|ip6)( +[A-Za-z_.][A-Za-z0-9_./-]*){1,2} *", text):
        raise ValueError(f"{text!r} is not a chain like `inet filter input`, or a table like `inet filter`")
    return " ".join(words)


class FirewallSpec(Schema):
    allow: Annotated[tuple[Connections, ...], one_or_many] = ()
    """New inbound connections that must get in, on every port and from every source named."""
    deny: Annotated[tuple[Connections, ...], one_or_many] = ()
    """Those that must not. Where an entry of each list matches, `allow` wins."""
    manage: Annotated[tuple[Annotated[str, AfterValidator(_chain_name)], ...], one_or_many] = ()
    """Tables or input chains that apply may add to: `inet guard`, `ip filter INPUT`. Left out, the host's main one."""

    def allowed(self, protocol: str, version: int) -> Region:
        return Region.union(entry.region(version) for entry in self.allow if entry.proto == protocol)
