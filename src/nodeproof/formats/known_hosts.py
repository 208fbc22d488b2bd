"""OpenSSH's known_hosts. paramiko's reader fails on markers and ignores wildcards, and ssh-keygen costs a process."""

import base64
import hmac
import re
from collections import defaultdict
from typing import NamedTuple

MARKERS = ("", "@revoked", "@cert-authority")
_HASHED = re.compile(r"\|1\|([A-Za-z0-9+/]{27}=)\|([A-Za-z0-9+/]{27}=)")


class Entry(NamedTuple):
    marker: str
    key_type: str
    key: str
    """In base64."""


def _lower(text: str) -> str:
    return text.encode(errors="surrogateescape").lower().decode(errors="surrogateescape")  # ASCII alone, as in ssh


def _expression(patterns: list[str]) -> str:
    wildcards = {"*": ".*", "?": "."}
    return "|".join(
        "".join(wildcards.get(c) or re.escape(c) for c in re.sub(r"\*+", "*", pattern)) for pattern in patterns
    )


class KnownHosts:
    def __init__(self, text: str) -> None:
        self._named: dict[str, list[Entry]] = defaultdict(list)
        self._hashed: list[tuple[bytes, bytes, Entry]] = []
        self._patterned: list[tuple[re.Pattern[str], Entry]] = []
        for line in text.split("\n"):
            fields = re.findall(r"[^ \t\r]+", line)
            marker = fields.pop(0) if fields and fields[0].startswith("@") else ""
            if len(fields) >= 3 and not fields[0].startswith("#") and marker in MARKERS:
                self._add(fields[0], Entry(marker, fields[1], fields[2]))

    def _add(self, hosts: str, entry: Entry) -> None:
        names = _lower(hosts).split(",")
        if hosts.startswith("|"):
            if hashed := _HASHED.fullmatch(hosts):
                self._hashed.append((base64.b64decode(hashed[1]), base64.b64decode(hashed[2]), entry))
        elif re.search(r"[*?!]", hosts):
            denied = _expression([name[1:] for name in names if name.startswith("!")])
            allowed = _expression([name for name in names if not name.startswith("!")])
            self._patterned.append((re.compile(f"(?!(?:{denied})$)(?:{allowed})"), entry))
        else:
            for name in names:
                self._named[name].append(entry)

    def entries_for(self, host: str) -> set[Entry]:
        name, raw = _lower(host), host.encode(errors="surrogateescape")
        return {
            *self._named.get(name, ()),
            *(entry for pattern, entry in self._patterned if pattern.fullmatch(name)),
            *(entry for salt, digest, entry in self._hashed if hmac.digest(salt, raw, "sha1") == digest),
        }
