"""Whether a host's name leads to it. Frameworks publish that name, or its address, for other ranks to dial."""

import contextlib
import ipaddress
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

from nodeproof import probe
from nodeproof.facts import NoEvidence
from nodeproof.formats import FormatError, hosts_file
from nodeproof.formats.hostlist import fold
from nodeproof.formats.hosts_file import IP
from nodeproof.formats.intervals import Network
from nodeproof.resources.interfaces import interfaces_of, ssh_address
from nodeproof.resources.kind import Fleet, Node
from nodeproof.resources.network.spec import NetworkSpec
from nodeproof.resources.remedy import Edit, Remedy
from nodeproof.resources.verdict import Verdict, failed, passed, warned, worst
from nodeproof.results import Status

_HOSTS = "/etc/hosts"
_OWN = probe.script("names")
_PEERS_ASKED = 16
_SHOWN = 3


@dataclass(frozen=True)
class _Answer:
    addresses: tuple[IP, ...]
    error: str

    @cached_property
    def dialled(self) -> list[IP]:
        """The first address, and the first for programs that ask for IPv4 alone."""
        return list(
            dict.fromkeys([*self.addresses[:1], *[address for address in self.addresses if address.version == 4][:1]])
        )


@lru_cache(maxsize=1024)
def _answer(addresses: tuple[str, ...], error: str) -> _Answer:
    """Neighbours in the ring ask about the same peers."""
    return _Answer(tuple(map(ipaddress.ip_address, addresses)), error)


def _ring(fleet: Fleet) -> tuple[list[str], dict[str, int]]:
    hosts = [name for name in fleet.selected if fleet.roles[name].spec("network", NetworkSpec).hostname]
    return hosts, {name: place for place, name in enumerate(hosts)}


def _places_by_lower_name(fleet: Fleet) -> dict[str, list[int]]:
    places = defaultdict(list)
    for name, place in fleet.once(_ring)[1].items():
        places[name.lower()].append(place)
    return dict(places)


def _peers(node: Node) -> list[str]:
    """The next few in a ring, and the first, which is mostly the head node. Asking about all would be quadratic."""
    hosts, places = node.fleet.once(_ring)
    following = (hosts[(places[node.name] + step) % len(hosts)] for step in range(1, _PEERS_ASKED + 1))
    return sorted({hosts[0], *following} - {node.name})


def probes(node: Node) -> list[probe.Probe]:
    peers = _peers(node)
    return [_OWN, probe.read(_HOSTS), *([probe.script("names", *peers)] if peers else [])]


def _answers(node: Node, query: probe.Probe) -> dict[str, _Answer | None]:
    """By lower-case name; None where the resolver was too slow."""
    try:
        return {
            name.lower(): resolved and _answer(tuple(resolved["addresses"]), resolved["error"])
            for name, resolved in node.facts.json(query)["names"].items()
        }
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise FormatError(f"the resolver's answer ({error!r})") from None


def _own_names(node: Node) -> list[str]:
    answer = node.facts.json(_OWN)
    return list(dict.fromkeys((answer["hostname"].lower(), answer["fqdn"].lower())))


def _holders(fleet: Fleet) -> dict[IP, list[str]]:
    """The nodes that have each address. One entry stands for a machine that the inventory lists twice."""
    holders: dict[IP, dict[str, str]] = defaultdict(dict)
    for node in fleet.nodes.values():
        with contextlib.suppress(NoEvidence, FormatError):
            for address in (address for link in interfaces_of(node.facts) for address in link.addresses):
                holders[address.ip].setdefault(node.facts.identity["hostname"], node.name)
    return {address: list(names.values()) for address, names in holders.items()}


def _published(fleet: Fleet) -> dict[str, tuple[list[str], set[IP]]]:
    """Each node's names, and the addresses that lead to it alone."""
    found, holders = {}, fleet.once(_holders)
    for node in fleet.nodes.values():
        with contextlib.suppress(NoEvidence, FormatError):
            local = (address.ip for link in interfaces_of(node.facts) for address in link.addresses)
            addresses = {candidate for candidate in local if not candidate.is_loopback and len(holders[candidate]) == 1}
            # A node that calls itself localhost is told so by its own check.
            found[node.name] = [name for name in _own_names(node) if not name.startswith("localhost")], addresses
    return found


def _seen_by_peers(name: str, fleet: Fleet) -> set[IP]:
    """Where a lower-case name leads for the nodes that looked it up."""
    hosts, seen = fleet.once(_ring)[0], set[IP]()
    places = fleet.once(_places_by_lower_name).get(name, [])
    before = (hosts[(place - step) % len(hosts)] for place in places for step in range(1, _PEERS_ASKED + 1))
    for node in (fleet.nodes[host] for host in (hosts if 0 in places else set(before)) if host in fleet.nodes):
        with contextlib.suppress(NoEvidence, FormatError):
            if answer := _answers(node, probe.script("names", *_peers(node))).get(name):
                seen.update(answer.dialled)
    return seen


def _flaw(address: IP, node: Node) -> str | None:
    """Why peers cannot reach this node at an address."""
    if address.is_loopback or address.is_link_local:
        return "a loopback address" if address.is_loopback else "a link-local address"
    links = [link for link in interfaces_of(node.facts) if any(assigned.ip == address for assigned in link.addresses)]
    if not links:
        return "which is not an address of this node"
    if len(node.fleet.once(_holders).get(address, ())) > 1:
        return f"an address on {links[0].name} that other nodes have too"
    return None if any(link.running for link in links) else f"on {links[0].name}, which is down"


