"""What dnf 5 prints, and its versionlock.toml."""

import re
import tomllib
from typing import Any, NamedTuple

from nodeproof.formats import FormatError
from nodeproof.formats.package_tools import Move

_HEADING = re.compile(r"(Installing|Upgrading|Downgrading|Reinstalling|Removing)\b.*:")
_ROW = re.compile(r" +(replacing +)?(\S+) +\S+ +(?:0:)?(\S+-\S+) .* [0-9.]+ +(?:[KMGT]i)?B *")


class Lock(NamedTuple):
    """One entry of versionlock.toml. A package may have any version that one of its entries admits."""

    name: str
    """A glob."""
    version: str | None
    """None if it admits more than one."""


def moves(text: str) -> list[Move]:
    """From the table of `dnf5 --assumeno`, where the rows below a package say what it replaces."""
    table, summary, _ = text.partition("Transaction Summary")
    if not summary:
        raise FormatError("dnf did not say what it would do")
    found: list[Move] = []
    verb, replacer = "", 0
    for line in filter(str.strip, table.splitlines()):
        if not line.startswith(" "):
            verb = heading[1] if (heading := _HEADING.fullmatch(line)) else ""
            continue
        if not verb:
            continue
        # A row that is passed over could be a removal.
        if not (row := _ROW.fullmatch(line)):
            raise FormatError(f"dnf printed '{line.strip()[:80]}'")
        replaced, name, version = row.groups()
        if replaced and found and found[replacer].name == name:
            found[replacer] = found[replacer]._replace(old=version)
        elif replaced or verb == "Removing":
            found.append(Move(name, version, None))
        else:
            replacer = len(found)
            found.append(Move(name, version if verb == "Reinstalling" else None, version))
    return found


def _pinned(conditions: list[dict[str, Any]]) -> str | None:
    for condition in conditions:
        if condition.get("key") == "evr" and condition.get("comparator") in ("=", "==") and condition.get("value"):
            return str(condition["value"]).removeprefix("0:")
    return None


def locks(text: str) -> list[Lock]:
    """The entries that dnf heeds: none in a file of another version, and none without a name or a condition."""
    try:
        document = tomllib.loads(text)
        entries = document.get("packages", []) if document.get("version") == "1.0" else []
        heeded = [entry for entry in entries if entry.get("name") and entry.get("conditions")]
        return [Lock(str(entry["name"]), _pinned(entry["conditions"])) for entry in heeded]
    except (tomllib.TOMLDecodeError, AttributeError, TypeError) as error:
        raise FormatError(f"versionlock.toml is not as dnf writes it: {error}") from None
