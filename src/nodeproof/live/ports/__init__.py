"""Real connections between nodes, both ways, on the networks and ports that jobs use."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nodeproof.formats.intervals import Intervals, Network
from nodeproof.live.blame import Blame, Trial, search
from nodeproof.live.outcome import Outcome, of_blame
from nodeproof.live.ports import names, targets
from nodeproof.live.ports.dialling import Dialler
from nodeproof.live.ports.paths import Path, described
from nodeproof.live.ports.targets import Target
from nodeproof.live.readiness import NotReady, Participant
from nodeproof.live.remote import remotes
from nodeproof.resources.ports import needs
from nodeproof.results import Reason, Result, Status
from nodeproof.transport.connector import Connector

CHECK = "live.ports"
_EXPECTED = "connections get through both ways"
_MOST_HEADS = 4
_MOST_WITH_A_HEAD = 64
_MOST_NARROWED = 32


@dataclass(frozen=True)
class Settings:
    all_pairs: bool = False
    ports: Intervals = Intervals()  # noqa: RUF009 - it is frozen
    """More fixed ports."""
    samples: int = 16
    seed: int | None = None
    """Left out, each run draws other samples."""
    patience: float = 2.5
    """Seconds of silence that make a drop. The kernel asks again after one."""


def _heads(nodes: Sequence[Participant], found: Mapping[str, Target]) -> list[str]:
    """Slurm's controllers and, among GPU nodes, those with neither GPUs nor slurmd."""
    some_have_gpus = any(node.has_gpus for node in nodes)
    daemons = {host: dict(needs.slurm_ports(target.node)) for host, target in found.items()}
    plain = [node.name for node in nodes if some_have_gpus and not node.has_gpus and node.name in found]
    controllers = [host for host in found if "slurmctld" in daemons[host]]
    return list(dict.fromkeys([*controllers, *(host for host in plain if "slurmd" not in daemons[host])]))[:_MOST_HEADS]


def _search(hosts: Sequence[str], heads: Sequence[str], dialler: Dialler, all_pairs: bool) -> Blame:
    compute = [host for host in hosts if host not in heads]
    callers = [compute[place] for place in targets.spread(Intervals.span(0, len(compute) - 1), _MOST_WITH_A_HEAD)]
    also = [(host, head) for head in heads for host in callers]
    # Reaching a head does not show that jobs can run, so each compute node meets another, the odd one too.
    if heads and len(compute) % 2 and len(compute) > 1:
        also.append((compute[-1], compute[0]))
    blame = search([*compute, *heads], dialler.play, all_pairs, also=also)
    if heads and not all_pairs and any(set(link).isdisjoint(heads) for link in blame.links):
        # A node that admits the head alone has passed once, which makes its fault look like a link's.
        again = search([host for host in compute if host not in blame.nodes], dialler.play)
        blame.nodes |= again.nodes
        links = again.links | blame.links
        blame.links = {link: trial for link, trial in links.items() if again.nodes.keys().isdisjoint(link)}
        blame.flaky |= again.flaky
        blame.trials += again.trials
        blame.rounds += again.rounds
    return blame


def _shown(blame: Blame) -> dict[str, Trial]:
    """The trial that each node's result tells of."""
    unsure = {host: blame.trials[0] if blame.everything_fails else t for host, t in blame.undecided.items() if t}
    return unsure | {host: trial for link, trial in blame.links.items() for host in link} | blame.nodes


def _fix(paths: Sequence[Path]) -> str:
    shut = [(path, ports) for path in paths for ports, _ in path.shut()]
    ruled = [(path, ports) for path, ports in shut if path.target.blocking_rules(path.source, path.address, ports)]
    if ruled:
        host = ruled[0][0].target.node.name
        of_the_host = [(path, ports) for path, ports in ruled if path.target.node.name == host]
        ports = Intervals.of(span for _, intervals in of_the_host for span in intervals.spans)
        networks = list(dict.fromkeys(path.address.network for path, _ in of_the_host))
        return f"remove that rule on {host}, or {needs.allow_line(ports, networks)}"
    if shut:
        return "look at the routes and firewalls of both ends and between them; as root, an inbound rule is named"
    return "give both ends and every switch port between them the same MTU" if paths else ""


