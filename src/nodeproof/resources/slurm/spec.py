"""The `slurm` key of a role."""

from typing import Annotated

from pydantic import AfterValidator, Field

from nodeproof.formats.intervals import Intervals
from nodeproof.resources.schema import AbsolutePath, Line, Ports, Schema, one_of


def _srun_range(ports: Intervals) -> Intervals:
    low, high = ports.spans[0]
    if len(ports.spans) > 1 or low < 1024 or high - low < 5:
        raise ValueError("must be one range of at least 6 ports, none below 1024, like 60001-63000")
    return ports


class Policy(Schema):
    sharing: Annotated[str, one_of("shared", "per-user", "exclusive")] | None = None
    """Who may run on one node at once: any jobs, one user's jobs, or one job."""
    default_mem_per_cpu_mb: Annotated[int, Field(ge=1)] | None = None
    """DefMemPerCPU. Where memory is allocated and there is no default, a job without --mem takes the whole node."""


class SlurmSpec(Policy):
    partitions: dict[Line, Policy] = {}
    """By name, for partitions that differ from the rest."""
    srun_port_range: Annotated[Ports, AfterValidator(_srun_range)] | None = None
    """SrunPortRange. Without one, srun listens on ephemeral ports. `ports` judges the firewalls against it."""
    gres: bool | None = None
    """Whether each node's Gres must match its GPUs. Left out, it must wherever GresTypes names gpu. With false,
    that is not judged."""
    constrain_devices: bool | None = None
    """Whether a job must be kept from the GPUs that it was not given."""
    conf_path: AbsolutePath | None = None
    """Of slurm.conf. Left out, /etc/slurm, /etc/slurm-llnl, /usr/local/etc, /opt/slurm/etc and the configless cache
    are tried."""
