"""Whether connections get in, now and after a reload or a boot, and what would put it right."""

import ipaddress
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from nodeproof.facts import NoEvidence
from nodeproof.formats.firewall.chains import Action, Chain, Hit
from nodeproof.formats.firewall.packet import Leg, Packet, Tracking
from nodeproof.formats.firewall.region import Region
from nodeproof.formats.firewall.ruleset import Outcome
from nodeproof.formats.intervals import Intervals
from nodeproof.resources.firewall.owner import VERSIONS, Owner, Wish
from nodeproof.resources.firewall.spec import Connections, FirewallSpec
from nodeproof.resources.firewall.view import FirewallView
from nodeproof.resources.firewall.wording import asked_about, describe, listed, sentences_about
from nodeproof.resources.image import at_next_boot
from nodeproof.resources.remedy import Guard, Remedy
from nodeproof.resources.verdict import Verdict, attempt, failed, only_later, passed, warned, worst
from nodeproof.results import Status

_BAN_LISTS = ("f2b-", "sshguard", "crowdsec")
_USUAL_CLIENT_PORTS = Intervals.span(32768, 60999)
_ACCEPT_ESTABLISHED = "accept established connections ahead of the block"
_ACCEPT_DISCOVERY = {
    4: "accept ARP ahead of the block",
    6: "accept the ICMPv6 types 135 and 136, neighbour solicitation and advertisement, ahead of the block",
}


def _once(sentences: str) -> str:
    """One rule often decides both IP versions."""
    return "; ".join(dict.fromkeys(sentences.split("; ")))


def _undecided(outcomes: dict[Packet, Outcome], when: str) -> Verdict | None:
    if not any(outcome.undecided for outcome in outcomes.values()):
        return None
    region = asked_about(outcomes)
    doubts = [
        f"{describe(hit.region, region, packet.version)}: {hit} depends on {hit.doubt}"
        for packet, outcome in outcomes.items()
        for hit in outcome.doubts
    ]
    fix = "try a real connection, or decide these ports in a plain rule ahead of that one"
    return Verdict(Status.UNKNOWN, "undecided", when + listed(doubts), fix)


def _not_blocked(outcomes: dict[Packet, Outcome], version: int, when: str) -> Verdict:
    """The verdict on all else. Single ports of an open range that lead elsewhere, as to a container, only warn."""
    is_open = Region.union(outcome.accepted for outcome in outcomes.values()).ports
    forwards: list[Hit] = []
    rest = {}
    for packet, outcome in outcomes.items():
        hits = outcome.deciding(Action.FORWARD, outcome.undecided)
        single = [hit for hit in hits if is_open and all(low == high for low, high in hit.region.ports.spans)]
        forwards += single
        region = Region.union(hit.region for hit in single)
        rest[packet] = replace(outcome, accepted=outcome.accepted | region, undecided=outcome.undecided - region)
    verdict = _undecided(rest, when) or passed("open")
    if not forwards:
        return verdict
    ports = Region.union(hit.region for hit in forwards).ports
    fix = f"have no other program listen on {ports}, and keep it out of the ephemeral range"
    message = when + listed(sentences_about(forwards, "forwards", outcomes, version))
    return worst(verdict, warned(f"open, but {ports} forwarded", message, fix))


class _Handling(NamedTuple):
    """Who can lift a block. With neither an owner nor advice, it is a ban."""

    owner: Owner | None = None
    by_hand: str = ""
    is_rare: bool = False
    """It hits only clients with a source port outside Linux's default range."""


def _handling(hit: Hit, owners: Sequence[Owner]) -> _Handling:
    names = (hit.chain.table, *hit.via, *(word.lstrip("@") for word in (hit.rule.text.split() if hit.rule else ())))
    if any(name.startswith(_BAN_LISTS) for name in names) or any(owner.is_ban(hit) for owner in owners):
        return _Handling()
    if not hit.packet.client_ports & _USUAL_CLIENT_PORTS:
        return _Handling(by_hand="see that no client's ip_local_port_range has those source ports", is_rare=True)
    owner = next((owner for owner in owners if owner.owns(hit)), None)
    if owner and (refusal := owner.refusal(hit)):
        return _Handling(by_hand=refusal)
    # A rule for the role's ports in an input chain would lift neither of these.
    if hit.packet.leg.is_discovery:
        return _Handling(by_hand=f"change {hit.base} by hand: {_ACCEPT_DISCOVERY[hit.packet.version]}")
    if not hit.packet.leg.is_inbound:
        advice = _ACCEPT_ESTABLISHED if hit.packet.is_tracked else "accept the replies, which are not tracked there"
        return _Handling(by_hand=f"change {hit.base} by hand: {advice}")
    if owner:
        return _Handling(owner)
    advice = f"{hit.base} is not a chain that apply may add to: change it by hand"
    return _Handling(by_hand=advice + ", or name it in firewall.manage" * (hit.base.hook == "input"))


