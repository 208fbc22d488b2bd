"""Commands that read a site and contact no node."""

from pathlib import Path
from typing import Annotated

import typer

from nodeproof.cli.options import SiteDirectory, SiteOptions, with_option_groups
from nodeproof.cli.output import Output


def init(
    directory: Annotated[Path | None, typer.Argument(help="Where; the same as --site.")] = None,
    site: SiteDirectory = Path("."),
) -> None:
    """Start a site from the example."""
    from nodeproof.example_site import copy_example

    copy_example(directory or site)
    print(f"Made a site in {directory or site}. Put your nodes in inventory/hosts.ini, then run `nodeproof check`.")


@with_option_groups
def lint(options: SiteOptions, output: Output) -> None:
    """Validate the site without contacting a node."""
    from nodeproof import operations

    output.finish(operations.lint(options.load(fetch_secrets=False)))