def _is_own(hostname: str, name: str) -> bool:
    return name.lower().partition(".")[0] == hostname.lower().partition(".")[0]


def _own_entries(text: str, hostname: str) -> Iterator[hosts_file.Entry]:
    """The file may list the whole cluster, so only the lines that hold the name are parsed."""
    text, short = text.lower() + "\n", hostname.lower().partition(".")[0]
    start, number = 0, 1
    while -1 < (found := text.find(short, start)) < len(text):
        number += text.count("\n", start, found)
        end = text.index("\n", found) + 1
        for entry in hosts_file.entries(text[text.rfind("\n", 0, found) + 1 : end], partial(_is_own, hostname)):
            yield entry._replace(line=number)
        start, number = end, number + 1


def _best_address(subnets: Sequence[Network], listed: Sequence[IP], node: Node) -> IP | None:
    usable = [
        address.ip for link in interfaces_of(node.facts) for address in link.addresses if not _flaw(address.ip, node)
    ]
    inside = [address for address in usable if not subnets or any(address in subnet for subnet in subnets)]
    seen = _seen_by_peers(_own_names(node)[0], node.fleet)
    for choice in (listed[:1], seen.intersection(usable), inside, {ssh_address(node.facts)}.intersection(inside)):
        if len(choice) == 1:
            return next(iter(choice))
    return None


def _fixing(subnets: Sequence[Network], node: Node, looped: bool) -> tuple[str, str, Remedy | None]:
    """Where /etc/hosts is at fault, what to do, and the edit if it is a safe one."""
    hostname = node.facts.json(_OWN)["hostname"]
    if hostname.lower().startswith("localhost"):
        return "", "give the node a name of its own", None
    file = node.facts.file(_HOSTS)
    text, is_own = file.text if file else "", partial(_is_own, hostname)
    entries = list(_own_entries(text, hostname))
    wrong = [entry for entry in entries if _flaw(entry.address, node)]
    where = f" ({', '.join(f'{_HOSTS}:{entry.line}' for entry in wrong)})" if wrong else ""
    if not looped or not wrong or not all(entry.address.is_loopback for entry in wrong):
        return where, f"make DNS or {_HOSTS} give the node's address on the cluster's network", None
    address = _best_address(subnets, [entry.address for entry in entries if entry not in wrong], node)
    fix = f"in {_HOSTS}, move {hostname} from loopback to {address or 'its address on the job network'}"
    if "manage_etc_hosts" in text:
        return where, f"{fix}; cloud-init rewrites the file at boot, so change its template or turn that off", None
    if address is None:
        return where, f"{fix}; apply can once network.cluster_subnet leaves one address to choose", None
    edit = Edit(_HOSTS, lambda old: hosts_file.off_loopback(old, is_own, hostname, address))
    effect = f"A service that listens on the name {hostname} will be reachable from the network once it restarts."
    return where, fix, Remedy((edit,), effect)


def judge_own(subnets: Sequence[Network], node: Node) -> Verdict:
    answers = _answers(node, _OWN)
    verdicts = []
    for index, name in enumerate(_own_names(node)):
        if (answer := answers[name]) is None:
            raise NoEvidence(f"the resolver gave no answer for {name} in time", "check the node's name servers")
        called = f"the full name, {name}," if index else name
        looped = [address for address in answer.addresses if address.is_loopback]
        flaws = [(address, flaw) for address in looped or answer.dialled if (flaw := _flaw(address, node))]
        if flaws or not answer.addresses:
            where, fix, remedy = _fixing(subnets, node, bool(looped))
            actual = str(flaws[0][0]) if flaws else "no address"
            found = f"resolves to {actual}, {flaws[0][1]}" if flaws else f"does not resolve: {answer.error}"
            return failed(actual, f"{called} {found}{where}", fix, remedy)
        if subnets and not any(address in subnet for address in answer.dialled for subnet in subnets):
            message = f"{called} resolves to {answer.dialled[0]}, outside network.cluster_subnet, and jobs dial that"
            verdicts.append(warned(answer.dialled[0], message, "point it at the job network, unless peers reach both"))
    return worst(passed("routable"), *verdicts)


def _views_of_peers(node: Node) -> Iterator[tuple[str, str | None]]:
    """Each peer whose name was looked up, and what is wrong with the answer."""
    peers, published = _peers(node), node.fleet.once(_published)
    answers = _answers(node, probe.script("names", *peers)) if peers else {}
    for peer in peers:
        if peer not in published:
            continue
        names, usable = published[peer]
        for name in names:
            if name not in answers:
                continue
            if (answer := answers[name]) is None:
                raise NoEvidence(f"the resolver gave no answer for {name} in time", "check the node's name servers")
            if wrong := [address for address in answer.dialled if address not in usable]:
                yield peer, f"{name} resolves here to {wrong[0]}, which does not lead to {peer}"
            else:
                yield peer, None if answer.addresses else f"{name} does not resolve here: {answer.error}"


def judge_peers(node: Node) -> Verdict:
    views = list(_views_of_peers(node))
    if not views:
        return Verdict(Status.SKIP, message="no other node in this run has a host name that the inventory knows it by")
    if wrong := [(peer, message) for peer, message in views if message]:
        more = f"; and {len(wrong) - _SHOWN} more" * (len(wrong) > _SHOWN)
        message = "; ".join(message for _, message in wrong[:_SHOWN]) + more
        return failed(f"wrong for {fold({peer for peer, _ in wrong})}", message, f"correct {_HOSTS} here, or DNS")
    return passed("each peer's own address")
