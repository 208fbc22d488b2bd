"""The keys that known_hosts holds for a host, and what to tell the admin when the host's is not among them."""

import shlex
import subprocess
from dataclasses import dataclass

from nodeproof.transport.endpoint import TransportError
from nodeproof.transport.ssh_config import SshConfig


@dataclass(frozen=True)
class KnownKeys:
    trusted: frozenset[tuple[str, str]]
    """Pairs of key type and base64 key."""
    revoked: frozenset[tuple[str, str]]
    has_authority: bool
    file: str
    """The first file that holds a trusted key."""

    @classmethod
    def look_up(cls, config: SshConfig, timeout: float) -> "KnownKeys":
        # paramiko's own loader fails on markers and ignores wildcards.
        keys: dict[str, set[tuple[str, str]]] = {"": set(), "@revoked": set(), "@cert-authority": set()}
        first = ""
        for file in config.known_hosts_files:
            command = ["ssh-keygen", "-F", config.known_as, "-f", str(file)]
            found = subprocess.run(command, capture_output=True, errors="replace", timeout=timeout)
            for line in found.stdout.splitlines():
                fields = line.split()
                marker = fields.pop(0) if line.lstrip().startswith("@") else ""
                if len(fields) >= 3 and not line.startswith("#") and marker in keys:
                    keys[marker].add((fields[1], fields[2]))
            first = first or (str(file) if keys[""] else "")
        return cls(frozenset(keys[""]), frozenset(keys["@revoked"]), bool(keys["@cert-authority"]), first)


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
