"""The pages of docs/: inside the package when that was installed from a wheel, else at the top of the checkout."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

Row = dict[str, str]
"""A table's row: each cell by its column's heading."""


def directory() -> Path:
    package = Path(__file__).parent.parent
    return package / "manual" if (package / "manual").is_dir() else package.parent.parent / "docs"


def _cells(line: str) -> list[str]:
    return [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line.strip())[1:-1]]


@cache
def rows(page: str) -> list[Row]:
    """Of all the tables on a page."""

    def read() -> Iterator[Row]:
        for table in re.findall(r"(?m)(?:^\|.*\n)+", (directory() / page).read_text("utf-8")):
            headings, _, *body = map(_cells, table.splitlines())
            yield from (dict(zip(headings, cells, strict=False)) for cells in body)

    return list(read())


def names_in(cell: str) -> list[str]:
    return re.findall(r"`([^`]+)`", cell)


def without_links(text: str) -> str:
    return re.sub(r"\[([^\]]+)\]\([^)\s]+\)", r"\1", text)


def meanings(*pages: str) -> dict[str, str]:
    """For each name in a table's first column, what its last column says. The first such row counts."""
    listed = [list(row.values()) for page in pages for row in rows(page)]
    return {name: without_links(cells[-1]) for cells in reversed(listed) for name in names_in(cells[0])}
