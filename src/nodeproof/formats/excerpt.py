"""The part of a long text that a finding shows."""

import difflib
import re
from collections.abc import Sequence

from nodeproof.formats.passwords import hidden_in_diff, without_key_lines
from nodeproof.formats.wording import counted

NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_MOST_LINES, _WIDEST = 12, 300
_LONGEST_COMPARED = 1 << 16


def _shortened(lines: Sequence[str]) -> list[str]:
    """Half a line could show half a secret, which would not be recognised and hidden."""
    return [line if len(line) <= _WIDEST else f"(a line of {len(line)} characters)" for line in lines]


def of_output(text: str) -> str:
    """Its last lines, where a program says why it failed."""
    lines = text.strip().splitlines()
    left_out = [f"({counted(len(lines) - _MOST_LINES, 'earlier line')})"] if len(lines) > _MOST_LINES else []
    # The leading space makes each a line of a diff.
    shown = (without_key_lines(f" {line}", text)[1:] for line in _shortened(lines[-_MOST_LINES:]))
    return "\n".join([*left_out, *shown])


def of_diff(found: str, wanted: str) -> str:
    """Lines to follow a message: - for what is there, + for what should be. Empty if there are none to show."""
    if max(len(found), len(wanted)) > _LONGEST_COMPARED or NOT_TEXT.search(found + wanted):
        return ""
    whole = "\n".join(difflib.unified_diff(found.splitlines(), wanted.splitlines(), n=2, lineterm=""))
    if not whole:
        return "\n(only its line endings differ)" if found != wanted else ""
    hidden = hidden_in_diff(without_key_lines(whole, found + wanted))
    lines = [line for line in hidden.splitlines()[2:] if line.startswith(("-", "+"))]
    left_out = [f"({counted(len(lines) - _MOST_LINES, 'more line')}; see plan)"] if len(lines) > _MOST_LINES else []
    return "".join(f"\n{line}" for line in [*_shortened(lines[:_MOST_LINES]), *left_out])
