"""Whether connections get in, now and after a reload or a boot, and what would put it right."""

import ipaddress
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from nodeproof.facts import NoEvidence
from nodeproof.formats.firewall.region import Region
from nodeproof.formats.firewall.ruleset import Action, Chain, Hit, Outcome, Packet
from nodeproof.resources.firewall.owner import VERSIONS, Owner, Wish
from nodeproof.resources.firewall.spec import Connections, FirewallSpec
from nodeproof.resources.firewall.view import FirewallView
from nodeproof.resources.image import at_next_boot
from nodeproof.resources.remedy import Guard, Remedy
from nodeproof.resources.verdict import Verdict, attempt, failed, only_later, passed, warned, worst
from nodeproof.results import Status

_BAN_LISTS = ("f2b-", "sshguard", "crowdsec")
_SHOWN = 3


def _describe(region: Region, asked: Region, version: int) -> str:
    """The ports, and the sources too if they are only some of those asked about."""
    ports = f"port{'s' * (not str(region.ports).isdigit())} {region.ports}"
    if region.sources == asked.sources:
        return ports
    networks = [str(network) for network in itertools.islice(region.sources.networks(version), _SHOWN + 1)]
    return f"{ports} from {', '.join(networks[:_SHOWN])}{' and more' * (len(networks) > _SHOWN)}"


def _listed(sentences: Iterable[str]) -> str:
    unique = list(dict.fromkeys(sentences))
    return "; ".join(unique[:_SHOWN]) + (f"; and {len(unique) - _SHOWN} more" if len(unique) > _SHOWN else "")


def _once(sentences: str) -> str:
    """One rule often decides both IP versions."""
    return "; ".join(dict.fromkeys(sentences.split("; ")))


def _asked(outcomes: dict[Packet, Outcome]) -> Region:
    return Region.union(outcome.accepted | outcome.blocked | outcome.undecided for outcome in outcomes.values())


def _said(hits: Iterable[Hit], verb: str, outcomes: dict[Packet, Outcome], version: int) -> list[str]:
    """One sentence for a rule, however many interfaces and jumps lead to it."""
    regions: dict[str, list[Region]] = {}
    for hit in hits:
        regions.setdefault(str(hit), []).append(hit.region)
    asked = _asked(outcomes)
    return [f"{rule} {verb} {_describe(Region.union(parts), asked, version)}" for rule, parts in regions.items()]


def _undecided(outcomes: dict[Packet, Outcome], when: str) -> Verdict | None:
    doubts = [
        f"{_describe(hit.region & outcome.undecided, _asked(outcomes), packet.version)}: {hit} depends on {hit.doubt}"
        for packet, outcome in outcomes.items()
        for hit in outcome.doubts
    ]
    if not any(outcome.undecided for outcome in outcomes.values()):
        return None
    fix = "try a real connection, or decide these ports in a plain rule ahead of that one"
    return Verdict(Status.UNKNOWN, "undecided", when + _listed(doubts), fix)


class _Handling(NamedTuple):
    """Who can lift a block. With neither an owner nor advice, it is a ban."""

    owner: Owner | None = None
    by_hand: str = ""


def _handling(hit: Hit, owners: Sequence[Owner]) -> _Handling:
    names = (hit.chain.table, *hit.via, *(word.lstrip("@") for word in (hit.rule.text.split() if hit.rule else ())))
    if any(name.startswith(_BAN_LISTS) for name in names) or any(owner.is_ban(hit) for owner in owners):
        return _Handling()
    if owner := next((owner for owner in owners if owner.owns(hit)), None):
        return _Handling(by_hand=refusal) if (refusal := owner.refusal(hit)) else _Handling(owner)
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
    verdicts = [_undecided(outcomes, when) or passed("open")]
    groups: dict[_Handling, list[tuple[Hit, Outcome]]] = {}
    for outcome in outcomes.values():
        for hit in outcome.deciding(Action.BLOCK, outcome.blocked):
            groups.setdefault(_handling(hit, owners), []).append((hit, outcome))
    kept = tuple(hit for handling, group in groups.items() if not handling.owner for hit, _ in group)
    for (owner, by_hand), group in groups.items():
        message = when + _listed(_said((hit for hit, _ in group), "blocks", outcomes, version))
        actual = f"{Region.union(hit.region for hit, _ in group).ports} blocked" + (" after a reload" if file else "")
        if owner:
            hits = tuple(hit for hit, _ in group)
            jumps = tuple(jump for hit, outcome in group for jump in outcome.jumps(hit.region))
            wish = Wish(True, entry.proto, version, entry.region(version), bool(file), hits, jumps, kept)
            overruled = _listed(str(hit) for hit in hits if hit.rule)
            remedy = _remedy(owner, wish, f"The new rule goes ahead of {overruled}." if overruled else "", view)
            verdicts.append(failed(actual, message, f"accept them through {owner.name}", remedy))
        elif by_hand:
            verdicts.append(failed(actual, message, by_hand))
        else:
            verdicts.append(warned("open but for banned addresses", message, "lift the ban, if it is a mistake"))
    return worst(*verdicts)


