"""One module per kind of thing that a role can declare: its schema, what to read, how to judge, what to change."""

from typing import Any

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
