"""A run as one JSON object."""

import json
from dataclasses import asdict
from datetime import UTC, datetime

from nodeproof.results import Run

SCHEMA = 1


def render(run: Run) -> str:
    report = {
        "schema": SCHEMA,
        "run": run.id,
        "command": run.command,
        "started": datetime.fromtimestamp(run.started, UTC).isoformat(timespec="seconds"),
        "who": run.who,
        "commit": run.commit,
        "exit_status": run.exit_status,
        "results": [asdict(result) for result in run.results],
        "changes": [
            {k: v for k, v in asdict(change).items() if k not in ("action", "stage")} for change in run.changes
        ],
        "refusals": run.refusals,
    }
    return json.dumps(report | run.details, indent=1) + "\n"
