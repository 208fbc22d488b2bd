"""Options that every live test takes."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from nodeproof.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from nodeproof.live.launch import Launch

_LAUNCHERS = ("ssh", "slurm")
_OfTheJob = Annotated[str | None, typer.Option(metavar="NAME", help="For the Slurm job.")]


@dataclass
class Launching:
    launcher: Annotated[
        str | None, typer.Option(metavar="ssh|slurm", help="[default: slurm, if a role has it and it answers]")
    ] = None
    account: _OfTheJob = None
    partition: _OfTheJob = None
    qos: _OfTheJob = None
    reservation: _OfTheJob = None
    queue_deadline: Annotated[float, typer.Option(min=0, metavar="SECONDS", help="The longest wait in the queue.")] = 60
    job_minutes: Annotated[int, typer.Option(min=1, metavar="N", help="The Slurm job's time limit.")] = 30
    submit_from: Annotated[str | None, typer.Option(metavar="HOST", help="Where to run sbatch and srun.")] = None
    force: Annotated[bool, typer.Option("--force", help="Over SSH, test nodes with jobs or busy GPUs too.")] = False

    def launch(self) -> "Launch":
        from nodeproof.live.launch import Launch
        from nodeproof.live.slurm_jobs import Request

        if self.launcher not in (None, *_LAUNCHERS):
            raise InputError(f"--launcher cannot be '{self.launcher}'{did_you_mean(str(self.launcher), _LAUNCHERS)}")
        if math.isnan(self.queue_deadline):
            raise InputError("--queue-deadline takes a number of seconds")
        named = (self.account, self.partition, self.qos, self.reservation)
        # Whoever names an account wants a job, and whoever forces a busy node cannot have one.
        launcher = self.launcher or ("slurm" if any(named) else "ssh" if self.force else None)
        return Launch(launcher, Request(*named, self.queue_deadline, self.job_minutes), self.submit_from, self.force)
