"""A node's network interfaces and routes, for the kinds that need them."""

import ipaddress
import json
import re
from collections.abc import Mapping
from functools import lru_cache
from weakref import WeakKeyDictionary

from nodeproof import probe
from nodeproof.facts import Answer, Facts
from nodeproof.formats import ip
from nodeproof.formats.intervals import Intervals

ADDRESSES = probe.run("ip", "-json", "address")
ROUTES = {version: probe.run("ip", f"-{version}", "-json", "route") for version in (4, 6)}
_OWN_ADDRESS = re.compile(r',"prefsrc":"[0-9a-f.:]+"|,"expires":[0-9]+(?=[,}])')
"""All that tells one node's routes from its neighbour's."""
_known: WeakKeyDictionary[Facts, tuple[Answer, list[ip.Interface]]] = WeakKeyDictionary()


def interfaces_of(facts: Facts) -> list[ip.Interface]:
    """Many kinds ask, so the list is shared among them."""
    known = _known.get(facts)
    if known is None or known[0] is not facts.answers.get(ADDRESSES):
        links = ip.interfaces(facts.json(ADDRESSES))
        known = _known[facts] = facts.answers[ADDRESSES], links
    return known[1]


@lru_cache(maxsize=256)
def _sources(routes: str, version: int) -> Mapping[str, Intervals] | None:
    try:
        listed = json.loads(routes.strip() or "[]")  # older versions print nothing for an empty table
    except ValueError:
        return None
    return ip.sources_by_interface(listed, version)


def routed_sources(facts: Facts, version: int) -> Mapping[str, Intervals]:
    sources = _sources(_OWN_ADDRESS.sub("", facts.stdout(ROUTES[version])), version)
    return ip.sources_by_interface(facts.json(ROUTES[version]), version) if sources is None else sources


def ssh_address(facts: Facts) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """The node's end of the connection that nodeproof came in by."""
    try:
        return ipaddress.ip_address(str(facts.identity.get("ssh_connection", "")).split()[2].partition("%")[0])
    except (IndexError, ValueError):
        return None
