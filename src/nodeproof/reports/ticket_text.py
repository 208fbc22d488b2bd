"""A ticket for a terminal."""

import textwrap
from collections.abc import Iterator
from typing import Any

from nodeproof.formats.hostlist import fold
from nodeproof.reports.as_text import printable
from nodeproof.reports.ticket import FAULTS, clue_rows, conclusion, script_problems
from nodeproof.results import Run

_COLOURS = {"suspected": "33", "confirmed": "31", "cleared": "32"}
_INDENT = " " * 14


def _rows(rows: dict[str, str]) -> Iterator[str]:
    for label, text in rows.items():
        if text:
            lines = textwrap.wrap(printable(text), 100, break_long_words=False, break_on_hyphens=False)
            yield f"  {label:10}  " + f"\n{_INDENT}".join(lines)


def _cause(cause: dict[str, Any], colour: bool) -> Iterator[str]:
    verdict = cause["verdict"].upper()
    verdict = f"\x1b[{_COLOURS[cause['verdict']]}m{verdict}\x1b[0m" if colour else verdict
    yield f"{verdict} {printable(cause['cause'])}: {printable(cause['title'])}"
    yield from _rows({"lies with": FAULTS.get(cause["fault"], ""), "hosts": fold(cause["hosts"])})
    for index, evidence in enumerate(cause["evidence"]):
        label = _INDENT if index else "  evidence".ljust(len(_INDENT))
        yield label + printable(f"{evidence['file']}:{evidence['line']}: {evidence['text']}")
    tests = [*cause["checks"], *(f"live {test}" for test in cause["live"])]
    advice = {"why": cause["explanation"], "admin": cause["admin"], "user": cause["workaround"]}
    yield from _rows(advice | {"checks": ", ".join(tests)})
    yield ""


def render(run: Run, colour: bool = False) -> str:
    details = run.details
    lines = [line for cause in details["causes"] for line in _cause(cause, colour)]
    if problems := [printable(f"  {where}: {what}") for where, what in script_problems(details)]:
        lines += ["The job script", *problems, ""]
    if rows := clue_rows(details["clues"]):
        lines += ["The job", *_rows(rows), ""]
    return "\n".join([*lines, *map(printable, details["notes"]), conclusion(details)]) + "\n"
