"""`nodeproof live rdma`."""

from typing import Annotated

import typer

from nodeproof.cli.launching import Launching, environment, require_seconds
from nodeproof.cli.options import ClusterOptions, with_option_groups
from nodeproof.cli.output import Output


@with_option_groups
def rdma(
    options: ClusterOptions,
    output: Output,
    launching: Launching,
    all_pairs: Annotated[bool, typer.Option("--all-pairs", help="Test every link, in about N rounds a rail.")] = False,
    register_mib: Annotated[int, typer.Option(min=1, max=2047, metavar="N", help="How much memory to pin.")] = 64,
    deadline: Annotated[float, typer.Option(min=1, max=3600, metavar="SECONDS", help="Then a step is a hang.")] = 60,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A job's NCCL setting.")] = None,
) -> None:
    """Register memory and move data on each RDMA port, as a user under a job's limits."""
    from nodeproof.live.rdma import Settings

    require_seconds("--deadline", deadline)
    settings, launch = Settings(all_pairs, register_mib, deadline, environment(env, "NCCL_")), launching.launch()
    with options.connect(True) as cluster:
        output.finish(cluster.live("rdma", settings, launch))
