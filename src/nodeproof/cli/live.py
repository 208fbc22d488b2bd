"""`nodeproof live`: a command for each test in the registry."""

from functools import cache
from typing import TYPE_CHECKING, Any

import typer
from typer.core import TyperGroup

from nodeproof.cli.launching import JobOptions, Launching
from nodeproof.cli.options import ClusterOptions, with_option_groups
from nodeproof.cli.output import Output

if TYPE_CHECKING:
    from nodeproof.live.contract import LiveTest


def _command(test: "LiveTest[Any]") -> Any:
    def run(options: ClusterOptions, output: Output, launching: JobOptions, settings: Any) -> None:
        launch = launching.launch()
        with options.connect(True) as cluster:
            output.finish(cluster.live(test.name, settings, launch))

    single = typer.Typer(add_completion=False, rich_markup_mode=None)
    launching = JobOptions if test.submits_jobs else Launching
    single.command(test.name, help=test.__doc__)(with_option_groups(run, launching=launching, settings=test.options))
    return typer.main.get_command(single)


@cache
def _commands() -> dict[str, Any]:
    from nodeproof.live.registry import LIVE_TESTS

    return {name: _command(test) for name, test in LIVE_TESTS.items()}


class _Tests(TyperGroup):
    """Its commands are made when they are asked for, so that `nodeproof --help` loads no test."""

    commands = property(lambda self: _commands(), lambda self, given: None)


app = typer.Typer(cls=_Tests, help="Test with real jobs, and real traffic between the nodes.", no_args_is_help=True)
