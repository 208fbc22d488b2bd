"""The output of NVIDIA's nccl-tests, in its old and new layouts, with or without a launcher's prefixes."""

import re
from dataclasses import dataclass

from nodeproof.formats import FormatError

_PREFIX = re.compile(r"^\s*(\[\d+,\d+\]<std\w+>:|\d+: )?")
_RANK = re.compile(r"#\s+Rank\s+(\d+)\s.*?\bon\s+(\S+)\s+device\s+\d+\s+\[[^\]]*\]\s*(.*)")
_LOGGED = re.compile(r"[A-Za-z][\w.-]*:\d+:\d+ \[\d+\] NCCL INFO .*\n")
"""A row is printed piece by piece, so such a line can land inside it."""
_NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_FIGURES = rf"\s+({_NUMBER})\s+{_NUMBER}\s+({_NUMBER})\s+({_NUMBER}|N/A)"
# The operation and the root come and go with the version and the collective.
_ROW = re.compile(rf"(\d+)\s+\d+\s+([a-z]\w*)(?:\s+[a-z]+)?(?:\s+-?\d+)??{_FIGURES}{_FIGURES}(?:\s+\d{{4}}-\d\d-.*)?")


@dataclass(frozen=True)
class Row:
    size: int
    dtype: str
    seconds: float
    bus_bandwidth: float
    """In GB/s. This and the time are out of place."""
    checked: bool


@dataclass(frozen=True)
class Report:
    rows: list[Row]
    ranks: dict[int, tuple[str, str]]
    """Each one's host and GPU."""
    wrong: int | None
    """How many values were wrong. None if the run did not get as far as saying."""


def _whole(number: str) -> int:
    try:
        return int(float(number))
    except OverflowError:
        raise FormatError(f"nccl-tests counted {number[:20]} wrong values") from None


def parse(text: str) -> Report:
    rows, ranks, totals = [], {}, []
    counts_wrong, wrong_in_rows = False, 0
    for line in (_PREFIX.sub("", line).strip() for line in _LOGGED.sub("", text).splitlines()):
        counts_wrong |= "#wrong" in line  # the old layout has the largest rounding error there
        if row := _ROW.fullmatch(line):
            rows.append(Row(int(row[1]), row[2], float(row[3]) / 1e6, float(row[4]), row[5] != "N/A"))
            wrong_in_rows += sum(_whole(count) for count in (row[5], row[8]) if counts_wrong and count != "N/A")
        elif rank := _RANK.match(line):
            ranks[int(rank[1])] = (rank[2], rank[3])
        elif total := re.match(r"# Out of bounds values\s*:\s*(\d+)", line):
            totals.append(int(total[1]))
    if not rows:
        raise FormatError("nccl-tests printed no row of results")
    return Report(rows, ranks, max(wrong_in_rows, sum(totals)) if totals or wrong_in_rows else None)
