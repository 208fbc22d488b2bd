"""The bandwidths that earlier live collectives measured."""

import json
from functools import lru_cache

from nodeproof.history.store import History

_RUNS_LOOKED_BACK = 30


@lru_cache(maxsize=1)  # a night asks once for every group of nodes
def earlier_figures(history: History) -> dict[str, dict[str, list[float]]]:
    """By what was measured, and then by host. The newest comes first."""
    query = """
        SELECT details FROM runs WHERE command IN ('live collective', 'nightly') AND instr(details, '"figures"')
        ORDER BY number DESC LIMIT ?"""
    found: dict[str, dict[str, list[float]]] = {}
    with history._transaction() as database:
        for (details,) in database.execute(query, (_RUNS_LOOKED_BACK,)):
            for measure, by_host in json.loads(details).get("figures", {}).items():
                for host, figure in by_host.items():
                    found.setdefault(measure, {}).setdefault(host, []).append(figure)
    return found
