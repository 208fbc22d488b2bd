"""`nodeproof live ports`."""

from typing import Annotated

import typer

from nodeproof.cli.launching import Launching, require_seconds
from nodeproof.cli.options import ClusterOptions, with_option_groups
from nodeproof.cli.output import Output
from nodeproof.errors import InputError


@with_option_groups
def ports(
    options: ClusterOptions,
    output: Output,
    launching: Launching,
    all_pairs: Annotated[bool, typer.Option("--all-pairs", help="Test every link, in about N rounds.")] = False,
    port: Annotated[
        list[str] | None, typer.Option(metavar="PORTS", help="More fixed ports, like 8265,9000-9010.")
    ] = None,
    samples: Annotated[int, typer.Option(min=0, max=128, metavar="N", help="Of each node's ephemeral range.")] = 16,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Draw the samples of an earlier run.")] = None,
    patience: Annotated[float, typer.Option(min=0.5, max=60, metavar="SECONDS", help="Then it is a drop.")] = 2.5,
) -> None:
    """Connect between the nodes on the ports that jobs use, and name what is blocked."""
    from nodeproof.formats import FormatError
    from nodeproof.formats.intervals import parse_ports
    from nodeproof.live.ports import Settings

    require_seconds("--patience", patience)
    try:
        settings = Settings(all_pairs, parse_ports(",".join(port or [])), samples, seed, patience)
    except FormatError as error:
        raise InputError(f"--port: {error}") from None
    launch = launching.launch()
    with options.connect(True) as cluster:
        output.finish(cluster.live("ports", settings, launch))
