"""Text that must reach nodes and nothing else."""

import json
from dataclasses import dataclass, field

HIDDEN = "(secret)"
SHORTEST = 4
"""Anything shorter turns up everywhere by chance."""


@dataclass
class Secrets:
    _texts: set[str] = field(default_factory=set, repr=False)

    def __bool__(self) -> bool:
        return bool(self._texts)

    def add(self, text: str, by_line: bool = False) -> None:
        """`by_line` hides each line wherever it appears, as in a diff."""
        parts = [text, *(text.splitlines() if by_line else ())]
        forms = (form for part in map(str.strip, parts) for form in (part, json.dumps(part)[1:-1], repr(part)[1:-1]))
        self._texts.update(form for form in forms if len(form) >= SHORTEST)

    def found_in(self, text: str) -> bool:
        return any(secret in text for secret in self._texts)

    def hide(self, text: str) -> str:
        for secret in sorted((secret for secret in self._texts if secret in text), key=len, reverse=True):
            text = text.replace(secret, HIDDEN)
        return text
