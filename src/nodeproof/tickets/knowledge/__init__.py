"""What is known about failures: the YAML files beside this one, then a site's own."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, ValidationInfo

from nodeproof.errors import InputError, Where, did_you_mean
from nodeproof.live.registry import LIVE_TESTS
from nodeproof.resources import BUILT_IN
from nodeproof.resources.kind import Kinds
from nodeproof.resources.schema import Schema, one_of, one_or_many, scalar
from nodeproof.site.saved_tickets import specs_of
from nodeproof.site.yaml.source import as_input_errors, as_map, display, load_yaml
from nodeproof.site.yaml.validation import convert
from nodeproof.tickets.logs.phrases import Phrase, spellings

UNRECOGNISED = "unrecognised"
SEVERAL_HOSTS = "several-hosts"
"""The one observation that comes from the clues, not from a pattern."""
Patterns = Annotated[list[Annotated[Any, PlainValidator(lambda value: spellings(scalar(value)))]], one_or_many]
Names = Annotated[list[Annotated[str, PlainValidator(scalar)]], one_or_many]
Sentences = Annotated[str, PlainValidator(scalar)]
Tests = Annotated[list[Annotated[str, one_of(*LIVE_TESTS)]], one_or_many]


def _fragment(written: Any, info: ValidationInfo) -> Any:
    """Validated, but kept as it was written: a saved ticket repeats it."""
    specs_of(written, info)
    return json.loads(json.dumps(written))


class Sign(Schema):
    weight: int = Field(ge=1, le=10)
    """1-2 only back up other signs; 3-4 name the cause if nothing stronger is found; 5-10 always name it."""
    match: Patterns
    """A line with any of these shows the sign."""
    unless: Patterns = []
    """Except if that line also has one of these."""
    given: Names = []
    """Observations that must all be made, anywhere in the ticket."""
    not_given: Names = []
    """Observations that rule the sign out."""
    in_own_code: bool = False
    """Only at the end of a Python traceback whose last frame is outside the installed packages."""


class KnownCause(Schema):
    title: Sentences = ""
    fault: Literal["cluster", "environment", "application"] | None = None
    explanation: Sentences = ""
    admin: Sentences = ""
    """What the admin changes. For a fault of the application, it may be left out."""
    workaround: Sentences = ""
    """What the user can do meanwhile."""
    checks: Names = []
    """Globs over the ids of checks whose failure confirms it."""
    needs: Annotated[dict[str, Any], PlainValidator(_fragment)] = {}
    """Part of a role: what a job needs, whatever the hosts' own roles ask."""
    live: Tests = []
    """Tests that run unless the checks confirm it. While one fails, it is not cleared."""
    confirmed_by: Tests = []
    """Those of them whose result `live.TEST`, if it fails, confirms it."""
    cleared_by: Names = []
    """Globs that must each match a pass on every host. With none, the nodes cannot clear it."""
    between_nodes: bool = False
    """The fault may be on any node of the job, and not only on one that complains."""
    job_states: Names = []
    """Slurm's states of a job that confirm it."""
    explains: Names = []
    """Causes whose signs this one also brings about. They are not named beside it, unless they weigh more."""
    signs: list[Sign] = []

    def extended(self, more: "KnownCause") -> "KnownCause":
        given = {name: getattr(more, name) for name in more.model_fields_set}
        lists = {name: getattr(self, name) + value for name, value in given.items() if isinstance(value, list)}
        return self.model_copy(update=given | lists)

    @property
    def for_the_admin(self) -> str:
        return self.admin or ("Nothing on the nodes." if self.fault == "application" else "")


class KnowledgeFile(Schema):
    causes: dict[str, KnownCause] = {}
    observations: dict[str, Patterns] = {}
    """Things that a log may show, for signs to depend on."""
    harmless: Patterns = []
    """Lines that are neither signs nor failures."""
    echoes: Patterns = []
    """Failures that follow from one elsewhere."""
    failures: Patterns = []
    """Lines that show that something failed, whatever it was."""


@dataclass
class Meaning:
    """What a line says by holding some phrases. Signs go by their cause and their place in its list."""

    signs: set[tuple[str, int]] = field(default_factory=set)
    exceptions: set[tuple[str, int]] = field(default_factory=set)
    observations: set[str] = field(default_factory=set)
    marks: set[str] = field(default_factory=set)


@dataclass
class Knowledge:
    causes: dict[str, KnownCause] = field(default_factory=dict)
    phrases: dict[Phrase, Meaning] = field(default_factory=lambda: defaultdict(Meaning))

    def meaning(self, phrases: list[Phrase], in_own_code: bool) -> Meaning:
        whole = Meaning()
        for part in map(self.phrases.__getitem__, phrases):
            whole.signs |= part.signs
            whole.exceptions |= part.exceptions
            whole.observations |= part.observations
            whole.marks |= part.marks
        whole.signs -= whole.exceptions
        if not in_own_code:
            whole.signs = {(name, at) for name, at in whole.signs if not self.causes[name].signs[at].in_own_code}
        return whole

    def _meanings(self, patterns: Patterns) -> list[Meaning]:
        return [self.phrases[phrase] for pattern in patterns for phrase in pattern]

    def add(self, file: KnowledgeFile) -> None:
        for mark in ("harmless", "echoes", "failures"):
            for meaning in self._meanings(getattr(file, mark)):
                meaning.marks.add(mark)
        for name, patterns in file.observations.items():
            for meaning in self._meanings(patterns):
                meaning.observations.add(name)
        for name, cause in file.causes.items():
            earlier = self.causes.get(name, KnownCause())
            self.causes[name] = earlier.extended(cause)
            for place, sign in enumerate(cause.signs, len(earlier.signs)):
                for meaning in self._meanings(sign.match):
                    meaning.signs.add((name, place))
                for meaning in self._meanings(sign.unless):
                    meaning.exceptions.add((name, place))


def _refuse_loose_ends(file: KnowledgeFile, causes: dict[str, KnownCause], observed: set[str], where: Where) -> None:
    for name, cause in file.causes.items():
        if name in (UNRECOGNISED, "none"):
            raise InputError(f"a cause cannot be called '{name}'", where)
        for key in ("title", "fault", "explanation", "signs"):
            if not getattr(causes[name], key):
                others = did_you_mean(name, set(causes) - {name})
                raise InputError(f"causes.{name} is a new cause, so it needs `{key}`{others}", where)
        for other in cause.explains:
            if other not in causes:
                raise InputError(f"causes.{name}.explains: no cause is '{other}'{did_you_mean(other, causes)}", where)
        for seen in (seen for sign in cause.signs for seen in (*sign.given, *sign.not_given)):
            if seen not in observed:
                raise InputError(f"causes.{name}: no observation is '{seen}'{did_you_mean(seen, observed)}", where)


def load_knowledge(site: Path | None = None, kinds: Kinds = BUILT_IN) -> Knowledge:
    folders = [Path(__file__).parent, *([site / "tickets/knowledge"] if site else [])]
    knowledge, files = Knowledge(), {}
    with as_input_errors():
        for path in (path for folder in folders if folder.is_dir() for path in sorted(folder.iterdir())):
            if path.suffix in (".yml", ".yaml") and not path.name.startswith("."):
                where = Where(display(path))
                tree = as_map(load_yaml(path), "a file of knowledge", where)
                files[where] = convert(KnowledgeFile, tree, "", where, kinds)
                knowledge.add(files[where])
    observed = {SEVERAL_HOSTS} | {name for file in files.values() for name in file.observations}
    for where, file in files.items():
        _refuse_loose_ends(file, knowledge.causes, observed, where)
    return knowledge
