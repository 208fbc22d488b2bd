"""GPUs as nvidia-smi describes them, whichever way the driver's release spells it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from nodeproof.formats import FormatError

_NOT_REPORTED = re.compile(r"\[?(|N/A|Not Supported|Requested functionality has been deprecated)\]?")


@dataclass(frozen=True)
class Device:
    address: str
    elements: Mapping[str, str]
    """Of `nvidia-smi -q -x`, by path below <gpu>."""

    def __str__(self) -> str:
        return f"GPU {self.address}"

    def all(self, pattern: str) -> dict[str, str]:
        """By path, the values that this GPU reports."""
        matching = ((path, value) for path, value in self.elements.items() if re.fullmatch(pattern, path))
        return {path: value for path, value in matching if not _NOT_REPORTED.fullmatch(value)}

    def text(self, pattern: str) -> str | None:
        return next(iter(self.all(pattern).values()), None)

    def numbers(self, pattern: str) -> dict[str, int]:
        return {path: int(self._read(path, r"[0-9]+x?").rstrip("x")) for path in self.all(pattern)}

    def flags(self, pattern: str) -> dict[str, bool]:
        yes, no = ("Yes", "Enabled", "Active"), ("No", "Disabled", "Not Active")
        return {path: self._read(path, "|".join(yes + no)) in yes for path in self.all(pattern)}

    def flag(self, path: str) -> bool | None:
        return self.flags(path).get(path)

    def _read(self, path: str, form: str) -> str:
        if not re.fullmatch(form, value := self.elements[path]):
            raise FormatError(f"nvidia-smi gives '{value[:60]}' for {path} of {self}")
        return value


def active_nvlinks(text: str) -> dict[int, int | None]:
    """From `nvidia-smi nvlink -s`, by GPU index. None for a GPU in MIG mode, whose links cannot be asked."""
    links: dict[int, int | None] = {}
    for line in filter(None, map(str.strip, text.splitlines())):
        if heading := re.match(r"GPU ([0-9]+):", line):
            index = int(heading[1])
            links[index] = 0
        elif links and re.fullmatch(r"Link [0-9]+: [0-9]+(\.[0-9]+)? GB/s", line):
            links[index] = (links[index] or 0) + (float(line.split()[2]) > 0)
        elif links and "MIG mode" in line:
            links[index] = None
        elif not re.search(r"inactive|not have or support|^WARNING", line, re.IGNORECASE):
            raise FormatError(f"nvidia-smi said '{line[:120]}'")
    return links