def _remedy(owner: Owner, wish: Wish, effect: str, view: FirewallView) -> Remedy:
    wish = replace(wish, as_files=bool(view.node and view.node.fleet.exporting))
    if not (steps := tuple(owner.steps(wish))):
        return Remedy()
    return Remedy(steps, effect, guards=() if wish.allow else _lock_out(wish, view), cuts_access=True)


def _allowed_by(
    chains: Sequence[Chain], owners: Sequence[Owner], entry: Connections, version: int, view: FirewallView, file: str
) -> Verdict:
    """The verdict of one ruleset: the running one or, given its `file`, a saved one."""
    when = f"after a reload of {file}, " if file else ""
    if (region := entry.region(version)) and view.surely_admits(chains, version, entry.proto, region):
        return passed("open")
    outcomes = view.outcomes(chains, version, entry.proto, region)
    if not outcomes:
        return Verdict(Status.SKIP)
    wish = Wish(True, entry.proto, version, region, bool(file))
    return worst(_not_blocked(outcomes, version, when), *_blocks(outcomes, wish, owners, view, when))


def _blocks(
    outcomes: dict[Packet, Outcome], wish: Wish, owners: Sequence[Owner], view: FirewallView, when: str
) -> Iterator[Verdict]:
    """A verdict for each way of lifting what blocks."""
    groups: dict[_Handling, list[tuple[Hit, Outcome]]] = {}
    for outcome in outcomes.values():
        for hit in outcome.deciding(Action.BLOCK, outcome.blocked):
            groups.setdefault(_handling(hit, owners), []).append((hit, outcome))
    kept: list[Hit] = []
    manual: list[tuple[Hit, Outcome]] = []
    for handling, group in groups.items():
        if handling.owner or handling.is_rare:
            continue
        kept += (hit for hit, _ in group if hit.packet.leg in (Leg.REQUEST, Leg.LATER_IN))
        if handling.by_hand:
            manual += ((hit, outcome) for hit, outcome in group if not hit.doubt)
    for (owner, by_hand, is_rare), group in groups.items():
        hits = tuple(hit for hit, _ in group)
        message = when + listed(sentences_about(hits, "blocks", outcomes, wish.version))
        actual = f"{Region.union(hit.region for hit in hits).ports} blocked" + " after a reload" * wish.saved
        if is_rare:
            yield warned("open but for some source ports", message, by_hand)
        elif by_hand:
            yield failed(actual, message, by_hand)
        elif not owner:
            yield warned("open but for banned addresses", message, "lift the ban, if it is a mistake")
        elif not _would_connect(group, manual):
            yield failed(actual, message, f"once the other blocks are lifted, accept them through {owner.name}")
        else:
            jumps = tuple(jump for hit, outcome in group for jump in outcome.jumps(hit.region))
            overruled = listed(str(hit) for hit in hits if hit.rule)
            effect = f"The new rule goes ahead of {overruled}." if overruled else ""
            remedy = _remedy(owner, replace(wish, obstacles=hits, jumps=jumps, kept=tuple(kept)), effect, view)
            yield failed(actual, message, f"accept them through {owner.name}", remedy)


def _would_connect(lifted: Sequence[tuple[Hit, Outcome]], staying: Sequence[tuple[Hit, Outcome]]) -> bool:
    """Whether lifting some blocks would let any connection through, while others stay."""
    for outcome in {id(outcome): outcome for _, outcome in lifted}.values():
        freed, held = (Region.union(hit.region for hit, its in pairs if its is outcome) for pairs in (lifted, staying))
        if freed - held:
            return True
    return False


def _allowed_when_saved(entry: Connections, version: int, view: FirewallView) -> Verdict:
    saved = view.saved_for(version) if entry.region(version) else []
    verdicts = [_allowed_by(rules.chains, [owner], entry, version, view, rules.file) for owner, rules in saved]
    return worst(Verdict(Status.SKIP), *verdicts)


def _now_and_later(pairs: Sequence[tuple[Verdict, Verdict]], view: FirewallView) -> Verdict:
    """From the verdicts of the running and the saved rules, a pair for each IP version."""
    now, later = [running for running, _ in pairs], [saved for _, saved in pairs]
    # Mostly the saved rules fail for the same reasons as the running ones.
    if all(saved.message.partition(", ")[2] == running.message for running, saved in pairs):
        later = [replace(s, message=f"the same {s.message.partition(', ')[0]}") if r.message else s for r, s in pairs]
    verdict = worst(
        *now, *(at_next_boot(view.node, verdict) if view.node else only_later(verdict) for verdict in later)
    )
    return replace(verdict, message=_once(verdict.message), fix=_once(verdict.fix))


