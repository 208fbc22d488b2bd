"""One module per kind of thing that a role can declare: its schema, what to read, how to judge, what to change."""

from fnmatch import fnmatchcase
from typing import Any

from nodeproof.errors import InputError, Where, did_you_mean
from nodeproof.resources.files import Files
from nodeproof.resources.firewall import Firewall
from nodeproof.resources.gpu import Gpu
from nodeproof.resources.kind import Kind
from nodeproof.resources.limits import Limits
from nodeproof.resources.nccl import Nccl
from nodeproof.resources.rdma import Rdma
from nodeproof.resources.slurm import Slurm
from nodeproof.resources.sysctl import Sysctl

KINDS: dict[str, Kind[Any]] = {
    kind.key: kind for kind in (Sysctl(), Limits(), Firewall(), Rdma(), Gpu(), Nccl(), Slurm(), Files())
}


def require_check_glob(glob: str, given_as: str, where: Where | None = None) -> None:
    """A mistyped glob would let apply change what it was meant to protect."""
    subject = glob.partition(".")[0]
    if not any(fnmatchcase(kind, subject) for kind in KINDS) and not subject.startswith("*"):
        raise InputError(f"{given_as}: no check's id starts with '{subject}'{did_you_mean(subject, KINDS)}", where)
