"""Whether connections get in, now and after a reload or a boot, and what would put it right."""

import ipaddress
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from nodeproof.facts import NoEvidence
from nodeproof.formats.firewall.region import Region
from nodeproof.formats.firewall.ruleset import Action, Chain, Hit, Outcome, Packet
from nodeproof.resources.firewall.owner import Owner, Wish
from nodeproof.resources.firewall.spec import Connections, FirewallSpec
from nodeproof.resources.firewall.view import FirewallView
from nodeproof.resources.remedy import Guard, Remedy
from nodeproof.resources.verdict import Verdict, attempt, failed, passed, warned, worst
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


def _asked(outcome: Outcome) -> Region:
    return outcome.accepted | outcome.blocked | outcome.undecided


def _undecided(outcomes: dict[Packet, Outcome], when: str) -> Verdict | None:
    doubts = [
        f"{_describe(hit.region & outcome.undecided, _asked(outcome), packet.version)}: {hit} depends on {hit.doubt}"
        for packet, outcome in outcomes.items()
        for hit in outcome.doubts
    ]
    if not any(outcome.undecided for outcome in outcomes.values()):
        return None
    fix = "try a real connection, or decide these ports in a plain rule ahead of that one"
    return Verdict(Status.UNKNOWN, "undecided", when + _listed(doubts), fix)


def _is_ban(hit: Hit) -> bool:
    return hit.chain.name.startswith(_BAN_LISTS) or hit.chain.table.startswith(_BAN_LISTS)


def _allowed_by(
    chains: Sequence[Chain], owners: Sequence[Owner], entry: Connections, version: int, view: FirewallView, file: str
) -> Verdict:
    """The verdict of one ruleset: the running one or, given its `file`, a saved one."""
    when = f"after a reload of {file}, " if file else ""
    outcomes = view.outcomes(chains, version, entry.proto, entry.region(version))
    if not outcomes:
        return Verdict(Status.SKIP)
    verdicts = [_undecided(outcomes, when) or passed("open")]
    blocks = [
        (hit, packet) for packet, outcome in outcomes.items() for hit in outcome.deciding(Action.BLOCK, outcome.blocked)
    ]
    bans = Region.union(hit.region for hit, _ in blocks if _is_ban(hit))
    groups: dict[Owner | str, list[tuple[Hit, Packet]]] = {}
    for hit, packet in blocks:
        owner = next((owner for owner in owners if owner.owns(hit.base)), "manual")
        groups.setdefault("ban" if _is_ban(hit) else owner, []).append((hit, packet))
    for owner, group in groups.items():
        message = when + _listed(
            f"{hit} blocks {_describe(hit.region, _asked(outcomes[packet]), version)}" for hit, packet in group
        )
        actual = f"{Region.union(hit.region for hit, _ in group).ports} blocked" + (" after a reload" if file else "")
        if owner == "ban":
            verdicts.append(warned("open but for banned addresses", message, "lift the ban, if it is a mistake"))
        elif isinstance(owner, str):
            chain = group[0][0].base
            fix = f"{chain} is not the host's main input chain: change it by hand"
            verdicts.append(
                failed(actual, message, fix + (", or name it in firewall.manage" * (chain.hook == "input")))
            )
        else:
            hits, names = tuple(hit for hit, _ in group), tuple(sorted({packet.interface for _, packet in group}))
            wish = Wish(
                True, entry.proto, version, entry.region(version) - Region.box(bans.sources), bool(file), names, hits
            )
            overruled = _listed(str(hit) for hit in hits if hit.rule)
            remedy = Remedy(tuple(owner.steps(wish)), f"The new rule goes ahead of {overruled}." if overruled else "")
            verdicts.append(failed(actual, message, f"accept them through {owner.name}", remedy))
    return worst(*verdicts)


def _allowed_when_saved(entry: Connections, version: int, view: FirewallView) -> Verdict:
    verdicts = [_allowed_by(saved.chains, [owner], entry, version, view, saved.file) for owner, saved in view.saved]
    return worst(Verdict(Status.SKIP), *verdicts)


def _unless_repeated(saved: Verdict, running: Verdict) -> Verdict:
    """Mostly the saved rules block for the same reason as the running ones."""
    when, _, reason = saved.message.partition(", ")
    return replace(saved, message=f"the same {when}") if reason and reason == running.message else saved


def judge_allowed(entry: Connections, view: FirewallView) -> Verdict:
    verdicts = []
    for version in (4, 6):
        verdicts.append(_allowed_by(view.running, view.owners, entry, version, view, ""))
        verdicts.append(_unless_repeated(attempt(_allowed_when_saved, entry, version, view), verdicts[-1]))
    if (verdict := worst(*verdicts)).status is Status.SKIP:
        raise NoEvidence("no interface has an address that those sources could reach")
    # With the saved rules unread, a running rule would only hide the fault until the next reload.
    saved_is_unread = any(saved.status is Status.UNKNOWN and not saved.actual for saved in verdicts[1::2])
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
    reasons = []
    for packet, outcome in outcomes.items():
        hits = outcome.deciding(Action.ACCEPT, outcome.accepted)
        # An explicit accept says more than the policy of a chain that blocks nothing.
        for hit in [hit for hit in hits if hit.rule] or hits[-1:]:
            reasons.append(f"{hit} admits {_describe(hit.region, _asked(outcome), packet.version)}")
        if outcome.accepted and not hits:
            reasons.append(f"no rule blocks {_describe(outcome.accepted, _asked(outcome), packet.version)}")
    if not reasons:
        return _undecided(outcomes, when) or passed("blocked")
    actual = f"{Region.union(outcome.accepted for outcome in outcomes.values()).ports} open"
    actual += " after a reload or boot" if wish.saved else ""
    if owner is None:
        return failed(actual, when + _listed(reasons), no_owner)
    wish = replace(wish, interfaces=tuple(sorted({packet.interface for packet in outcomes})))
    remedy = Remedy(
        tuple(owner.steps(wish)), "Open connections go on; new ones are dropped.", guards=_lock_out(wish, view)
    )
    return failed(actual, when + _listed(reasons), f"drop them through {owner.name}", remedy)


def _denied_when_saved(wish: Wish, leader: Owner | None, view: FirewallView) -> Verdict:
    wish = replace(wish, saved=True)
    own = next((saved for owner, saved in view.saved if owner is leader), None)
    chains = [chain for _, saved in view.saved if saved.at_boot for chain in saved.chains]
    if own and own.at_boot:
        return _denied_by(chains, wish, leader, view, f"after a reload of {own.file}, ", "")
    enable = f"save the rules and enable {own.unit if own else 'nftables'}.service"
    at_boot = _denied_by(chains, wish, None, view, "after the next boot, ", enable)
    if own and at_boot.status is not Status.PASS:
        return worst(at_boot, _denied_by(own.chains, wish, leader, view, f"after a reload of {own.file}, ", ""))
    return at_boot


def judge_denied(entry: Connections, spec: FirewallSpec, view: FirewallView) -> Verdict:
    leader = next((owner for owner in view.owners if owner.leads()), None)
    verdicts = []
    for version in (4, 6):
        wish = Wish(False, entry.proto, version, entry.region(version) - spec.allowed(entry.proto, version), False, ())
        verdicts.append(_denied_by(view.running, wish, leader, view, "", "install a firewall, such as nftables"))
        verdicts.append(_unless_repeated(attempt(_denied_when_saved, wish, leader, view), verdicts[-1]))
    return worst(*verdicts)
