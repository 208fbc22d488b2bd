"""The page's node map, trend and heat maps, as data."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from nodeproof.history.comparison import Tally
from nodeproof.reports.digest import Digest, day
from nodeproof.results import CONNECTION, Status, kind_of

_WORST_FIRST = (Status.FAIL, Status.UNKNOWN, Status.WARN, Status.WAIVED, Status.PASS, Status.SKIP)
_RANK = {status: rank for rank, status in enumerate(_WORST_FIRST)}
_STANDINGS_WORST_FIRST = ("failing", "out_of_service", "not_checked", "partly_checked", "compliant")
_MOST_HEATED = 32
_SLOW_BELOW = 0.8
TREND_HEIGHT = 90


class Row(NamedTuple):
    standing: str
    cells: tuple[Status | None, ...]
    """The worst status in each subject."""
    connection: Status | None
    last_live_pass: str
    live_failure: str


class NodeMap(NamedTuple):
    subjects: list[str]
    rows: list[tuple[Row, list[str]]]
    """Each with the hosts that share it; the worst first."""


def node_map(digest: Digest) -> NodeMap:
    checks = dict.fromkeys(check for host in digest.standings for check in digest.statuses[host])
    kinds = {check: kind_of(check) for check in checks}
    subjects = [kind for kind in dict.fromkeys(kinds.values()) if kind != CONNECTION]
    rows: dict[Row, list[str]] = defaultdict(list)
    for host, standing in digest.standings.items():
        worst: dict[str, Status] = {}
        for check, status in digest.statuses[host].items():
            if _RANK[status] <= _RANK[worst.get(kinds[check], status)]:
                worst[kinds[check]] = status
        live = digest.comparison.last_live_pass.get(host)
        cells, last_pass = tuple(map(worst.get, subjects)), "" if live is None else day(live)
        failures = digest.comparison.live_failures.get(host, {})
        failed = ", ".join(f"{check.removeprefix('live.')} failed {day(at)}" for check, at in failures.items())
        rows[Row(standing, cells, worst.get(CONNECTION), last_pass, failed)].append(host)

    def badness(row: Row) -> tuple[int, ...]:
        counts = (-row.cells.count(status) for status in _WORST_FIRST[:4])
        return _STANDINGS_WORST_FIRST.index(row.standing), not row.live_failure, *counts

    return NodeMap(subjects, [(row, rows[row]) for row in sorted(rows, key=badness)])


class Bar(NamedTuple):
    tally: Tally
    failing: float
    not_checked: float
    out_of_service: float


def trend_bars(trend: Sequence[Tally]) -> list[Bar]:
    """Heights. Compliant nodes are left out, or one failure among thousands would not show."""
    scale = TREND_HEIGHT / max([1, *(tally.failing + tally.not_checked + tally.out_of_service for tally in trend)])

    def height(nodes: int) -> float:
        return round(max(nodes * scale, 2), 1) if nodes else 0

    return [Bar(tally, *map(height, (tally.failing, tally.not_checked, tally.out_of_service))) for tally in trend]


class Heat(NamedTuple):
    """A pair's worst trial."""

    bandwidth: float | None
    """None if it failed."""
    shade: int
    slow: bool
    note: str


class HeatMap(NamedTuple):
    check: str
    nodes: list[str]
    cells: dict[tuple[str, str], Heat]
    median: float
    pairs: int
    all_nodes: int


def _heat_map(check: str, trials: Mapping[tuple[str, ...], list[dict[str, Any]]], order: Sequence[str]) -> HeatMap:
    def speed(trial: dict[str, Any]) -> float:
        return 0 if trial["error"] else trial["bandwidth_gbs"]

    worst = {pair: min(map(speed, tried)) for pair, tried in trials.items()}
    median = statistics.median([speed(t) for tried in trials.values() for t in tried if speed(t)] or [0])
    shown: set[str] = set()
    for pair in sorted(worst, key=worst.__getitem__):
        if len(shown | set(pair)) <= _MOST_HEATED:
            shown |= set(pair)
    cells = {}
    for pair, tried in trials.items():
        if shown.issuperset(pair):
            share = worst[pair] / median if median else 0
            note = "; ".join(trial["error"] or f"{trial['bandwidth_gbs']:.3g} GB/s" for trial in tried[:4])
            shade = sum(share < limit for limit in (0.95, _SLOW_BELOW, 0.6, 0.4))
            heat = Heat(worst[pair] or None, shade, share < _SLOW_BELOW, note)
            cells[pair[0], pair[1]] = cells[pair[1], pair[0]] = heat
    nodes = [node for node in dict.fromkeys([*order, *sorted(shown)]) if node in shown]
    return HeatMap(check, nodes, cells, median, len(trials), len({node for pair in trials for node in pair}))


def heat_maps(digest: Digest) -> Iterator[HeatMap]:
    """One for each test that measured bandwidth. Of many nodes, those in the worst pairs."""
    trials: dict[str, dict[tuple[str, ...], list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
    for trial in digest.run.details.get("pairs", []):
        if trial["error"] or trial["bandwidth_gbs"]:
            trials[trial["check"]][tuple(sorted(trial["nodes"]))].append(trial)
    for check, by_pair in trials.items():
        if (heat_map := _heat_map(check, by_pair, list(digest.standings))).median:
            yield heat_map