def judge_allowed(entry: Connections, view: FirewallView) -> Verdict:
    pairs = []
    for version in VERSIONS:
        running = _allowed_by(view.running, view.owners, entry, version, view, "")
        if running.status is not Status.SKIP:
            pairs.append((running, attempt(_allowed_when_saved, entry, version, view)))
    if not pairs:
        raise NoEvidence("no interface has an address that those sources could reach")
    verdict = _now_and_later(pairs, view)
    saved_is_unread = any(saved.status is Status.UNKNOWN and not saved.actual for _, saved in pairs)
    # With the saved rules unread, a running rule would only hide the fault until the next reload.
    return replace(verdict, remedy=Remedy()) if saved_is_unread else verdict


def _lock_out(wish: Wish, view: FirewallView) -> tuple[Guard, ...]:
    words = str(view.facts.identity.get("ssh_connection", "")).split()
    if len(words) == 4 and wish.protocol == "tcp":
        client = ipaddress.ip_address(words[0].partition("%")[0])
        if client.version == wish.version and (int(client), int(words[3])) in wish.region:
            return (Guard("lock-out", f"denying port {words[3]} would shut out SSH from {client}, where we come from"),)
    return ()


def _denied_by(
    chains: Sequence[Chain], wish: Wish, owner: Owner | None, view: FirewallView, when: str, no_owner: str
) -> Verdict:
    outcomes = view.outcomes(chains, wish.version, wish.protocol, wish.region, intruder=True)
    named, reasons = [], []
    for outcome in outcomes.values():
        hits = outcome.deciding(Action.ACCEPT, outcome.accepted)
        wish = replace(wish, obstacles=(*wish.obstacles, *hits), jumps=(*wish.jumps, *outcome.jumps(outcome.accepted)))
        # An explicit accept says more than the policy of a chain that blocks nothing.
        named += [hit for hit in hits if hit.rule] or hits[-1:]
        if outcome.accepted and not hits:
            reasons.append(f"no rule blocks {describe(outcome.accepted, asked_about(outcomes), wish.version)}")
    reasons += sentences_about(named, "admits", outcomes, wish.version)
    if not reasons:
        return _undecided(outcomes, when) or passed("blocked")
    actual = f"{Region.union(outcome.accepted for outcome in outcomes.values()).ports} open"
    actual += " after a reload or boot" if wish.saved else ""
    if owner is None:
        return failed(actual, when + listed(reasons), no_owner)
    if refusal := listed(filter(None, map(owner.refusal, wish.obstacles))):
        return failed(actual, when + listed(reasons), refusal)
    if wish.protocol == "udp" and any(hit.packet.state.tracking is Tracking.UNTRACKED for hit in wish.obstacles):
        # Without conntrack, no rule can tell a new datagram from the reply to one of the node's own.
        return failed(actual, when + listed(reasons), "they are not tracked: drop them by hand, or track them")
    remedy = _remedy(owner, wish, "Open connections go on; new ones are dropped.", view)
    return failed(actual, when + listed(reasons), f"drop them through {owner.name}", remedy)


def _denied_when_saved(wish: Wish, leader: Owner | None, view: FirewallView) -> Verdict:
    wish = replace(wish, saved=True)
    # The leader's, unless only another tool's rules are loaded at boot.
    ranked = sorted(view.saved_for(wish.version), key=lambda pair: (not pair[1].at_boot, pair[0] is not leader))
    owner, rules = next((pair for pair in ranked if pair[1].at_boot or pair[0] is leader), (None, None))
    chains = [chain for _, saved in ranked if saved.at_boot for chain in saved.chains]
    if rules and rules.at_boot:
        return _denied_by(chains, wish, owner, view, f"after a reload of {rules.file}, ", "")
    enable = f"enable {rules.unit}.service" if rules else "save the rules, and enable the service that loads them"
    at_boot = _denied_by(chains, wish, None, view, "after the next boot, ", enable)
    if rules and at_boot.status is not Status.PASS:
        return worst(at_boot, _denied_by(rules.chains, wish, owner, view, f"after a reload of {rules.file}, ", ""))
    return at_boot


def judge_denied(entry: Connections, spec: FirewallSpec, view: FirewallView) -> Verdict:
    pairs = []
    for version in VERSIONS:
        leader = next((owner for owner in view.owners if owner.leads(version)), None)
        wish = Wish(False, entry.proto, version, entry.region(version) - spec.allowed(entry.proto, version), False)
        if wish.region:
            running = _denied_by(view.running, wish, leader, view, "", "install a firewall, such as nftables")
            pairs.append((running, attempt(_denied_when_saved, wish, leader, view)))
    return _now_and_later(pairs, view) if pairs else Verdict(Status.SKIP, message="firewall.allow covers all of it")
