"""What rules do to connections, in sentences."""

import itertools
from collections.abc import Iterable

from nodeproof.formats.firewall.chains import Hit
from nodeproof.formats.firewall.packet import ANY_PORT, CLIENT_PORTS, Leg, Packet
from nodeproof.formats.firewall.region import NOTHING, Region
from nodeproof.formats.firewall.ruleset import Outcome

_SHOWN = 3
_PARTS = {Leg.REQUEST: "", Leg.REPLY: " the replies of", Leg.LATER_IN: " all but the first packet to"}
_PARTS |= {Leg.LATER_OUT: " the data sent by"}


def describe(region: Region, declared: Region, version: int) -> str:
    """The ports, and the sources too if they are only some of those asked about."""
    ports = f"port{'s' * (not str(region.ports).isdigit())} {region.ports}"
    if region.sources == declared.sources:
        return ports
    networks = [str(network) for network in itertools.islice(region.sources.networks(version), _SHOWN + 1)]
    return f"{ports} from {', '.join(networks[:_SHOWN])}{' and more' * (len(networks) > _SHOWN)}"


def listed(sentences: Iterable[str]) -> str:
    unique = list(dict.fromkeys(sentences))
    return "; ".join(unique[:_SHOWN]) + (f"; and {len(unique) - _SHOWN} more" if len(unique) > _SHOWN else "")


def asked_about(outcomes: dict[Packet, Outcome]) -> Region:
    return Region.union(outcome.accepted | outcome.blocked | outcome.undecided for outcome in outcomes.values())


def part_of_connection(packet: Packet) -> str:
    """Words that go between a verb and the ports."""
    if not packet.leg.is_discovery:
        return _PARTS[packet.leg]
    return f" {'ARP' if packet.version == 4 else 'IPv6 neighbour discovery'}, and so"


def _source_ports(packet: Packet) -> str:
    ports = packet.client_ports
    return "" if ports in (CLIENT_PORTS, ANY_PORT) else f" for source port{'s' * (not str(ports).isdigit())} {ports}"


def sentences_about(hits: Iterable[Hit], verb: str, outcomes: dict[Packet, Outcome], version: int) -> list[str]:
    """One sentence for a rule, however many interfaces and jumps lead to it, about the first packet that it meets."""
    regions: dict[tuple[str, str, str], list[Region]] = {}
    for hit in sorted(hits, key=lambda hit: hit.packet.leg.value):
        regions.setdefault((str(hit), part_of_connection(hit.packet), _source_ports(hit.packet)), []).append(hit.region)
    declared, sentences = asked_about(outcomes), []
    told: dict[tuple[str, str], Region] = {}
    for (rule, part, source_ports), parts in regions.items():
        if region := Region.union(parts) - told.get((rule, source_ports), NOTHING):
            told[rule, source_ports] = told.get((rule, source_ports), NOTHING) | region
            sentences.append(f"{rule} {verb}{part} {describe(region, declared, version)}{source_ports}")
    return sentences
