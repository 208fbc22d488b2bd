"""One edit's lines, kept so that it can be taken back after the file has been edited further."""

import difflib
from collections.abc import Sequence

from nodeproof.formats.lines import split_lines


def _alike(one: Sequence[str], other: Sequence[str]) -> int:
    """How many lines the two start with."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (left, right) in pairs if left != right), min(len(one), len(other)))


def between(old: str, new: str) -> list[tuple[str, str]]:
    """Pairs of what was there and what replaced it."""
    before, after = split_lines(old), split_lines(new)
    if before and not before[-1].endswith("\n") and before[-1] + "\n" in after:
        before[-1] += "\n"  # appending had to end the last line, which is no part of what was added
    # Left to itself, difflib may pair a changed line with a later copy of it, and call the copy deleted.
    head = _alike(before, after)
    tail = _alike(before[head:][::-1], after[head:][::-1])
    before, after = before[head : len(before) - tail], after[head : len(after) - tail]
    operations = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    return [("".join(before[a:b]), "".join(after[c:d])) for tag, a, b, c, d in operations if tag != "equal"]


def _is_remark(line: str) -> bool:
    return not line.strip() or line.startswith("# ")  # ufw keeps its rules in lines that start with ###


def undone(text: str, hunks: Sequence[Sequence[str]]) -> str:
    """Lines that are no longer as they were written are somebody's own now, and stay."""
    for old, new in reversed(hunks):
        if old or (f"\n{new}" in f"\n{text}" and "\n# " not in f"\n{new}"):
            start = f"\n{text}".rfind(f"\n{new}") if new else -1
            text = text if start < 0 else text[:start] + old + text[start + len(new) :]
            continue
        lines = split_lines(text)
        for line in reversed(split_lines(new)):
            # A heading goes only if it heads nothing any more.
            if line in (lines[-1:] if _is_remark(line) else lines):
                del lines[len(lines) - 1 - lines[::-1].index(line)]
        text = "".join(lines)
    return text
