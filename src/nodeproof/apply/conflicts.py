"""Finding the subjects of one node's plan that would undo each other's work."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from nodeproof import probe
from nodeproof.apply import prune
from nodeproof.check.judge import Judged, judge_kind
from nodeproof.facts import Facts, File, NoEvidence
from nodeproof.resources.kind import Node
from nodeproof.resources.remedy import Edit
from nodeproof.results import Status

_WRONG = (Status.FAIL, Status.WARN)


def _edits(judged: Judged) -> list[str]:
    return [step.path for step in judged.remedy.steps if isinstance(step, Edit) and not step.host]


def _target(path: str, facts: Facts) -> str:
    try:
        file = facts.file(path, probe.digest) if probe.digest(path) in facts.answers else facts.known_file(path)
    except NoEvidence:
        return path
    return file.target if file else path


def _is_worse(after: Judged | None, before: Judged | None) -> bool:
    if after is None or after.result.status not in _WRONG:
        return False
    if before is None or before.result.status not in _WRONG:
        return True
    # Wrong either way, as while a running value is still to be set: worse only if there is more to put right.
    if not before.remedy:
        return False
    if not set(_edits(after)) <= set(_edits(before)):
        return True
    return not _edits(before) and after.result.actual != before.result.actual


class _Rehearsal:
    """Judges one kind as if some of the plan's files were written."""

    def __init__(self, key: str, node: Node, written: Mapping[str, File | None], others: Collection[str]) -> None:
        self._key, self._node, self._written = key, node, written
        self._own = [path for path in written if path not in others]
        self._judged: dict[tuple[str, ...], dict[str, Judged]] = {}

    def with_files(self, paths: Iterable[str]) -> dict[str, Judged]:
        """By check, with these files and the kind's own."""
        if (chosen := (*self._own, *paths)) not in self._judged:
            facts = self._node.facts.after({path: self._written[path] for path in chosen})
            found = judge_kind(self._key, replace(self._node, facts=facts))
            self._judged[chosen] = {judged.result.check: judged for judged in found}
        return self._judged[chosen]

    def culprit(self, after: Judged, others: list[str]) -> str | None:
        """The file, of other subjects', without which the check would be better off."""
        check = after.result.check
        if not _is_worse(after, before := self.with_files(()).get(check)):
            return None
        return next((path for path in others if _is_worse(self.with_files([path]).get(check), before)), others[0])


def between_subjects(
    node: Node, written: Mapping[str, File | None], writers: Mapping[str, list[str]], passing: Collection[str]
) -> Iterator[str]:
    """Judge the node again as if its files were written. `writers` has the checks that write each of them."""
    if not written:
        return
    changed = replace(node, facts=node.facts.after(written))
    for key in node.fleet.specs_of(node.name):
        if node.fleet.kinds[key].cluster_wide:
            continue
        prefixes = (f"{key}.", f"{prune.PREFIX}{key}.") if node.fleet.kinds[key].prunes_last else (f"{key}.",)
        others = {path: [c for c in checks if not f"{c}.".startswith(prefixes)] for path, checks in writers.items()}
        if not (others := {path: checks for path, checks in others.items() if checks}):
            continue
        rehearsal = _Rehearsal(key, node, written, others)
        for after in judge_kind(key, changed):
            check = after.result.check
            if after.result.status not in _WRONG or not (after.remedy or check in passing):
                continue
            edited = (_target(path, changed.facts) for path in _edits(after))
            if path := next((path for path in edited if path in others), None) or rehearsal.culprit(after, [*others]):
                yield f"{others[path][0]} and {check} disagree about {path}; change one in the role"
