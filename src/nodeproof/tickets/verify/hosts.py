"""From the names and addresses in a log to hosts of the inventory, by comparing text: nothing is resolved."""

import contextlib
import ipaddress
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from nodeproof.commands.cluster import Cluster
from nodeproof.facts import Facts, NoEvidence
from nodeproof.formats import FormatError
from nodeproof.resources import interfaces
from nodeproof.resources.traits import has_gpus
from nodeproof.tickets.logs.clues import is_address, is_this_host

MOST_GUESSED = 64


def _spelled(name: str) -> str:
    return str(ipaddress.ip_address(name)) if is_address(name) else name.lower().rstrip(".")


class Directory:
    """A name that several hosts share, as they do a container bridge's address, is nobody's."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._exact: dict[str, set[str]] = defaultdict(set)
        self._short: dict[str, set[str]] = defaultdict(set)
        for host, target in cluster.site.everyone.items():
            self._add(host, [host, target.endpoint.address])

    def _add(self, host: str, names: Iterable[str]) -> None:
        for name in (_spelled(name) for name in names if name and not is_this_host(name)):
            self._exact[name].add(host)
            if not is_address(name):
                self._short[name.partition(".")[0]].add(host)

    def _add_facts(self, host: str, facts: Facts) -> None:
        self._add(host, [str(facts.identity.get("hostname", ""))])
        with contextlib.suppress(NoEvidence, FormatError):
            self._add(host, (str(address.ip) for link in interfaces.interfaces_of(facts) for address in link.addresses))

    def find(self, name: str) -> str | None:
        if name in self._cluster.site.everyone:
            return name
        name = _spelled(name)
        hosts = self._exact.get(name)
        if not hosts and not is_address(name):
            # cn01.other.example is not cn01.site.example, but either may be called cn01.
            hosts = self._exact.get(name.partition(".")[0]) if "." in name else self._short.get(name)
        return next(iter(hosts)) if hosts and len(hosts) == 1 else None

    def learn(self, names: Collection[str]) -> None:
        """Look further while any of these is unknown: in the saved facts, then on the nodes."""
        cluster = self._cluster
        if not all(map(self.find, names)):
            for host in cluster.site.everyone:
                if facts := cluster.history.earlier(host, interfaces.ADDRESSES):
                    self._add_facts(host, facts)
        if not all(map(self.find, names)):
            cluster.say("Asking the nodes for their own names and addresses")
            for host, facts in cluster.survey(also=[interfaces.ADDRESSES], skip=("*",)).facts.items():
                self._add_facts(host, facts)


@dataclass
class Place:
    """Where a cause is looked for."""

    named: list[str] = field(default_factory=list)
    """The job is known to have used these."""
    guessed: list[str] = field(default_factory=list)
    """It may have used these."""
    strangers: list[str] = field(default_factory=list)
    """Named by the log, but not in the inventory."""
    left_out: list[str] = field(default_factory=list)
    """By -l."""
    incomplete: bool = False
    """The job had other nodes, and the cluster is too large to look at them all."""
    cluster_kinds: frozenset[str] = frozenset()
    """The kinds whose checks, wherever they are reported, are about every node."""

    @property
    def hosts(self) -> list[str]:
        return [*self.named, *self.guessed]


def compute_nodes(cluster: Cluster) -> list[str]:
    targets = cluster.site.targets
    return [host for host, target in targets.items() if has_gpus(target.role)] or list(targets)


def place_of(names: Iterable[str], directory: Directory, cluster: Cluster, limited: bool, several: bool) -> Place:
    """With `several`, one host is not the whole story. With `limited`, the admin has named the job's hosts."""
    targets, found = cluster.site.targets, {name: directory.find(name) for name in names}
    known = list(dict.fromkeys(filter(None, found.values())))
    place = Place(
        named=[host for host in known if host in targets],
        strangers=[name for name, host in found.items() if not host],
        left_out=[host for host in known if host not in targets],
        cluster_kinds=frozenset(key for key, kind in cluster.site.kinds.items() if kind.cluster_wide),
    )
    if limited:
        place.named = list(targets) if several or not place.named else place.named
    elif not found or (several and len(known) == 1):
        others = [host for host in (targets if several else compute_nodes(cluster)) if host not in known]
        place.incomplete = len(others) > MOST_GUESSED
        place.guessed = [] if place.incomplete else others
    return place
