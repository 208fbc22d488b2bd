"""How to reach one node, and the ways in which that fails."""

from dataclasses import dataclass, field

NODE_DOWN = "check that the node is up and that `ssh HOST` works"


@dataclass(frozen=True)
class Endpoint:
    name: str
    address: str = ""
    """What follows `ssh`; the name, when empty."""
    local: bool = False
    ssh_options: tuple[str, ...] = ()
    """Arguments for ssh that come before the destination."""
    ssh_config: str | None = None
    become: bool = False
    become_user: str = "root"
    become_password: str | None = field(default=None, repr=False)
    python: str | None = None
    path: tuple[str, ...] = ()
    """Directories searched first for the node's commands."""


class TransportError(Exception):
    """The node cannot be talked to."""

    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(problem)
        self.fix = fix


class NodeDown(TransportError):
    """It did not answer, and so did not refuse us either: trying again risks no ban."""

    def __init__(self, problem: str, fix: str = NODE_DOWN) -> None:
        super().__init__(problem, fix)


class AgentError(Exception):
    """The agent is well, but could not do what was asked."""

    fix = ""
