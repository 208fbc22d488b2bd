"""Live tests."""

import math
import re
from typing import Annotated

import typer

from nodeproof.cli import live_ports, live_rdma
from nodeproof.cli.launching import Launching
from nodeproof.cli.options import ClusterOptions, with_option_groups
from nodeproof.cli.output import Output
from nodeproof.errors import InputError, did_you_mean

app = typer.Typer(help="Test with real traffic between the nodes.", no_args_is_help=True)
app.command()(live_ports.ports)
app.command()(live_rdma.rdma)
_BACKENDS = ("nccl", "tcp")
_MOST_GIB = 4
"""Each rank holds a few copies in the node's own memory."""


def _size(text: str) -> int:
    if not (size := re.fullmatch(r"([0-9]{1,12})\s*([kmg]?)(?:i?b)?", text.strip().lower())) or not int(size[1]):
        raise InputError(f"--size takes bytes, like 4096, 64M or 1G, not '{text}'")
    count = int(size[1]) << 10 * " kmg".index(size[2] or " ")
    if count > _MOST_GIB << 30:
        raise InputError(f"--size can be at most {_MOST_GIB}G, not '{text}'")
    return count


def _environment(given: list[str]) -> dict[str, str]:
    if wrong := [item for item in given if not re.match(r"[A-Za-z_]\w*=", item)]:
        raise InputError(f"--env takes NAME=VALUE, not '{wrong[0]}'")
    return {name: value for name, _, value in (item.partition("=") for item in given)}


@app.command()
@with_option_groups
def collective(
    options: ClusterOptions,
    output: Output,
    launching: Launching,
    backend: Annotated[
        str | None, typer.Option(metavar="|".join(_BACKENDS), help="[default: nccl if a role has GPUs, else tcp]")
    ] = None,
    size: Annotated[str | None, typer.Option(metavar="BYTES", help="[default: 64M for nccl, 4M for tcp]")] = None,
    iterations: Annotated[int, typer.Option(min=1, metavar="N", help="How many are timed.")] = 5,
    deadline: Annotated[float, typer.Option(min=1, max=86400, metavar="SECONDS", help="Then it is a hang.")] = 120,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="For every rank.")] = None,
) -> None:
    """Run an all-reduce, one rank per GPU, and check every sum."""
    from nodeproof.live.collective import Settings

    if backend is not None and backend not in _BACKENDS:
        raise InputError(f"--backend cannot be '{backend}'{did_you_mean(backend, _BACKENDS)}")
    if math.isnan(deadline):
        raise InputError("--deadline takes a number of seconds")
    count = None if size is None else _size(size)
    settings = Settings(backend, count, iterations, deadline, launching.force, _environment(env or []))
    with options.connect(True) as cluster:
        output.finish(cluster.live("collective", settings, launching.launch()))
