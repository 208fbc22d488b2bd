"""`nodeproof live ports`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from nodeproof.errors import InputError
from nodeproof.formats import FormatError
from nodeproof.formats.intervals import parse_ports
from nodeproof.live import ports
from nodeproof.live.contract import Context, LiveTest
from nodeproof.live.options import require_seconds
from nodeproof.live.outcome import Outcome
from nodeproof.live.readiness import Participant
from nodeproof.resources.descriptions import described_in


def _options(
    all_pairs: Annotated[bool, typer.Option("--all-pairs", help="Test every link, in about N rounds.")] = False,
    port: Annotated[
        list[str] | None, typer.Option(metavar="PORTS", help="More fixed ports, like 8265,9000-9010.")
    ] = None,
    samples: Annotated[int, typer.Option(min=0, max=128, metavar="N", help="Of each node's ephemeral range.")] = 16,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Draw the samples of an earlier run.")] = None,
    patience: Annotated[float, typer.Option(min=0.5, max=60, metavar="SECONDS", help="Then it is a drop.")] = 2.5,
) -> ports.Settings:
    require_seconds("--patience", patience)
    try:
        return ports.Settings(all_pairs, parse_ports(",".join(port or [])), samples, seed, patience)
    except FormatError as error:
        raise InputError(f"--port: {error}") from None


class PortsTest(LiveTest[ports.Settings]):
    """Connect between the nodes on the ports that jobs use, and name what is blocked."""

    name = "ports"
    settings = ports.Settings
    options = staticmethod(_options)
    check_descriptions = described_in(__file__, "checks.yml")
    explained_by = ("firewall", "ports", "network", "sysctl")
    disturbs_jobs = False  # and a closed firewall would keep srun from starting it

    def run(self, nodes: Sequence[Participant], settings: ports.Settings, context: Context) -> Outcome:
        return ports.run(nodes, settings, context.connector, context.say)
