"""Planning a rollback from the nodes' own journals, so that any admin can make it from any checkout."""

from collections import defaultdict
from typing import Any

from nodeproof.engine.collect import Survey
from nodeproof.engine.hands import Hands, NodeTrouble, undoing
from nodeproof.engine.node_state import ROOT
from nodeproof.errors import InputError, did_you_mean
from nodeproof.facts import USE_SUDO
from nodeproof.formats.hostlist import fold
from nodeproof.results import Change, Result, Run, Status, unreachable
from nodeproof.transport.connector import Connector


def _ask_everyone(
    survey: Survey, hands: Hands, connector: Connector, function: str, **arguments: Any
) -> dict[str, Any]:
    def ask(host: str) -> Any:
        try:
            return hands.call(host, "undo", function, root=ROOT, **arguments)
        except NodeTrouble as error:
            raise InputError(f"the journal on {host} cannot be read: {error}; leave it out with -l") from None

    return dict(zip(survey.fleet.nodes, connector.each(ask, survey.fleet.nodes), strict=True))


def _chosen(name: str, survey: Survey, hands: Hands, connector: Connector) -> str:
    known = sorted({run for runs in _ask_everyone(survey, hands, connector, "applies").values() for run in runs})
    if not known or name not in (*known, "last"):
        what = "an apply" if name == "last" else f"an apply called '{name}'"
        raise InputError(f"none of {fold(survey.fleet.nodes)} has a journal of {what}{did_you_mean(name, known)}")
    return str(known[-1] if name == "last" else name)


def plan_rollback(run: Run, name: str, force: bool, survey: Survey, hands: Hands, connector: Connector) -> None:
    """Fill in the run's changes, refusals and results."""
    run.results = [unreachable(host, str(error), error.fix) for host, error in survey.unreachable.items()]
    nodes = survey.fleet.nodes
    if not nodes:
        return
    if not_root := [host for host, node in nodes.items() if not node.facts.is_root]:
        raise InputError(f"{fold(not_root)}: only root can read a journal: {USE_SUDO}")
    run.details["rolls_back"] = undone_run = _chosen(name, survey, hands, connector)
    objections: dict[str, list[str]] = defaultdict(list)
    for host, entries in _ask_everyone(survey, hands, connector, "plan", run=undone_run).items():
        rebooted = False
        for entry in (entry for entry in entries if not entry["undone"]):
            if entry["type"] == "reboot":
                rebooted = True
            elif not entry["possible"]:
                said = (str(entry.get("diff", "")).strip(), "this cannot be undone", "undo it by hand, if need be")
                run.results.append(Result(host, f"rollback.{entry.get('check')}", Status.WARN, "", *said, manual=True))
            else:
                run.changes.append(undoing(host, undone_run, entry, force))
            if entry["edited"] and not force:
                objections[f"{entry['edited']} was changed after run {undone_run}; --force overwrites that"].append(
                    host
                )
            if (absent := [each for each in entry.get("together", ()) if each not in nodes]) and not force:
                objections[f"without {fold(absent)}, this would split the cluster's configuration (--force)"].append(
                    host
                )
        if rebooted and any(change.host == host for change in run.changes):
            if nodes[host].role.may_reboot:
                run.changes.append(Change(host, "rollback.reboot", "$ reboot\n", {"type": "reboot"}, "", "reboot"))
            else:
                said = ("", "the apply rebooted this node, and its undoing needs a reboot too", "reboot it")
                run.results.append(Result(host, "rollback.reboot", Status.WARN, "", *said, manual=True))
        if entries:
            run.results.append(Result(host, "rollback", Status.PASS, f"as before run {undone_run}"))
    run.refusals = [f"{fold(hosts)}: {reason}" for reason, hosts in objections.items()]
