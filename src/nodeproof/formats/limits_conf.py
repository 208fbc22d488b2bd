"""pam_limits' files, and /proc/PID/limits."""

import math
import re
from typing import NamedTuple

from nodeproof.formats import FormatError
from nodeproof.formats.lines import split_lines

UNLIMITED = math.inf
SIDES = ("soft", "hard")


class Resource(NamedTuple):
    proc_label: str
    unit: int
    """Bytes in one of limits.conf's units, or 1 for a count."""
    letter: str
    """Its option of `ulimit`."""


RESOURCES = {
    "memlock": Resource("Max locked memory", 1024, "l"),
    "nofile": Resource("Max open files", 1, "n"),
    "nproc": Resource("Max processes", 1, "u"),
    "stack": Resource("Max stack size", 1024, "s"),
    "core": Resource("Max core file size", 1024, "c"),
    "as": Resource("Max address space", 1024, "v"),
    "data": Resource("Max data size", 1024, "d"),
    "fsize": Resource("Max file size", 1024, "f"),
}


class Entry(NamedTuple):
    domain: str
    sides: tuple[str, ...]
    item: str
    value: float
    file: str = ""
    line: int = 0


def show(limit: float) -> str:
    return "unlimited" if limit == UNLIMITED else str(int(limit))


def parse_line(line: str) -> Entry | None:
    """None for what pam_limits skips."""
    fields = re.findall(r"\S+", line.partition("#")[0], re.ASCII)
    if len(fields) < 4:
        return None
    side, item, value = (field.lower() for field in fields[1:4])
    digits = re.match(r"[0-9]+", value)  # like strtoull, it stops at a suffix: 64G is 64
    if side not in ("soft", "hard", "-") or not (digits or value in ("unlimited", "infinity", "-1")):
        return None
    return Entry(fields[0], SIDES if side == "-" else (side,), item, int(digits[0]) if digits else UNLIMITED)


def parse(text: str, file: str) -> list[Entry]:
    parsed = ((number, parse_line(line)) for number, line in enumerate(split_lines(text), 1))
    return [entry._replace(file=file, line=number) for number, entry in parsed if entry]


def sets(command: str, item: str) -> bool:
    """Whether a shell's `ulimit` or `prlimit` command gives this limit a value."""
    letter = RESOURCES[item].letter
    if "prlimit" in command:
        return bool(re.search(rf"\s(--{item}=|-{letter}\S)", command))
    bare = r"|ulimit(\s+-[SH]+)*\s+\w" if item == "fsize" else ""
    return bool(re.search(rf"\s-[SH]*{letter}([0-9]|[SH]*(\s+-[SH]+)*\s+[\w$`\"']){bare}", command))


def of_process(text: str, item: str) -> dict[str, float]:
    """The soft and hard limit from /proc/PID/limits, in limits.conf's units."""
    label, unit, _ = RESOURCES[item]
    if not (row := re.search(rf"^{label}\s+(\d+|unlimited)\s+(\d+|unlimited)", text, re.MULTILINE)):
        raise FormatError(f"no '{label}' among the process's limits")
    soft, hard = (UNLIMITED if word == "unlimited" else int(word) // unit for word in row.groups())
    return {"soft": soft, "hard": hard}
