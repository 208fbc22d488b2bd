"""What nodeproof itself keeps on a node, as far as a run needs to read it."""

import contextlib
import json

from nodeproof import probe
from nodeproof.agent import ledger
from nodeproof.facts import Facts, NoEvidence

ROOT = "/var/lib/nodeproof"
LEDGER = probe.value(f"{ROOT}/{ledger.NAME}")
TIMERS = probe.values(f"{ROOT}/timer.*")
SLURM_DAEMONS = ("slurmctld", "slurmd", "slurmstepd")
FOR_PLANNING = (LEDGER, *map(probe.processes, SLURM_DAEMONS))


def added(facts: Facts) -> list[ledger.Item]:
    with contextlib.suppress(NoEvidence, ValueError, KeyError, TypeError):
        return ledger.items_in(facts.value(LEDGER[2]) or "")
    return []


def unconfirmed_run(facts: Facts) -> str | None:
    """The run whose changes a timer is about to undo."""
    with contextlib.suppress(NoEvidence, ValueError, KeyError, TypeError):
        return next((str(json.loads(text)["run"]) for text in facts.values(TIMERS[2]).values()), None)
    return None