def _passing(paths: Sequence[Path]) -> str:
    packets: dict[Network, int] = {}
    for path in paths:
        if not path.fails:
            packets[path.address.network] = min(path.carried, packets.get(path.address.network, path.carried))
    return "open on " + ", ".join(f"{network} (packets of {size})" for network, size in packets.items())


def _doubts(found: Mapping[str, Target], inbound: Mapping[str, list[Path]]) -> Iterator[tuple[str, str, str]]:
    """The host, what is odd about it although its connections work, and the fix."""
    kinds = Counter(target.node.role.names for target in found.values())
    layouts = Counter((target.node.role.names, frozenset(target.networks)) for target in found.values())
    usual = {kind: networks for (kind, networks), count in layouts.items() if count > kinds[kind] / 2}
    mtus: dict[Network, Counter[int]] = defaultdict(Counter)
    for address in (address for target in found.values() for address in target.addresses):
        mtus[address.network][address.mtu] += 1
    for host, target in found.items():
        if target.networks < (networks := usual.get(target.node.role.names, frozenset())):
            missing = ", ".join(sorted(map(str, networks - target.networks)))
            yield host, f"unlike most nodes of its role, it has no address in {missing}", "bring that interface up"
        for address in target.addresses:
            common = max(mtus[address.network].items(), key=lambda item: item[::-1])[0]
            if address.mtu != common:
                odd = f"{address.interface} has MTU {address.mtu}, and others on {address.network} have {common}"
                yield host, odd, "set the mtu in network.interfaces"
        refused = {port for path in inbound[host] for port in path.refused}
        if refused := refused - {port for path in inbound[host] for port in path.states}:
            ports = Intervals.of((port, port) for port in refused)
            odd = f"{ports} refused: nothing listens there, so a firewall's reset cannot be ruled out"
            yield host, odd, "start the service, and test again"


def _outcome(blame: Blame, found: Mapping[str, Target], dialler: Dialler) -> Outcome:
    shown = {host: trial for host, trial in _shown(blame).items() if not trial.gone}
    dialler.narrow(list(dict.fromkeys(trial.pair for trial in shown.values()))[:_MOST_NARROWED])
    inbound: dict[str, list[Path]] = defaultdict(list)
    for path in (path for paths in dialler.paths.values() for path in paths):
        inbound[path.target.node.name].append(path)
    doubts: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for host, odd, fix in _doubts(found, inbound):
        doubts[host].append((odd, fix))

    def completed(result: Result) -> Result:
        if result.host in shown and (paths := dialler.failing(shown[result.host].pair)):
            fix = "; ".join(filter(None, [_fix(paths), result.fix]))
            reason = Reason.CAUSE_NAMED if any(path.blocking_rules() for path in paths) else None
            return replace(result, message=described(paths), fix=fix, reason=reason)
        if result.status in (Status.PASS, Status.WARN) and (remarks := doubts[result.host]):
            remarks = [(result.message, result.fix), *remarks] if result.message else remarks
            message, fix = ("; ".join(dict.fromkeys(column)) for column in zip(*remarks, strict=True))
            return replace(result, status=Status.WARN, message=message, fix=fix)
        return result

    outcome = of_blame(blame, list(found), CHECK, _EXPECTED, lambda host: _passing(inbound[host]))
    return Outcome(list(map(completed, outcome.results)), outcome.details)


def run(
    nodes: Sequence[Participant],
    settings: Settings,
    connector: Connector,
    say: Callable[[str], None] = lambda progress: None,
) -> Outcome:
    seed = secrets.randbelow(1 << 32) if settings.seed is None else settings.seed
    with remotes("port_ends", CHECK, nodes, targets.rounds, connector) as ends:
        found, results = dict[str, Target](), list(ends.left_out)
        for host, node in ends.fleet.nodes.items():
            try:
                found[host] = targets.target(node, settings.ports, settings.samples, seed)
            except NotReady as why:
                results.append(why.result(host, CHECK, _EXPECTED))
        heads = _heads(nodes, found)
        dialler = Dialler(ends, found, settings.patience, say)
        outcome = _outcome(_search(list(found), heads, dialler, settings.all_pairs), found, dialler)
        alive = {host: target.node for host, target in found.items() if not ends.lost(host)}
        if len(alive) > 1:
            results += names.results(ends, list(alive.values()), [alive[host] for host in heads if host in alive])
    blamed = sorted({result.host for result in results if result.status is Status.FAIL})
    return outcome + Outcome(results, {"blamed": {"nodes": blamed}, "seed": seed})
