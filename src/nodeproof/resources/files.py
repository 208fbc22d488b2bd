"""Whole files: content, mode and owner."""

import itertools
import re
import shlex
import stat
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from nodeproof import probe
from nodeproof.facts import Facts, File, NoEvidence, sha256
from nodeproof.formats import excerpt
from nodeproof.probe import Probe
from nodeproof.resources import locations
from nodeproof.resources.descriptions import described_in
from nodeproof.resources.inserted import refuse_shell_syntax
from nodeproof.resources.kind import Kind, Node, Rounds
from nodeproof.resources.remedy import Edit, Remedy
from nodeproof.resources.schema import AbsolutePath, Schema, one_of, read_by, scalar, without_nul
from nodeproof.resources.verdict import Finding, Verdict, attempt, failed, passed


def _mode(written: Any) -> int:
    if not (digits := re.fullmatch(r"(?:0o|0)?([0-7]{3,4})", scalar(written).lower())):
        raise ValueError(f"'{written}' is not an octal mode like 0644")
    return int(digits[1], 8)


def _account(name: str) -> str:
    if not re.fullmatch(r"[\w.@$][\w.@$ \\-]*", name):
        raise ValueError(f"'{name}' is not a name or a number")
    return name


class _SecretWords(tuple[str, ...]):
    """A command that a secret has gone into."""


def _validator(written: Any, info: ValidationInfo) -> tuple[str, ...]:
    if "%s" not in (command := scalar(written)):
        raise ValueError("must have %s where the new file's path goes")
    refuse_shell_syntax(written)
    if (argv := tuple(shlex.split(without_nul(command))))[0].startswith("-"):
        raise ValueError("must start with a program's name")
    return _SecretWords(argv) if info.context and info.context.is_secret(written) else argv


def _content(written: Any) -> str:
    """Not pydantic's own str, which refuses the bytes of a binary key."""
    if not isinstance(written, str):
        raise ValueError("expected a single value")
    return str(written)


def _rendered(name: str, info: ValidationInfo) -> str:
    assert info.context
    return str(info.context.render(name))


class FileSpec(Schema):
    state: Annotated[str, one_of("present", "absent", file="present")] = "present"
    """`absent` removes the file. Of a symlink, it removes the link and not its target."""
    content: Annotated[str, read_by(_content)] | None = None
    """The whole text. With neither this nor `template`, the file must exist and its text is left alone."""
    rendered: Annotated[str, AfterValidator(_rendered)] | None = Field(None, alias="template")
    """A Jinja2 file in the site's `templates/`."""
    mode: Annotated[int, read_by(_mode)] | None = None
    """Always octal. Left out, an existing file keeps its mode and a new one gets 0644."""
    owner: Annotated[str, AfterValidator(_account)] | None = None
    """A name or a number."""
    group: Annotated[str, AfterValidator(_account)] | None = None
    """A name or a number."""
    validator: Annotated[tuple[str, ...], read_by(_validator)] = Field((), alias="validate")
    """A command that must accept the new text, whose path replaces %s. No shell reads it."""

    secret: bool = False
    """Never read or show its text. So it is for any file that a secret goes into. A new one gets mode 0600."""

    @model_validator(mode="after")
    def _secret_if_it_holds_one(self, info: ValidationInfo) -> Self:
        holds_one = self.text is not None and info.context is not None and info.context.is_secret(self.text)
        return self.model_copy(update={"secret": True}) if holds_one else self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.content is not None and self.rendered is not None:
            raise ValueError("give content or template, not both; `content: null` drops an inherited one")
        if self.state == "absent" and self.text is not None:
            raise ValueError("a file that is absent cannot have content")
        return self

    @property
    def text(self) -> str | None:
        return self.rendered if self.content is None else self.content

    def contradicts(self, other: "FileSpec") -> bool:
        pairs = ((getattr(self, key), getattr(other, key)) for key in ("state", "text", "mode", "owner", "group"))
        return any(None not in pair and pair[0] != pair[1] for pair in pairs)

    def __str__(self) -> str:
        parts = ["the role's content"] if self.text is not None else []
        parts += [f"mode {self.mode:04o}"] if self.mode is not None else []
        parts += [f"{label} {name}" for label, name in (("owner", self.owner), ("group", self.group)) if name]
        return ", ".join(parts) if parts and self.state == "present" else self.state


def _differences(spec: FileSpec, file: File | None) -> list[str]:
    if file is None or spec.state == "absent":
        return [] if (file is None) == (spec.state == "absent") else ["present" if file else "absent"]
    found = []
    if spec.text is not None and file.digest != sha256(spec.text):
        found.append("other content")
    if spec.mode not in (None, file.mode):
        found.append(f"mode {file.mode:04o}")
    if spec.owner not in (None, file.owner, str(file.uid)):
        found.append(f"owner {file.owner}")
    if spec.group not in (None, file.group, str(file.gid)):
        found.append(f"group {file.group}")
    return found


def _link(path: str) -> probe.Probe:
    return probe.run("readlink", path)


def _asked(path: str, spec: FileSpec) -> Probe:
    return probe.attributes(path) if spec.state == "present" and spec.text is None else probe.digest(path)


def _file(path: str, facts: Facts) -> File | None:
    """By its hash where the role has its text, and in a run that was saved before `attributes` was asked."""
    return facts.file(path, probe.attributes if probe.attributes(path) in facts.answers else probe.digest)


def wanted_probes(node: Node) -> list[Probe]:
    paths = [path for path, spec in node.role.specs.get(Files.key, {}).items() if spec.state == "present"]
    return [query for path in paths for query in (probe.stat(path), *locations.probes(path))]


