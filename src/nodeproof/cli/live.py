"""Live tests."""

from typing import Annotated

import typer

from nodeproof.agent.patterns import COLLECTIVES, DTYPES
from nodeproof.cli import live_job, live_ports, live_rdma
from nodeproof.cli.launching import Launching, environment, require_seconds
from nodeproof.cli.options import ClusterOptions, with_option_groups
from nodeproof.cli.output import Output
from nodeproof.errors import InputError
from nodeproof.formats.sizes import parse_size

app = typer.Typer(help="Test with real jobs, and real traffic between the nodes.", no_args_is_help=True)
app.command()(live_job.job)
app.command()(live_ports.ports)
app.command()(live_rdma.rdma)


def _listed(given: list[str] | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip() for item in given or () for name in item.split(",")))


def _sizes(given: list[str] | None) -> tuple[int, ...]:
    try:
        return tuple(map(parse_size, _listed(given)))
    except ValueError as error:
        raise InputError(f"--size {error}") from None


@app.command()
@with_option_groups
def collective(
    options: ClusterOptions,
    output: Output,
    launching: Launching,
    backend: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="nccl, nccl-tests, torch or tcp. [default: nccl if a role has GPUs, else tcp]"
        ),
    ] = None,
    collectives: Annotated[
        list[str] | None,
        typer.Option(
            "--collective", metavar="NAME,...", help=f"{', '.join(COLLECTIVES)} or all. [default: all-reduce]"
        ),
    ] = None,
    size: Annotated[list[str] | None, typer.Option(metavar="BYTES,...", help="[default: 64M on GPUs, else 4M]")] = None,
    dtype: Annotated[list[str] | None, typer.Option(metavar="NAME,...", help=f"{', '.join(DTYPES)}.")] = None,
    scope: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="node, pairs or all. [default: each in turn]")
    ] = None,
    all_pairs: Annotated[bool, typer.Option("--all-pairs", help="Test every link, in N-1 or N rounds.")] = False,
    python: Annotated[str | None, typer.Option(metavar="PATH", help="For torch: the interpreter on the nodes.")] = None,
    nccl_tests: Annotated[str | None, typer.Option(metavar="DIR", help="Its programs. [default: on the PATH]")] = None,
    mpi_command: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Starts nccl-tests across nodes: mpirun -np {ranks} -H {slots}"),
    ] = None,
    iterations: Annotated[int, typer.Option(min=1, metavar="N", help="How many are timed.")] = 5,
    deadline: Annotated[float, typer.Option(min=1, max=86400, metavar="SECONDS", help="Then it is a hang.")] = 120,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="For every rank.")] = None,
) -> None:
    """Run collectives, one rank per GPU, check every result, and name the bad node or link."""
    from nodeproof.live.collective import Settings

    require_seconds("--deadline", deadline)
    named = _listed(collectives) or ("all-reduce",)
    settings = Settings(
        backend,
        _sizes(size),
        iterations,
        deadline,
        launching.force,
        environment(env),
        collectives=tuple(each for name in named for each in (COLLECTIVES if name == "all" else [name])),
        dtypes=_listed(dtype),
        scopes=_listed(scope),
        all_pairs=all_pairs,
        python=python,
        nccl_tests=nccl_tests,
        mpi_command=mpi_command,
    )
    with options.connect(True) as cluster:
        output.finish(cluster.live("collective", settings, launching.launch()))
