"""The `slurm` key of a role."""

import contextlib
import re
from typing import Annotated, Any

from pydantic import AfterValidator

from nodeproof.formats.intervals import Intervals
from nodeproof.resources.schema import AbsolutePath, Mebibytes, Schema, one_of, port_range, read_by


def _srun_range(written: Any) -> Intervals:
    with contextlib.suppress(ValueError):
        low, high = port_range(written)
        if low >= 1024 and high - low >= 5:
            return Intervals.span(low, high)
    raise ValueError("must be one range of at least 6 ports, none below 1024, like 60001-63000")


def _partition_name(name: str) -> str:
    if not re.fullmatch(r"[\w.@:+/-]+", name):
        raise ValueError(f"'{name}' is not one partition's name")
    return name


class Policy(Schema):
    sharing: Annotated[str, one_of("shared", "per-user", "exclusive")] | None = None
    """Who may run on one node at once: any jobs, one user's jobs, or one job."""
    default_mem_per_cpu_mb: Mebibytes | None = None
    """DefMemPerCPU. Where memory is allocated and there is no default, a job without --mem takes the whole node."""


class SlurmSpec(Policy):
    partitions: dict[Annotated[str, AfterValidator(_partition_name)], Policy] = {}
    """By name, for partitions that differ from the rest."""
    srun_port_range: Annotated[Intervals, read_by(_srun_range, "ports")] | None = None
    """SrunPortRange. Without one, srun listens on ephemeral ports. `ports` judges the firewalls against it."""
    gres: bool | None = None
    """Whether each node's Gres must match its GPUs. Left out, it must wherever GresTypes names gpu. With false,
    that is not judged."""
    constrain_devices: bool | None = None
    """Whether a job must be kept from the GPUs that it was not given."""
    conf_path: AbsolutePath | None = None
    """Of slurm.conf. Left out, /etc/slurm, /etc/slurm-llnl, /usr/local/etc, /opt/slurm/etc and the configless cache
    are tried."""