def wanted_files(node: Node) -> dict[str, FileSpec]:
    """The files that the role keeps, by their paths with symlinks followed. It needs `wanted_probes`."""
    wanted: dict[str, FileSpec] = {}
    for path, spec in node.role.specs.get(Files.key, {}).items():
        if spec.state == "present":
            found = node.facts.file(path, probe.stat)
            target = found.target if found else locations.location(path, node.facts)
            if spec.text is not None or target not in wanted:
                wanted[target] = spec
    return wanted


def _seen(spec: dict[str, FileSpec], facts: Facts) -> dict[str, File | None]:
    """Those of the paths that there is evidence of."""
    seen = {}
    for path in spec:
        try:
            seen[path] = _file(path, facts)
        except NoEvidence:
            continue
    return seen


def _identities(path: str, spec: FileSpec, file: File | None, facts: Facts) -> set[str]:
    """What the path has in common with other names of the same file."""
    if not file or spec.state == "absent":
        return {locations.location(path, facts)}
    keeps_inode = spec.text is None or file.digest == sha256(spec.text)
    return {locations.location(path, facts), file.target, *([file.inode] if file.inode and keeps_inode else [])}


def _rivals(spec: dict[str, FileSpec], seen: dict[str, File | None], facts: Facts) -> dict[str, str]:
    """Paths that links make one file, and whose settings disagree: each apply would undo the last."""
    by_identity = defaultdict(list)
    for path, file in seen.items():
        for identity in _identities(path, spec[path], file, facts):
            by_identity[identity].append(path)
    pairs = (pair for paths in by_identity.values() for pair in itertools.permutations(paths, 2))
    return {path: other for path, other in pairs if spec[path].contradicts(spec[other])}


class Files(Kind[dict[str, FileSpec]]):
    """Files' text, mode and owner."""

    key = "files"
    check_descriptions = described_in(__file__, "files.yml")
    keeps_secrets = True
    schema = dict[AbsolutePath, FileSpec]

    def collect(self, spec: dict[str, FileSpec], node: Node) -> Rounds:
        node.facts.private.update(probe.digest(path) for path, wanted in spec.items() if wanted.secret)
        links = [_link(path) for path, wanted in spec.items() if wanted.state == "absent"]
        yield [*itertools.starmap(_asked, spec.items()), *links]
        # Text leaves the node only where a diff needs it.
        seen = _seen(spec, node.facts)
        wrong = [path for path, file in seen.items() if _differences(spec[path], file)]
        rewritten = [path for path in wrong if spec[path].text is not None or spec[path].state == "absent"]
        reads = [probe.read(path) for path in rewritten if not spec[path].secret]
        reads += [query for path in rewritten if (file := seen[path]) for query in locations.probes(file.target)]
        # For older saved plans, which included it. A file that is too large to hash does without.
        hashes = [probe.digest(path) for path in wrong if path not in rewritten]
        node.facts.private.update(hashes)
        comes_or_goes = any(not seen[path] or spec[path].state == "absent" for path in wrong)
        yield [*reads, *hashes, *(query for path in spec if comes_or_goes for query in locations.probes(path))]

    def judge(self, spec: dict[str, FileSpec], node: Node) -> Iterator[Finding]:
        seen = _seen(spec, node.facts)
        rivals = _rivals(spec, seen, node.facts)
        for path, wanted in spec.items():
            expected, file = str(wanted), seen.get(path)
            right = file and not _differences(wanted, file)
            verdict = passed(expected) if right else attempt(_judge, path, wanted, rivals.get(path), node.facts)
            yield Finding(f"files.{path}", expected, verdict, secret=wanted.secret)


def _is_public(spec: FileSpec, file: File, facts: Facts) -> bool:
    directories = (facts.answers.get(query, {}).get("mode", 0) for query in locations.probes(file.target))
    modes = (file.mode, file.mode if spec.mode is None else spec.mode)
    return all(mode & stat.S_IROTH for mode in modes) and all(mode & stat.S_IXOTH for mode in directories)


def _drift(path: str, spec: FileSpec, file: File, facts: Facts) -> str:
    """The start of the diff. Reports are mailed, so only of a file that every user of the node can read anyway."""
    read = probe.read(path)
    if spec.text is None or spec.secret or not _is_public(spec, file, facts) or read in facts.private:
        return ""
    found = facts.answers.get(read, {}).get("text")
    return "" if found is None else excerpt.of_diff(found, spec.text)


def _judge(path: str, spec: FileSpec, rival: str | None, facts: Facts) -> Verdict:
    file = _file(path, facts)
    if file is None and spec.state == "absent" and (link := facts.output(_link(path))) and link.status == 0:
        message = f"{path} is a symlink to {link.stdout.strip()}, which does not exist"
        return failed("a dangling symlink", message, f"rm {shlex.quote(path)}")
    if not (differences := _differences(spec, file)):
        return passed(spec)
    actual, text = ", ".join(differences), spec.text
    if rival:
        message = f"a link makes {path} and {rival} one file, and the role has different settings for them"
        return failed(actual, message, "make them agree, or keep one")
    if spec.state == "absent":
        return failed(actual, f"{path} exists", "remove it", Remedy((Edit(path, None, remove=True, whole=True),)))
    if file is None and text is None:
        return failed(actual, f"{path} does not exist", "create it, or give the role its content")
    change = None if text is None else lambda _: text
    edit = Edit(
        path,
        change,
        spec.mode,
        spec.owner,
        spec.group,
        spec.validator,
        whole=True,
        secret_validator=isinstance(spec.validator, _SecretWords),
    )
    message = f"{path} has {actual}{_drift(path, spec, file, facts)}" if file else f"{path} does not exist"
    return failed(actual, message, "write it as the role has it", Remedy((edit,)))
