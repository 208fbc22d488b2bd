"""What the text and Markdown reports of a ticket both say."""

from collections.abc import Iterator
from typing import Any

from nodeproof.formats.hostlist import fold
from nodeproof.reports.as_text import counted

FAULTS = {"cluster": "the cluster", "environment": "the user's environment", "application": "the job"}
_MOST_LISTED = 8


def some(items: list[Any]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(map(str, items[:_MOST_LISTED])) + (f" and {more} more" if more > 0 else "")


def _by_host(picked: dict[str, str]) -> str:
    hosts: dict[str, list[str]] = {}
    for host, what in picked.items():
        hosts.setdefault(what, []).extend([host] if host else [])
    return some([f"{what} on {fold(names)}" if names else what for what, names in hosts.items()])


def clue_rows(clues: dict[str, Any]) -> dict[str, str]:
    rows = {
        "job": some(clues["jobs"]),
        "hosts": fold(clues["hosts"]),
        "addresses": some(clues["addresses"]),
        "versions": ", ".join(f"{name.replace('_', ' ')} {some(each)}" for name, each in clues["versions"].items()),
        "settings": " ".join(f"{name}={value}" for name, value in clues["settings"].items()),
        "interface": _by_host({host: picked["name"] for host, picked in clues["interfaces"].items()}),
        "devices": _by_host({host: " ".join(devices) for host, devices in clues["devices"].items()}),
        "network": some(clues["networks"]),
    }
    return {label: text for label, text in rows.items() if text}


def script_problems(details: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Where each is, and what to do."""
    if script := details["script"]:
        for problem in script["problems"]:
            yield f"{script['file']}:{problem['line']}", f"{problem['message']}; {problem['fix']}"


def conclusion(details: dict[str, Any]) -> str:
    causes, logs = details["causes"], details["logs"]
    read = [f"{counted(sum(log['lines'] for log in logs), 'line')} of {counted(len(logs), 'log')}"] if logs else []
    what = " and ".join(read + (["the job script"] if details["script"] else []))
    if not causes:
        return f"No failure was found in {what}."
    if all(cause["verdict"] == "suspected" for cause in causes):
        return f"This rests on {what}; it has not been confirmed on the nodes."
    return f"This rests on {what}, and on checks of the nodes."
