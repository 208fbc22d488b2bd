"""Remedies to changes: edits to one file become one change, conflicts are refused, and the rest is put in order."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from nodeproof import probe
from nodeproof.engine import diffs
from nodeproof.engine.collect import Survey
from nodeproof.engine.judge import Judged, follow_ups, judge_kind
from nodeproof.facts import USE_SUDO, Facts, File
from nodeproof.formats.hostlist import fold
from nodeproof.resources import KINDS
from nodeproof.resources.image import is_stateless
from nodeproof.resources.kind import Node
from nodeproof.resources.remedy import Command, Edit, Phase, Reboot, Remedy, SetValue, Step
from nodeproof.results import Change, Status, kind_of


@dataclass
class Plan:
    changes: list[Change] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)


class _Wanted(NamedTuple):
    check: str
    step: Step
    remedy: Remedy


def _current(edit: Edit, facts: Facts) -> File | None:
    return facts.known_file(edit.path) if edit.change or edit.remove else facts.file(edit.path, probe.digest)


def _edited(file: File | None, edit: Edit) -> File | None:
    if edit.remove:
        return None
    file = file or File(edit.path, edit.path, 0o644, 0, 0, "root", "root")
    if edit.change:
        file = replace(file, text=edit.change(file.text), sha256="")
    for name, number, wanted in (("owner", "uid", edit.owner), ("group", "gid", edit.group)):
        if wanted and wanted not in (getattr(file, name), str(getattr(file, number))):
            account: dict[str, Any] = {name: wanted, number: int(wanted) if wanted.isdigit() else -1}
            file = replace(file, **account)
    return file if edit.mode is None else replace(file, mode=edit.mode)


def _change(host: str, wanted: Sequence[_Wanted], diff: str, action: dict[str, Any]) -> Change:
    first, *others = dict.fromkeys(each.check for each in wanted)
    remedy = sum((replace(each.remedy, steps=()) for each in wanted), Remedy())
    stage = max(each.step.stage for each in wanted)
    return Change(host, first, diff, action, remedy.effect, remedy.disruption, int(stage), others)


class _NodePlan:
    def __init__(self, node: Node, wanted: Sequence[_Wanted]) -> None:
        self._node = node
        self._written: dict[str, File | None] = {}
        self._writers: dict[str, list[str]] = {}
        groups: dict[object, list[_Wanted]] = defaultdict(list)
        for each in wanted:
            groups[self._target(each.step) if isinstance(each.step, Edit) else each.step].append(each)
        phased = [pair for key, group in groups.items() if (pair := self._phased_change(key, group))]
        self.changes = [change for _, change in sorted(phased, key=lambda pair: (pair[1].stage, pair[0]))]

        for change in self.changes if is_stateless(node) else ():
            change.until_reboot = True

    @property
    def paths(self) -> set[str]:
        """Of the files that are written, as named and with symlinks followed."""
        return {*self._written, *(change.action["path"] for change in self.changes if change.action["type"] == "file")}

    def _target(self, edit: Edit) -> str:
        """Two names for one file must share a change. Removing a symlink leaves what it points at."""
        file = _current(edit, self._node.facts)
        return file.target if file and not edit.remove else edit.path

    def _phased_change(self, key: object, group: list[_Wanted]) -> tuple[Phase, Change] | None:
        host = self._node.name
        if isinstance(key, SetValue):
            action: dict[str, Any] = {"type": "value", "path": key.path, "before": key.before, "value": key.value}
            return Phase.RUNNING, _change(host, group, diffs.of_value(key), action)
        if isinstance(key, Command):
            action = {name: getattr(key, name) for name in ("argv", "stdin", "env", "timeout", "snapshot", "undo")}
            return key.phase, _change(host, group, diffs.of_command(key), {"type": "command", **action})
        if isinstance(key, Reboot):
            return None
        change = self._file_change(str(key), group)
        return (Phase.FILES, change) if change else None

    def _file_change(self, target: str, group: list[_Wanted]) -> Change | None:
        edits = [each.step for each in group if isinstance(each.step, Edit)]
        rewriting = [edit for edit in edits if edit.change]
        old = new = _current((rewriting or edits)[0], self._node.facts)
        for edit in edits:
            new = _edited(new, edit)
        if new == old:
            return None
        if new is None or rewriting:
            self._written[target], self._writers[target] = new, [each.check for each in group]
        action = {
            "type": "file",
            "path": edits[0].path,
            "before": old.digest if old else None,
            "content": new.text if new and rewriting else None,
            "remove": new is None,
            "validate": next((edit.validate for edit in edits if edit.validate), ()),
        }
        for name in ("mode", "owner", "group"):
            action[name] = next((value for edit in edits[::-1] if (value := getattr(edit, name)) is not None), None)
        return _change(self._node.name, group, diffs.of_file(edits[0].path, old, new), action)

    def conflicts(self, passing: Collection[str]) -> Iterator[str]:
        """Judge the node again as if its files were written: no subject may undo another's work."""
        if not self._written:
            return
        node = replace(self._node, facts=self._node.facts.after(self._written))
        for key in (key for key in node.fleet.specs_of(node.name) if not KINDS[key].cluster_wide):
            others = {path: [c for c in checks if kind_of(c) != key] for path, checks in self._writers.items()}
            if not (others := {path: checks for path, checks in others.items() if checks}):
                continue
            for result, remedy in judge_kind(key, node):
                files = (_current(step, node.facts) for step in remedy.steps if isinstance(step, Edit))
                paths = [path for path in others if path in f"{result.check} {result.message}"]
                paths += [file.target for file in files if file and file.target in others]
                if result.status in (Status.FAIL, Status.WARN) and paths and (remedy or result.check in passing):
                    yield f"{others[paths[0]][0]} and {result.check} disagree about {paths[0]}; change one in the role"


def make_plan(survey: Survey, judged: Sequence[Judged], allow: Collection[str] = ()) -> Plan:
    wanted: dict[str, list[_Wanted]] = defaultdict(list)
    passing: dict[str, set[str]] = defaultdict(set)
    objections: dict[str, list[str]] = defaultdict(list)

    def take(findings: Sequence[Judged]) -> None:
        for result, remedy in findings:
            if result.status is Status.PASS:
                passing[result.host].add(result.check)
            for step in remedy.steps:
                wanted[step.host or result.host].append(_Wanted(result.check, step, remedy))
            for guard in (guard for guard in remedy.guards if guard.name not in allow):
                override = f" (--allow {guard.name} goes ahead all the same)" if guard.name else ""
                objections[guard.reason + override].append(result.host)

    take(judged)
    plan = Plan()
    for host, node in survey.fleet.nodes.items():
        own = _NodePlan(node, wanted[host])
        if own.paths and (more := follow_ups(node, own.paths)):
            take(more)
            own = _NodePlan(node, wanted[host])
        plan.changes += own.changes
        for conflict in own.conflicts(passing[host]):
            objections[conflict].append(host)
        if own.changes and not node.facts.is_root:
            objections[f"changing a node needs root: {USE_SUDO}"].append(host)
    plan.refusals = [f"{fold(hosts)}: {reason}" for reason, hosts in objections.items()]
    return plan
