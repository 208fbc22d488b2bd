"""Whether each node's name leads to that node, and to the same address of it, from everywhere."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from nodeproof import probe
from nodeproof.facts import NoEvidence
from nodeproof.facts.probing import ask
from nodeproof.formats.hostlist import fold
from nodeproof.live.remote import Remotes
from nodeproof.resources.interfaces import interfaces_of
from nodeproof.resources.kind import Node
from nodeproof.resources.network.spec import NetworkSpec
from nodeproof.resources.verdict import Verdict, failed, no_evidence, passed, warned, worst
from nodeproof.results import Reason, Result
from nodeproof.transport.endpoint import AgentError, TransportError

CHECK = "live.ports.names"
_EXPECTED = "every name resolves alike everywhere"
_FIX = "correct /etc/hosts or DNS"
_MOST_ASKED = 128
"""By one node. All about all would be a million queries on a thousand nodes."""
_SHOWN = 3


def _name(node: Node) -> str:
    return str(node.facts.identity["hostname"])


def _look_up(remotes: Remotes, asker: Node, owners: Sequence[Node]) -> dict[str, str] | NoEvidence:
    """The address that a job would dial, by owner; empty where the name does not resolve."""
    query = probe.script("names", *map(_name, owners))
    with contextlib.suppress(TransportError, AgentError):
        ask(remotes.workers[asker.name].session, asker.facts, [query], remotes.connector.deadline())
    try:
        answers = asker.facts.json(query)["names"]
    except NoEvidence as error:
        return error
    if late := [_name(owner) for owner in owners if answers[_name(owner)] is None]:
        return NoEvidence(f"the resolver gave no answer for {fold(late)} in time", "check the node's name servers")
    found = {owner.name: answers[_name(owner)]["addresses"] for owner in owners}
    # Most frameworks ask for IPv4 first.
    return {owner: min(addresses, key=lambda address: ":" in address, default="") for owner, addresses in found.items()}


def _flaws(owner: Node, views: dict[str, str]) -> Iterator[tuple[str, Verdict]]:
    """With the host to answer for each: whoever differs from the rest or, if most are wrong, the name's owner."""
    name = _name(owner)
    its_addresses = {
        str(address.ip) for link in interfaces_of(owner.facts) for address in link.addresses if not address.is_loopback
    }
    askers: dict[str, list[str]] = defaultdict(list)
    for asker, address in views.items():
        askers[address].append(asker)
    usual = Counter(address for address in views.values() if address in its_addresses).most_common(1)
    for address, hosts in askers.items():
        widespread = len(hosts) > max(1, len(views) / 2)
        where = f"on {fold(hosts)}" if widespread else "here"
        if not address:
            # A site may do without names, unless its role says otherwise.
            promised = owner.role.spec("network", NetworkSpec).hostname
            verdict = (failed if promised else warned)("no address", f"{name} does not resolve {where}", _FIX)
        elif address not in its_addresses:
            verdict = failed(address, f"{name} resolves {where} to {address}, which does not lead peers to it", _FIX)
        elif address != usual[0][0]:
            verdict = warned(address, f"{name} resolves {where} to {address}, and elsewhere to {usual[0][0]}", _FIX)
        else:
            continue
        yield from ((host, verdict) for host in ([owner.name] if widespread else hosts))


def results(remotes: Remotes, nodes: Sequence[Node], heads: Sequence[Node]) -> list[Result]:
    def look_up(place: int) -> dict[str, str] | NoEvidence:
        following = [nodes[(place + step) % len(nodes)] for step in range(min(len(nodes), _MOST_ASKED))]
        return _look_up(remotes, nodes[place], [*following, *heads])

    verdicts: dict[str, list[Verdict]] = defaultdict(list)
    views: dict[str, dict[str, str]] = defaultdict(dict)
    for node, answer in zip(nodes, remotes.connector.each(look_up, range(len(nodes))), strict=True):
        if isinstance(answer, NoEvidence):
            verdicts[node.name].append(no_evidence(answer))
            continue
        for owner, address in answer.items():
            views[owner][node.name] = address
    for host, verdict in (flaw for node in nodes for flaw in _flaws(node, views[node.name])):
        verdicts[host].append(verdict)

    def result(host: str) -> Result:
        gravest = worst(passed("alike"), *verdicts[host])
        gravest_ones = [verdict for verdict in verdicts[host] if verdict.status is gravest.status]
        message = "; ".join(verdict.message for verdict in gravest_ones[:_SHOWN]) + "; and more" * (
            len(gravest_ones) > _SHOWN
        )
        first = gravest_ones[0] if gravest_ones else gravest
        return Result(host, CHECK, first.status, _EXPECTED, first.actual, message, first.fix, reason=Reason.CAUSE_NAMED)

    return [result(node.name) for node in nodes]
