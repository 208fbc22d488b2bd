"""What the engine asks about a role, so that it need know no kind by name."""

from nodeproof.resources.gpu.spec import GpuSpec
from nodeproof.resources.kind import Role
from nodeproof.resources.slurm.spec import SlurmSpec


def has_gpus(role: Role) -> bool:
    return "gpu" in role.specs and role.spec("gpu", GpuSpec).count != 0


def has_slurm(role: Role) -> bool:
    return "slurm" in role.specs


def slurm_environment(role: Role) -> dict[str, str]:
    """What Slurm's commands need on a node of this role."""
    path = role.spec("slurm", SlurmSpec).conf_path
    return {"SLURM_CONF": path} if path else {}


def slurm_alone(role: Role) -> Role:
    """A role that has Slurm read, and nothing else."""
    return Role(specs={"slurm": role.spec("slurm", SlurmSpec)})
