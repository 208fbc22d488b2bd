"""`nodeproof live job`."""

from typing import Annotated

import typer

from nodeproof.cli.launching import Launching, OfTheJob, QueueDeadline, SubmitFrom, require_seconds
from nodeproof.cli.options import ClusterOptions, with_option_groups
from nodeproof.cli.output import Output


@with_option_groups
def job(
    options: ClusterOptions,
    output: Output,
    account: OfTheJob = None,
    partition: OfTheJob = None,
    qos: OfTheJob = None,
    reservation: OfTheJob = None,
    queue_deadline: QueueDeadline = 60,
    deadline: Annotated[
        float, typer.Option(min=1, max=3600, metavar="SECONDS", help="For a job, with its prolog and epilog.")
    ] = 120,
    submit_from: SubmitFrom = None,
) -> None:
    """Run a real batch job on each idle node, as an ordinary user, and name the stage at which it fails."""
    from nodeproof.live.job import Settings

    require_seconds("--deadline", deadline)
    launch = Launching(None, account, partition, qos, reservation, queue_deadline, submit_from=submit_from).launch()
    with options.connect(True) as cluster:
        output.finish(cluster.live("job", Settings(deadline), launch))
