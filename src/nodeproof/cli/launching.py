"""Options that every live test takes."""

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from nodeproof.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from nodeproof.live.launch import Launch

_LAUNCHERS = ("ssh", "slurm")
OfTheJob = Annotated[str | None, typer.Option(metavar="NAME", help="For the Slurm job.")]
QueueDeadline = Annotated[float, typer.Option(min=0, metavar="SECONDS", help="The longest wait in the queue.")]
SubmitFrom = Annotated[str | None, typer.Option(metavar="HOST", help="Where to run sbatch and srun.")]


def require_seconds(flag: str, seconds: float) -> None:
    """typer's ranges let `nan` through."""
    if math.isnan(seconds):
        raise InputError(f"{flag} takes a number of seconds")


def environment(given: list[str] | None, prefix: str = "") -> dict[str, str]:
    """From --env, whose names must start with `prefix`."""
    pattern = rf"{prefix}\w+=" if prefix else r"[A-Za-z_]\w*="
    if wrong := [item for item in given or () if not re.match(pattern, item)]:
        raise InputError(f"--env takes {prefix}NAME=VALUE, not '{wrong[0]}'")
    return {name: value for name, _, value in (item.partition("=") for item in given or ())}


@dataclass
class Launching:
    launcher: Annotated[
        str | None, typer.Option(metavar="ssh|slurm", help="[default: slurm, if a role has it and it answers]")
    ] = None
    account: OfTheJob = None
    partition: OfTheJob = None
    qos: OfTheJob = None
    reservation: OfTheJob = None
    queue_deadline: QueueDeadline = 60
    job_minutes: Annotated[int, typer.Option(min=1, metavar="N", help="The Slurm job's time limit.")] = 30
    submit_from: SubmitFrom = None
    force: Annotated[bool, typer.Option("--force", help="Over SSH, test nodes with jobs or busy GPUs too.")] = False

    def launch(self) -> "Launch":
        from nodeproof.live.launch import Launch
        from nodeproof.live.slurm_jobs import Request

        if self.launcher not in (None, *_LAUNCHERS):
            raise InputError(f"--launcher cannot be '{self.launcher}'{did_you_mean(str(self.launcher), _LAUNCHERS)}")
        require_seconds("--queue-deadline", self.queue_deadline)
        named = (self.account, self.partition, self.qos, self.reservation)
        # Whoever names an account wants a job, and whoever forces a busy node cannot have one.
        launcher = self.launcher or ("slurm" if any(named) else "ssh" if self.force else None)
        return Launch(launcher, Request(*named, self.queue_deadline, self.job_minutes), self.submit_from, self.force)