def _allowed_when_saved(entry: Connections, version: int, view: FirewallView) -> Verdict:
    saved = view.saved_for(version) if entry.region(version) else []
    verdicts = [_allowed_by(each.chains, [owner], entry, version, view, each.file) for owner, each in saved]
    return worst(Verdict(Status.SKIP), *verdicts)


def _now_and_later(pairs: Sequence[tuple[Verdict, Verdict]], view: FirewallView) -> Verdict:
    """From the verdicts of the running and the saved rules, a pair for each IP version."""
    now, later = [running for running, _ in pairs], [saved for _, saved in pairs]
    # Mostly the saved rules fail for the same reasons as the running ones.
    if all(saved.message.partition(", ")[2] == running.message for running, saved in pairs):
        later = [replace(s, message=f"the same {s.message.partition(', ')[0]}") if r.message else s for r, s in pairs]
    verdict = worst(*now, *(at_next_boot(view.node, each) if view.node else only_later(each) for each in later))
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
    outcomes = view.outcomes(chains, wish.version, wish.protocol, wish.region)
    named, reasons = [], []
    for outcome in outcomes.values():
        hits = outcome.deciding(Action.ACCEPT, outcome.accepted)
        wish = replace(wish, obstacles=(*wish.obstacles, *hits), jumps=(*wish.jumps, *outcome.jumps(outcome.accepted)))
        # An explicit accept says more than the policy of a chain that blocks nothing.
        named += [hit for hit in hits if hit.rule] or hits[-1:]
        if outcome.accepted and not hits:
            reasons.append(f"no rule blocks {_describe(outcome.accepted, _asked(outcomes), wish.version)}")
    reasons += _said(named, "admits", outcomes, wish.version)
    if not reasons:
        return _undecided(outcomes, when) or passed("blocked")
    actual = f"{Region.union(outcome.accepted for outcome in outcomes.values()).ports} open"
    actual += " after a reload or boot" if wish.saved else ""
    if owner is None:
        return failed(actual, when + _listed(reasons), no_owner)
    if refusal := _listed(filter(None, map(owner.refusal, wish.obstacles))):
        return failed(actual, when + _listed(reasons), refusal)
    remedy = _remedy(owner, wish, "Open connections go on; new ones are dropped.", view)
    return failed(actual, when + _listed(reasons), f"drop them through {owner.name}", remedy)


def _denied_when_saved(wish: Wish, leader: Owner | None, view: FirewallView) -> Verdict:
    wish = replace(wish, saved=True)
    # The leader's, unless only another tool's rules are loaded at boot.
    ranked = sorted(view.saved_for(wish.version), key=lambda pair: (not pair[1].at_boot, pair[0] is not leader))
    owner, own = next((pair for pair in ranked if pair[1].at_boot or pair[0] is leader), (None, None))
    chains = [chain for _, saved in ranked if saved.at_boot for chain in saved.chains]
    if own and own.at_boot:
        return _denied_by(chains, wish, owner, view, f"after a reload of {own.file}, ", "")
    enable = f"enable {own.unit}.service" if own else "save the rules, and enable the service that loads them"
    at_boot = _denied_by(chains, wish, None, view, "after the next boot, ", enable)
    if own and at_boot.status is not Status.PASS:
        return worst(at_boot, _denied_by(own.chains, wish, owner, view, f"after a reload of {own.file}, ", ""))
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
