"""From a user's ticket to its causes."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nodeproof.cli.options import SiteDirectory, with_option_groups
from nodeproof.cli.output import Output, takes_colour
from nodeproof.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from nodeproof.results import Run

_FORMATS = ("text", "json", "markdown")


@dataclass
class TicketOutput:
    format: Annotated[str, typer.Option(metavar="|".join(_FORMATS), help="markdown is a reply to paste.")] = "text"
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write it here.")] = None

    def __post_init__(self) -> None:
        if self.format not in _FORMATS:
            raise InputError(f"--format cannot be '{self.format}'{did_you_mean(self.format, _FORMATS)}")
        self._destination = Output(output=self.output)

    def refuse_to_overwrite(self, inputs: list[Path]) -> None:
        if self.output and os.path.realpath(self.output) in map(os.path.realpath, inputs):
            raise InputError(f"-o would overwrite {self.output}, which is part of the ticket")

    def show(self, run: "Run") -> None:
        from nodeproof.reports import as_json, ticket_markdown, ticket_text

        if self.format == "text":
            self._destination.write(ticket_text.render(run, not self.output and takes_colour(sys.stdout)))
        else:
            self._destination.write((as_json if self.format == "json" else ticket_markdown).render(run))


@with_option_groups
def ticket(
    output: TicketOutput,
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE...", help="Logs of one job, or folders; - is standard input.")
    ] = None,
    offline: Annotated[bool, typer.Option("--offline", help="Only read the ticket. Needs no site.")] = False,
    script: Annotated[Path | None, typer.Option(metavar="FILE", help="The job script. It is never run.")] = None,
    site: SiteDirectory = Path("."),
) -> None:
    """Say why a job failed. Exits 1 for a cause in the cluster, 3 for a failure that is not recognised."""
    from nodeproof.operations import ticket_run
    from nodeproof.tickets.knowledge import load_knowledge
    from nodeproof.tickets.ticket import read_ticket

    if not files and not script:
        if sys.stdin.isatty():
            raise InputError("give the job's logs, - to paste one, or --script")
        files = [Path("-")]
    if not os.path.isdir(site):
        raise InputError(f"--site: {site} is not a directory")
    output.refuse_to_overwrite([*(files or ()), *([script] if script else ())])
    run = ticket_run(read_ticket(files or (), load_knowledge(site), script))
    output.show(run)
    raise typer.Exit(run.exit_status)
