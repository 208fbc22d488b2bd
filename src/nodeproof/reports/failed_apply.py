"""What to say first of an apply that went wrong: the error, how the nodes are left, and the command to run next."""

from collections import defaultdict
from collections.abc import Iterable

from nodeproof.formats.hostlist import fold
from nodeproof.results import Change, Result, Run, Status

_MOST_LINES = 5
_MOST_CHECKS = 6


def _folded(texts: Iterable[tuple[str, str]]) -> list[str]:
    """A line for each text, under the hosts that have it."""
    hosts: dict[str, list[str]] = defaultdict(list)
    for host, text in texts:
        hosts[text].append(host)
    lines = [f"{fold(names)}: {text}" for text, names in hosts.items()]
    if len(lines) > _MOST_LINES:
        return [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more, below"]
    return lines


def _checks(changes: list[Change], *states: str) -> list[str]:
    """Of the changes in those states, or of all."""
    by_host: dict[str, dict[str, None]] = defaultdict(dict)
    for change in changes:
        if change.state in states or not states:
            by_host[change.host][change.check] = None

    def listed(checks: list[str]) -> str:
        more = len(checks) - _MOST_CHECKS
        return ", ".join(checks[:_MOST_CHECKS]) + (f" and {more} more" if more > 0 else "")

    return _folded((host, listed(list(checks))) for host, checks in by_host.items())


def _errors(run: Run, troubles: list[Result]) -> list[str]:
    """Each node's first: its change's own error says more than what the rollout made of it."""
    errors: dict[str, str] = {}
    for change in run.changes:
        if change.error:
            errors.setdefault(change.host, f"{change.check}: {change.error}")
    for result in troubles:
        errors.setdefault(result.host, result.message)
    return _folded(errors.items())


def summary(run: Run) -> dict[str, list[str]]:
    """Lines by their label. Empty unless an apply has failed."""
    troubles = [
        result for result in run.results if result.check == "rollout" and result.status in (Status.FAIL, Status.UNKNOWN)
    ]
    if run.command != "apply" or not run.changes or not (errors := _errors(run, troubles)):
        return {}
    remaining = _checks(run.changes, "done")
    rows = {
        "error": errors,
        "undone": _checks(run.changes, "undone") or ["nothing"],
        "still changed": remaining or ["nothing"],
        "not known": _checks(
            [change for change in run.changes if change.state == "unknown" or change.may_be_half_made]
        ),
        "not made": _checks(run.changes, "skipped", "moved"),
        "left drained": [fold(run.details["left_drained"])] if "left_drained" in run.details else [],
        "next": ["correct the cause, then run `nodeproof apply` again"],
    }
    if remaining or rows["not known"]:
        rows["next"].append(f"or take back what can be undone with `nodeproof rollback {run.id}`")
    return {label: lines for label, lines in rows.items() if lines}
