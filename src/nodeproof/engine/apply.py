"""Making a plan's changes: batch by batch, then the cluster's stages, stopping at the first failure."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from nodeproof.formats.hostlist import fold
from nodeproof.resources.remedy import Stage
from nodeproof.results import Change, Run
from nodeproof.site.loader import Target
from nodeproof.transport.connector import Connector
from nodeproof.transport.endpoint import AgentError, TransportError

NODE_STATE = "/var/lib/nodeproof"


def _make(changes: Sequence[Change], run: Run, target: Target, connector: Connector) -> None:
    sent = False
    try:
        with connector.session(target.endpoint, connector.deadline()) as session:
            actions = [change.action for change in changes]
            deadline = time.monotonic() + connector.timeout + sum(action.get("timeout", 0) for action in actions)
            sent = True
            outcomes = session.call(
                "executor", "apply", deadline, changes=actions, run=run.id, who=run.who, root=NODE_STATE
            )
        for change, outcome in zip(changes, outcomes, strict=True):
            change.state, change.error = str(outcome["state"]), str(outcome["error"])
    except (TransportError, AgentError) as error:
        lost = sent and isinstance(error, TransportError)
        for change in changes:
            change.state = "unknown" if lost else "skipped"
        changes[0].state, changes[0].error = "unknown" if lost else "failed", str(error)


def _batches(changes: Sequence[Change], targets: Mapping[str, Target]) -> Iterator[dict[str, list[Change]]]:
    by_stage: dict[int, dict[str, list[Change]]] = defaultdict(lambda: defaultdict(list))
    for change in changes:
        by_stage[change.stage][change.host].append(change)
    own = by_stage.pop(Stage.NODE, {})
    # A host in several plays goes with the last one that sets a pace.
    plays = {host: max(reversed(targets[host].plays), key=lambda play: bool(play.serial)) for host in own}
    for where in sorted({play.where for play in plays.values()}):
        hosts = [host for host in own if plays[host].where == where]
        for batch in plays[hosts[0]].batches(hosts):
            yield {host: own[host] for host in batch}
    yield from (by_stage[stage] for stage in sorted(by_stage))


def apply_changes(run: Run, targets: Mapping[str, Target], connector: Connector, say: Callable[[str], None]) -> None:
    """Sets the state of each of `run.changes`."""
    for batch in _batches(run.changes, targets):
        say(f"Changing {fold(batch)}")
        connector.each(lambda item: _make(item[1], run, targets[item[0]], connector), batch.items())
        if any(change.state not in ("done", "already") for changes in batch.values() for change in changes):
            break
    for change in run.changes:
        change.state = "skipped" if change.state == "planned" else change.state
