"""What dpkg, apt, rpm and dnf print."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple

from nodeproof.formats import FormatError

DPKG_FORMAT = "${Package}\\t${Architecture}\\t${Version}\\t${Status}\\n"
RPM_FORMAT = "%{name} %{arch} %{epoch}:%{version}-%{release}\\n"
_USABLE = ("installed", "triggers-pending", "triggers-awaited")
_DNF_HEADING = re.compile(r"(Installing|Upgrading|Downgrading|Reinstalling|Removing|Skipping|Enabling)\b.*:")
_EXACT_LOCK = re.compile(
    r"(?:([0-9]+):)?(\w[\w.+-]*)-(?:([0-9]+):)?([\w.+~^]+-[\w.+~^]+)\.(?:\*|noarch|x86_64|i686|aarch64|ppc64le|s390x)"
)


class Package(NamedTuple):
    name: str
    arch: str
    version: str
    flaw: str = ""
    """How an interrupted or failed installation left it."""


class Move(NamedTuple):
    """What a transaction does to one package. None is not installed."""

    name: str
    old: str | None
    new: str | None

    def __str__(self) -> str:
        return (
            f"{self.name} {self.old} -> {self.new}" if self.old and self.new else f"{self.name} {self.old or self.new}"
        )


def dpkg_packages(text: str) -> list[Package]:
    packages = []
    for line in text.splitlines():
        if not (row := re.fullmatch(r"(\S+)\t(\S*)\t(\S*)\t\S+ (\S+) (\S+)", line)):
            raise FormatError(f"dpkg-query printed '{line[:80]}'")
        name, arch, version, flag, status = row.groups()
        if status not in ("not-installed", "config-files"):
            flaw = "half-installed" if flag != "ok" else "" if status in _USABLE else status
            packages.append(Package(name, arch, version, flaw))
    return packages


def rpm_packages(text: str) -> list[Package]:
    packages = []
    for line in filter(None, text.splitlines()):
        if row := re.fullmatch(r"(\S+) (\S+) (?:(?:\(none\)|0):|(?=[0-9]+:))(\S+)", line):
            packages.append(Package(row[1], row[2], row[3]))
        elif not re.fullmatch(r"package \S+ is not installed", line):
            raise FormatError(f"rpm printed '{line[:80]}'")
    return packages


def apt_offers(text: str) -> dict[str, dict[str, int]]:
    """From `apt-cache policy`: the priority of each version that a repository has, by package."""
    offers: dict[str, dict[str, int]] = {}
    name, version, priority = "", "", 0
    for line in text.splitlines():
        if heading := re.fullmatch(r"(\S+):", line):
            name = heading[1]
        elif row := re.fullmatch(r" (?:\*\*\*|   ) (\S+) (-?[0-9]+)(?: \(.*\))?", line):
            version, priority = row[1], int(row[2])
        elif re.match(r" {6,}-?[0-9]+ [^/]", line):  # a source other than dpkg's own status file
            offers.setdefault(name, {})[version] = priority
    return offers


def apt_moves(text: str) -> list[Move]:
    """From `apt-get --simulate`. A package that is only configured moves to the version that it has."""
    if not re.search(r"^[0-9]+ upgraded, ", text, re.MULTILINE):
        raise FormatError("apt-get did not say what it would do")
    moves: dict[str, Move] = {}
    for verb, name, old, new in re.findall(r"^(Inst|Conf|Remv|Purg) (\S+)(?: \[(\S+)\])?(?: \((\S+))?", text, re.M):
        if verb == "Conf":
            moves.setdefault(name, Move(name, new, new))
        else:
            moves[name] = Move(name, old or None, new or None)
    return list(moves.values())


def dnf_moves(text: str) -> list[Move]:
    """From the table of `dnf --assumeno`, which does not say what an upgrade starts from: that is "?"."""
    if "Transaction Summary" not in text:
        raise FormatError("dnf did not say what it would do")
    moves, verb = [], ""
    words: list[str] = []
    for line in text.partition("Transaction Summary")[0].splitlines():
        if not line.startswith(" "):
            verb, words = heading[1] if (heading := _DNF_HEADING.fullmatch(line)) else "", []
        elif verb in ("", "Skipping", "Enabling"):
            continue
        elif (words := words + line.split())[:1] == ["replacing"]:
            if len(words) >= 3:
                moves.append(Move(words[1].rpartition(".")[0], words[2], None))
                words = []
        elif len(words) >= 5 and re.search(r" [0-9.]+ [ kMG]?\s*$", line):  # a long row wraps, and ends with a size
            name, version, words = words[0], words[2], []
            old = {"Installing": None, "Removing": version, "Reinstalling": version}.get(verb, "?")
            moves.append(Move(name, old, None if verb == "Removing" else version))
    return moves


def dnf_streams(text: str) -> list[str]:
    """From `dnf module provides`: each as NAME:STREAM."""
    return sorted(set(re.findall(r"^Module +: ([\w.+-]+:[\w.+-]+):", text, re.MULTILINE)))


def version_lock(line: str) -> tuple[str, str] | None:
    """The name and version in a line of versionlock.list, if it admits one version of one package."""
    if not (row := _EXACT_LOCK.fullmatch(line.strip())):
        return None
    epoch = row[1] or row[3] or "0"
    return row[2], row[4] if epoch == "0" else f"{epoch}:{row[4]}"


def admits_other_versions(line: str, name: str, version: str) -> bool:
    """Whether a pattern in versionlock.list, as `versionlock add --raw` writes it, may let the package move."""
    pattern = re.sub(r"^[0-9]+:", "", line.strip())
    if pattern.startswith(("#", "!")) or version_lock(line):
        return False
    # dnf tries each way to cut a pattern into a name and the rest.
    cuts = [(pattern[: cut.start()], pattern[cut.end() :]) for cut in re.finditer(r"[-.]|$", pattern)]
    rests = [rest for start, rest in cuts if fnmatchcase(name, start) and re.match(r"[0-9*?\[]|$|noarch|x86_64", rest)]
    exact = re.compile(rf"([0-9]+:)?{re.escape(version.rpartition(':')[2])}(\.(\*|\w+))?")
    return bool(rests) and not any(map(exact.fullmatch, rests))
