"""Errors that are the user's to fix. They print as a message, never a traceback, and exit 2."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple


class Where(NamedTuple):
    """A place in a file; line 0 means the file as a whole."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class InputError(Exception):
    """Bad usage or input, found before any node was changed."""

    def __init__(self, cause: str, where: Where | None = None) -> None:
        super().__init__(f"{where}: {cause}" if where else cause)
        self.cause = cause
        self.where = where


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The end of an error message: the closest known word or, failing that, a short list of them."""
    by_lower = {str(name).lower(): str(name) for name in known}
    if close := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f"; did you mean '{by_lower[close[0]]}'?"
    return f"; known: {', '.join(sorted(by_lower.values()))}" if 0 < len(by_lower) <= 24 else ""
