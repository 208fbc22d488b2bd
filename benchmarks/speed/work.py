"""What every tool is asked to check or mend."""

from dataclasses import dataclass
from enum import Enum

PERSISTED = "/etc/sysctl.d/zz-nodeproof.conf"
"""Where nodeproof persists sysctls. The peers use the same file."""
FILES = "/etc/bench"
PACKAGES = tuple(f"bench-{letter}" for letter in "abcde")
# All are the node's own, and none bears on the speed of a connection. The drifted value is one more.
_SYSCTLS = {
    "net.ipv4.igmp_max_memberships": 64,
    "net.ipv4.ip_default_ttl": 96,
    "net.ipv4.ipfrag_time": 20,
    "net.ipv4.tcp_fin_timeout": 30,
    "net.ipv4.tcp_keepalive_intvl": 60,
    "net.ipv4.tcp_keepalive_probes": 6,
    "net.ipv4.tcp_keepalive_time": 600,
    "net.ipv4.tcp_max_syn_backlog": 4096,
    "net.ipv4.tcp_orphan_retries": 3,
    "net.ipv4.tcp_retries2": 12,
}


class NotDone(Exception):
    """A run did not do its work, so its figures mean nothing."""


class Drift(Enum):
    NONE = "already right"
    SETTINGS = "sysctls and files drifted"
    ALL = "all drifted"


@dataclass(frozen=True)
class Work:
    sysctls: dict[str, int]
    files: dict[str, str]
    packages: tuple[str, ...]

    @property
    def persisted(self) -> str:
        return "".join(f"{key} = {value}\n" for key, value in self.sysctls.items())

    @property
    def checks(self) -> set[str]:
        return self.wrong(Drift.ALL)

    def wrong(self, drift: Drift) -> set[str]:
        """The ids of the checks that fail under this drift."""
        settings = {f"sysctl.{key}" for key in self.sysctls} | {f"files.{path}" for path in self.files}
        packages = {f"packages.{name}" for name in self.packages}
        return {Drift.NONE: set(), Drift.SETTINGS: settings, Drift.ALL: settings | packages}[drift]

    def on_node(self, drift: Drift) -> "Work":
        """What a node holds under this drift."""
        if drift is Drift.NONE:
            return self
        return Work(
            {key: value + 1 for key, value in self.sysctls.items()},
            {path: text + "edited by hand\n" for path, text in self.files.items()},
            () if drift is Drift.ALL else self.packages,
        )


def _files(count: int) -> dict[str, str]:
    return {
        f"{FILES}/file{number:02}.conf": "".join(f"setting_{line} = {number}\n" for line in range(20))
        for number in range(count)
    }


STANDARD = Work(_SYSCTLS, _files(5), PACKAGES)


def tenfold(more_sysctls: dict[str, int], more_packages: list[str]) -> Work:
    """The standard work's mix, ten times over, filled up with what a node has already."""
    sysctls = dict(list((_SYSCTLS | more_sysctls).items())[:100])
    work = Work(sysctls, _files(50), tuple(dict.fromkeys([*PACKAGES, *more_packages]))[:50])
    if len(work.checks) != 200:
        raise NotDone(f"the nodes have enough for only {len(work.checks)} of 200 checks")
    return work
