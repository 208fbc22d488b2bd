"""Starting a site, validating it, and running its tests."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from nodeproof.cli.options import SiteDirectory, SiteOptions, with_option_groups
from nodeproof.cli.output import Output


def init(
    directory: Annotated[Path | None, typer.Argument(help="Where; the same as --site.")] = None,
    site: SiteDirectory = Path("."),
) -> None:
    """Start a site that checks, and changes nothing until you say so."""
    from nodeproof.cli.new_site import start_site

    start_site(directory or site)
    print(f"Made a site in {directory or site}. Put your nodes in inventory/hosts.ini, then run `nodeproof check`.")
    print("`nodeproof capture HOST -o roles/NAME.yml` writes a role from a good node.")
    print("Apply changes nothing until you delete the `read_only` line in nodeproof.yml.")


@with_option_groups
def lint(options: SiteOptions, output: Output) -> None:
    """Validate the site without contacting a node."""
    from nodeproof.commands import cluster

    output.finish(cluster.lint(options.load(fetch_secrets=False)))


def pytest(context: typer.Context) -> None:
    """Run the pytest that came with nodeproof: `nodeproof pytest checks`."""
    # pipx and `uv tool` put only nodeproof on the PATH, and another pytest could not import it.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "pytest", "-p", "nodeproof.testing.guard", *context.args])
