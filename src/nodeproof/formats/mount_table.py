"""/proc/self/mounts and /etc/fstab."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from nodeproof.formats.lines import BLANKS, words

_IN_MEMORY = ("tmpfs", "ramfs", "rootfs")


class Mount(NamedTuple):
    source: str
    point: str
    type: str
    options: tuple[str, ...]

    def option(self, name: str) -> str | None:
        return next((each.partition("=")[2] for each in self.options if each.partition("=")[0] == name), None)


def parse(text: str) -> list[Mount]:
    rows = (words(line) for line in text.split("\n") if not line.lstrip(BLANKS).startswith("#"))
    fields = ([re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), word) for word in row] for row in rows)
    return [Mount(row[0], row[1], row[2], tuple(",".join(row[3:4]).split(","))) for row in fields if len(row) >= 3]


def holding(path: str, mounts: Sequence[Mount]) -> Mount | None:
    """The mount that a path is on. Of several on one point, the last covers the others."""
    above = (mount for mount in reversed(mounts) if f"{path}/".startswith(mount.point.rstrip("/") + "/"))
    return max(above, key=lambda mount: len(mount.point), default=None)


def is_in_memory(path: str, mounts: Sequence[Mount]) -> bool:
    """Whether what is written there is gone at the next boot."""
    mount = holding(path, mounts)
    if mount and mount.type == "overlay" and (upper := mount.option("upperdir")):
        mount = holding(upper, mounts)
    return mount is not None and mount.type in _IN_MEMORY
