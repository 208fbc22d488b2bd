"""check, plan and apply, and looking back at them."""

import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nodeproof.cli.options import ClusterOptions, SiteDirectory, State, with_option_groups, words
from nodeproof.cli.output import Output, say, takes_colour

if TYPE_CHECKING:
    from nodeproof.results import Run

Allow = Annotated[
    list[str] | None, typer.Option(metavar="RISK", help="Go ahead despite job-loss, missing-nodes or lock-out.")
]


@dataclass
class Narrowing:
    only: Annotated[list[str] | None, typer.Option(metavar="KIND", help="Only this kind, or glob of checks.")] = None
    skip: Annotated[list[str] | None, typer.Option(metavar="KIND", help="All but this kind, or glob.")] = None

    @property
    def globs(self) -> dict[str, tuple[str, ...]]:
        return {"only": words(self.only), "skip": words(self.skip)}


@with_option_groups
def check(options: ClusterOptions, narrowing: Narrowing, output: Output) -> None:
    """Compare the nodes with their roles."""
    with options.connect(False, **narrowing.globs) as cluster:
        output.finish(cluster.check())


@with_option_groups
def plan(options: ClusterOptions, narrowing: Narrowing, output: Output, allow: Allow = None) -> None:
    """Show what apply would change."""
    with options.connect(False, allow=words(allow), **narrowing.globs) as cluster:
        output.finish(cluster.plan())


@with_option_groups
def apply(
    options: ClusterOptions,
    narrowing: Narrowing,
    output: Output,
    allow: Allow = None,
    yes: Annotated[bool, typer.Option("-y", "--yes", help="Do not ask.")] = False,
    brief: Annotated[bool, typer.Option("--brief", help="List the changes without their diffs.")] = False,
) -> None:
    """Change the nodes to match their roles, then check again."""
    from nodeproof.reports.as_text import TextReport

    shown = []

    def confirm(planned: "Run") -> bool:
        if yes:
            return True
        shown.append(planned)
        say(TextReport(takes_colour(sys.stderr)).render(planned))
        print("Make these changes? [y/N] ", end="", file=sys.stderr, flush=True)
        if not (answer := sys.stdin.readline()):
            say("\nThere is nobody to ask; --yes goes ahead without asking.")
        return answer.strip().lower() in ("y", "yes")

    with options.connect(True, allow=words(allow), **narrowing.globs) as cluster:
        run = cluster.apply(confirm)
    output.finish(run, with_diffs=not brief and not (shown and output.is_text_on_stdout))


@with_option_groups
def report(
    output: Output,
    run: Annotated[str, typer.Argument(help="A run's id.")] = "last",
    site: SiteDirectory = Path("."),
    state: State = None,
) -> None:
    """Show a saved run again, and exit as it did."""
    from nodeproof.history.store import history_of

    output.finish(history_of(site, state).load(run))


@with_option_groups
def history(
    output: Output,
    last: Annotated[int, typer.Option("-n", "--last", min=1, metavar="N", help="How many runs.")] = 20,
    site: SiteDirectory = Path("."),
    state: State = None,
) -> None:
    """List saved runs, the newest first."""
    from nodeproof.history.store import history_of
    from nodeproof.reports.as_json import SCHEMA

    runs = history_of(site, state).summaries(last)
    if output.format == "json":
        output.write(json.dumps({"schema": SCHEMA, "runs": [run._asdict() for run in runs]}, indent=1) + "\n")
        return
    row = "{:22}{:18}{:17}{:>5}{:>9}{:>6}  {}\n".format
    lines = [row("RUN", "STARTED", "COMMAND", "NODES", "CHANGES", "EXIT", "WHO")]
    for run in runs:
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started))
        lines.append(row(run.id, started, run.command, run.nodes, run.changes, run.exit_status, run.who))
    output.write("".join(lines))
