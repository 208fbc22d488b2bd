"""An entry that passes by the rule of an older one needs a rule of its own before that one is pruned."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from nodeproof.agent.ledger import Item
from nodeproof.formats.firewall.chains import Action, Chain
from nodeproof.formats.firewall.region import Region
from nodeproof.resources.firewall.owner import VERSIONS, Owner, Wish
from nodeproof.resources.firewall.spec import Connections, FirewallSpec
from nodeproof.resources.firewall.view import FirewallView
from nodeproof.resources.kind import Node
from nodeproof.resources.remedy import Remedy, Step
from nodeproof.resources.verdict import Finding, Verdict, attempt, failed, passed
from nodeproof.results import Status


def _named(name: str) -> Connections:
    protocol, ports, sources = name.split(":", 2)
    return Connections.model_validate({"proto": protocol, "ports": ports, "from": sources.split(",")})


def _steps(wish: Wish, chains: Sequence[Chain], owners: Sequence[Owner], view: FirewallView) -> Iterator[Step]:
    outcomes = view.outcomes(chains, wish.version, wish.protocol, wish.region, intruder=not wish.allow).values()
    action = Action.ACCEPT if wish.allow else Action.BLOCK
    deciding = [hit for outcome in outcomes for hit in outcome.deciding(action, wish.region) if hit.rule]
    for owner in owners:
        its_hits = (hit for hit in deciding if next((owner for owner in owners if owner.owns(hit)), None) is owner)
        if hits := tuple(filter(None, map(owner.to_replace, its_hits))):
            region = Region.union(hit.region for hit in hits)
            jumps = tuple(jump for outcome in outcomes for jump in outcome.jumps(region))
            yield from owner.steps(replace(wish, region=region, obstacles=hits, jumps=jumps))


def _verdict(wishes: Sequence[Wish], view: FirewallView) -> Verdict:
    steps: list[Step] = []
    for wish in wishes:
        steps += _steps(wish, view.running, view.owners, view)
        for owner, saved in view.saved_for(wish.version):
            steps += _steps(replace(wish, saved=True), saved.chains, [owner], view)
    if not steps:
        return passed("")
    return failed("", "it has no rule of its own", "add one", Remedy(tuple(steps), cuts_access=True))


def findings(spec: FirewallSpec, node: Node, pruned: Collection[str], added: Sequence[Item]) -> Iterator[Finding]:
    view = FirewallView(node.facts, spec.manage, node)
    taken = " ".join(word for item in added for word in item.get("argv", ()))
    for verb, entries in (("allow", spec.allow), ("deny", spec.deny)):
        prefix = f"firewall.{verb}."
        old = [_named(check.removeprefix(prefix)) for check in pruned if check.startswith(prefix)]
        for entry in dict.fromkeys(entries):
            wishes = []
            for version in VERSIONS:
                region = entry.region(version) & Region.union(o.region(version) for o in old if o.proto == entry.proto)
                if region := region if verb == "allow" else region - spec.allowed(entry.proto, version):
                    wishes.append(Wish(verb == "allow", entry.proto, version, region, False, taken=taken))
            if (verdict := attempt(_verdict, wishes, view)).status is not Status.PASS:
                yield Finding(prefix + entry.name, "", verdict)
