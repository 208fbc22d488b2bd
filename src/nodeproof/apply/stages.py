"""A change to the whole cluster, such as to slurm.conf. It is made everywhere or nowhere."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from nodeproof.apply.node_executor import NodeExecutor
from nodeproof.formats.hostlist import fold
from nodeproof.results import Change, Result, Status
from nodeproof.transport.connector import Connector


def stopped(host: str, why: str, status: Status = Status.FAIL, fix: str = "") -> Result:
    return Result(host, "rollout", status, "every batch succeeds", "stopped", why, fix)


def _by_host(changes: Sequence[Change], stage: int | None = None) -> dict[str, list[Change]]:
    by_host: dict[str, list[Change]] = defaultdict(list)
    for change in changes:
        if stage in (None, change.stage):
            by_host[change.host].append(change)
    return by_host


def make_stages(
    changes: Sequence[Change],
    executor: NodeExecutor,
    connector: Connector,
    say: Callable[[str], None],
    run_to_undo: str | None,
) -> Iterator[Result]:
    """Each stage ends on every node before the next, and one failure undoes them all. Yields what went wrong."""
    everything = _by_host(changes)
    ready = connector.each(lambda item: executor.rehearse(*item), everything.items())
    if unready := [host for host, is_ready in zip(everything, ready, strict=True) if not is_ready]:
        yield stopped(unready[0], f"{fold(unready)} cannot take the cluster's change, so no node was given it")
        return
    stages = sorted({change.stage for change in changes})
    for stage in stages:
        say(f"Changing {fold(by_host := _by_host(changes, stage))}")
        went_well = connector.each(lambda item: executor.make(*item), by_host.items())
        if not (failed := [host for host, well in zip(by_host, went_well, strict=True) if not well]):
            continue
        sequel = ", and was undone on every node" if run_to_undo else ""
        if run_to_undo:
            for made in stages[: stages.index(stage) + 1]:
                say(f"Rolling back {fold(by_host := _by_host(changes, made))}")
                problems = connector.each(lambda item: executor.undo(*item), by_host.items())
                for host, problem in zip(by_host, problems, strict=True):
                    if problem:
                        sequel, fix = ", and could not be wholly undone", f"see `nodeproof rollback {run_to_undo}`"
                        yield Result(host, "rollout", Status.FAIL, "", "not as it was", problem, fix)
        yield stopped(failed[0], f"the cluster's change failed on {fold(failed)}{sequel}")
        return
