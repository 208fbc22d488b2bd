"""Taking nodes out of Slurm and putting them back.

A drain's reason ends with its owner and the checks behind it, so any checkout of the site can read them from Slurm.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import quote, unquote

from nodeproof.results import Owner
from nodeproof.slurm.client import Client, NoSlurm
from nodeproof.slurm.names import Host
from nodeproof.slurm.states import SlurmNode

APPLY, CHECK = "nodeproof apply", "nodeproof check"
CHANGING = ", changing"
"""Joins the reason of an apply's drain once the node may have been touched."""
_RECORD = re.compile(r" \((?:site ([^\s,]+), )?playbook ([^\s,)]+)(?:, checks((?: [0-9a-f]{8})+))?\)")


def code_of(check: str) -> str:
    """Stands for a check in a reason. Its id may be long, and hold any character."""
    return hashlib.sha256(check.encode(errors="replace")).hexdigest()[:8]


@dataclass(frozen=True)
class Drain:
    """One of nodeproof's, read from its reason."""

    why: str
    owner: Owner | None = None
    """None where the reason names none, as the first release's do not."""
    codes: frozenset[str] = frozenset()
    """Of the checks that must pass before it is lifted."""

    @classmethod
    def read(cls, text: str) -> "Drain":
        records = list(_RECORD.finditer(text))
        if not records:
            return cls(text)
        record = records[-1]  # what comes before it may be a node's own words
        site, playbook, codes = record.groups("")
        return cls(text[: record.start()], Owner(unquote(site), unquote(playbook)), frozenset(codes.split()))


def _record(owner: Owner, codes: Collection[str]) -> str:
    parts = [f"site {quote(owner.site, safe='')}"] if owner.site else []
    parts.append(f"playbook {quote(owner.playbook, safe='', errors='surrogateescape')}")
    if codes:
        parts.append(f"checks {' '.join(sorted(codes))}")
    return f"({', '.join(parts)})"


class Drains:
    def __init__(
        self, client: Client | None, host_of: Callable[[str], Host], purpose: str, owner: Owner, refusal: str = ""
    ) -> None:
        """`purpose` starts each reason, and tells this sort of drain from a person's and from nodeproof's others.

        With a `refusal`, no node is drained.
        """
        self._client, self._host_of, self._purpose, self._owner = client, host_of, purpose, owner
        self.refusal = refusal
        self.seen: set[str] = set()
        """The hosts that Slurm has been found to know."""
        self.everyone: list[SlurmNode] = []
        self._disowned: set[str] = set()

    @property
    def finds_slurm(self) -> bool:
        return self._client is not None

    def refresh(self, hosts: Iterable[str]) -> dict[str, SlurmNode]:
        """Slurm's view of those of `hosts` that it knows."""
        if not self._client:
            return {}
        self._client.refresh()
        self.everyone = self._client.nodes.all
        found = {host: node for host in hosts if (node := self._client.nodes.find(self._host_of(host)))}
        self.seen.update(found)
        return found

    def drain_on(self, node: SlurmNode) -> Drain | None:
        """A drain of this sort, whichever site made it. A node that is only down may still show an old reason."""
        if node.is_drained and node.reason.startswith(f"{self._purpose} "):
            return Drain.read(node.bare_reason.removeprefix(f"{self._purpose} "))
        return None

    def ours(self, node: SlurmNode) -> Drain | None:
        drain = self.drain_on(node)
        is_ours = drain and drain.owner in (None, self._owner) and node.name not in self._disowned
        return drain if is_ours else None

    def may_take(self, node: SlurmNode) -> bool:
        """Whether it is in service, or would soon be: an apply gives back, unjudged, a node that it has not changed."""
        if self._purpose != APPLY and node.is_drained and node.reason.startswith(f"{APPLY} "):
            return CHANGING not in Drain.read(node.bare_reason).why
        return not node.is_out

    def disown(self, node: SlurmNode) -> None:
        """Leave alone a drain that names no owner, and has been found to be somebody else's."""
        self._disowned.add(node.name)

    def _update(self, settings: Mapping[str, tuple[str, ...]]) -> None:
        """By Slurm's names for the nodes."""
        alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name, node_settings in settings.items():
            alike[node_settings].append(name)
        for node_settings, names in alike.items():
            assert self._client
            self._client.ask("scontrol", "update", f"NodeName={','.join(names)}", *node_settings)

    def drain(self, hosts: Iterable[str], why: str, codes: Mapping[str, Collection[str]] = {}) -> None:
        """A node that somebody has drained keeps their reason. One that is merely down could come back by itself."""
        settings = {}
        for host, node in self.refresh(hosts).items():
            if not node.is_out and self.refusal:
                raise NoSlurm(self.refusal)
            if self.may_take(node) or self.ours(node) or node.reason.startswith("Not responding"):
                reason = f"{self._purpose} {why} {_record(self._owner, codes.get(host, ()))}"
                settings[node.name] = ("State=DRAIN", f"Reason={reason}")
        self._update(settings)

    def resume(self, hosts: Iterable[str]) -> None:
        # Without accounting, Slurm 24.11 keeps a node's last reason, and the node's next drain could pass for ours.
        nodes = filter(self.ours, self.refresh(hosts).values())
        self._update({node.name: (f"State={node.way_back}", "Reason=resumed by nodeproof") for node in nodes})
