"""What OpenSSH would do for a host, asked of OpenSSH itself: paramiko misreads Include, Match and more."""

import getpass
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from nodeproof.transport.endpoint import Endpoint, TransportError

_OFF = ("no", "false", "none")
# When one of these is on, only the system's ssh does what the admin asked for.
_BEYOND_PARAMIKO = (
    "proxycommand", "certificatefile", "controlpath", "gssapikeyexchange", "gssapidelegatecredentials",
    "hostbasedauthentication", "knownhostscommand", "revokedhostkeys", "verifyhostkeydns", "pkcs11provider",
    "identityagent", "bindaddress", "bindinterface", "nohostauthenticationforlocalhost", "setenv", "checkhostip",
)  # fmt: skip


@dataclass(frozen=True)
class SshConfig:
    destination: str
    options: tuple[str, ...]
    settings: dict[str, list[str]]

    @classmethod
    def resolve(cls, destination: str, options: tuple[str, ...], timeout: float) -> "SshConfig":
        command = ["ssh", "-G", "-T", *options, "--", destination]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, errors="surrogateescape", timeout=timeout
            )
        except FileNotFoundError:
            raise TransportError("there is no ssh on this machine", "install the OpenSSH client") from None
        if done.returncode:
            raise TransportError(f"ssh rejects its configuration: {' '.join(done.stderr.split())[:400]}")
        settings: dict[str, list[str]] = {}
        for line in done.stdout.splitlines():
            name, _, value = line.partition(" ")
            settings.setdefault(name, []).append(value)
        return cls(destination, options, settings)

    @classmethod
    def of(cls, endpoint: Endpoint, timeout: float) -> "SshConfig":
        options = (*endpoint.ssh_options, *(("-F", endpoint.ssh_config) if endpoint.ssh_config else ()))
        return cls.resolve(endpoint.address or endpoint.name, options, timeout)

    def get(self, name: str) -> str:
        return self.settings.get(name, [""])[0]

    def enabled(self, name: str) -> bool:
        return self.get(name) not in ("", *_OFF)

    @property
    def hostname(self) -> str:
        return self.get("hostname")

    @property
    def port(self) -> int:
        return int(self.get("port"))

    def connect_timeout(self, most: float) -> float:
        configured = self.get("connecttimeout")
        return min(most, int(configured) or most) if configured.isdigit() else most

    @property
    def jumps(self) -> tuple[str, ...]:
        return tuple(self._fill_tokens(self.get("proxyjump")).split(",")) if self.enabled("proxyjump") else ()

    @property
    def known_as(self) -> str:
        """The name under which known_hosts holds this host's key."""
        return self.get("hostkeyalias") or (self.hostname if self.port == 22 else f"[{self.hostname}]:{self.port}")

    @property
    def known_hosts_files(self) -> list[Path]:
        names = f"{self.get('userknownhostsfile')} {self.get('globalknownhostsfile')}".split()
        return [path for path in map(self._expand, names) if os.path.isfile(path)]

    @property
    def identity_files(self) -> list[Path]:
        return [self._expand(name) for name in self.settings.get("identityfile", [])]

    @property
    def accepts_new_keys(self) -> bool:
        return self.get("stricthostkeychecking") in ("accept-new", *_OFF)

    @property
    def needs_system_ssh(self) -> bool:
        # `ssh -G` joins file names with spaces, so a name that holds one cannot be told apart.
        names = f"{self.get('userknownhostsfile')} {self.get('globalknownhostsfile')}".split()
        split_name = any(not name.startswith(("/", "~")) and name != "none" for name in names)
        return split_name or not self.enabled("pubkeyauthentication") or any(map(self.enabled, _BEYOND_PARAMIKO))

    def _fill_tokens(self, text: str) -> str:
        if "%" not in text:
            return text
        tokens = {"%": "%", "d": os.path.expanduser("~"), "h": self.hostname, "n": self.destination}
        tokens |= {"p": str(self.port), "r": self.get("user"), "u": getpass.getuser()}
        return re.sub(r"%(.)", lambda match: tokens.get(match[1], match[0]), text)

    def _expand(self, path: str) -> Path:
        return Path(os.path.expanduser(os.path.expandvars(self._fill_tokens(path))))
