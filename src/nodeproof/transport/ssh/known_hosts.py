"""The keys that known_hosts holds for a host, and what to tell the admin when the host's is not among them."""

import shlex
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from nodeproof.formats.known_hosts import MARKERS, KnownHosts
from nodeproof.transport.endpoint import TransportError
from nodeproof.transport.ssh.ssh_config import SshConfig


@lru_cache(maxsize=8)
def _parsed(file: Path, version: tuple[int, ...]) -> KnownHosts:
    return KnownHosts(file.read_bytes().decode(errors="surrogateescape"))


def _read(file: Path) -> KnownHosts:
    try:
        status = file.stat()
        return _parsed(file, (status.st_ino, status.st_size, status.st_ctime_ns))
    except OSError:
        return KnownHosts("")  # as in ssh


@dataclass(frozen=True)
class KnownKeys:
    trusted: frozenset[tuple[str, str]]
    """Pairs of key type and base64 key."""
    revoked: frozenset[str]
    """The keys alone: OpenSSH has several names for one type."""
    has_authority: bool
    file: str
    """The first file that holds a trusted key."""

    @classmethod
    def look_up(cls, config: SshConfig) -> "KnownKeys":
        keys: dict[str, set[tuple[str, str]]] = {marker: set() for marker in MARKERS}
        first = ""
        for file in config.known_hosts_files:
            for entry in _read(file).entries_for(config.known_as):
                keys[entry.marker].add((entry.key_type, entry.key))
            first = first or (str(file) if keys[""] else "")
        revoked = frozenset(key for _, key in keys["@revoked"])
        return cls(frozenset(keys[""]), revoked, bool(keys["@cert-authority"]), first)


def unknown_key() -> TransportError:
    return TransportError(
        "its host key is not in known_hosts",
        "add the key from a source you trust, or run once with --accept-new-host-keys",
    )


def changed_key(config: SshConfig, file: str) -> TransportError:
    forget = ["ssh-keygen", "-R", config.known_as, *(("-f", file) if file else ())]
    return TransportError(
        "its host key has changed: it was reinstalled, or something is posing as it",
        f"check the new key on the node's console, then drop the old one: {shlex.join(forget)}",
    )


def invalid_certificate(reason: str) -> TransportError:
    return TransportError(f"its host certificate is not valid: {reason}", "sign the node's host key again")


def revoked_key() -> TransportError:
    return TransportError("its host key is revoked", "give the node a new host key, and add that to known_hosts")
