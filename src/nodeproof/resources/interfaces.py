"""A node's network interfaces and routes, for the kinds that need them."""

import ipaddress

from nodeproof import probe
from nodeproof.facts import Facts
from nodeproof.formats import ip
from nodeproof.formats.intervals import Intervals

ADDRESSES = probe.run("ip", "-json", "address")
ROUTES = {version: probe.run("ip", f"-{version}", "-json", "route") for version in (4, 6)}


def interfaces_of(facts: Facts) -> list[ip.Interface]:
    return ip.interfaces(facts.json(ADDRESSES))


def routed_sources(facts: Facts, version: int) -> dict[str, Intervals]:
    has_routes = facts.stdout(ROUTES[version]).strip()  # older versions print nothing for an empty table
    return ip.sources_by_interface(facts.json(ROUTES[version]) if has_routes else [], version)


def ssh_address(facts: Facts) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """The node's end of the connection that nodeproof came in by."""
    try:
        return ipaddress.ip_address(str(facts.identity.get("ssh_connection", "")).split()[2].partition("%")[0])
    except (IndexError, ValueError):
        return None
