"""One host's Jinja2 variables: sandboxed, undefined is an error, and each is worked out only when it is used."""

import copy
import re
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jinja2

from nodeproof.errors import InputError, Where, did_you_mean
from nodeproof.site import ansible_forms
from nodeproof.site.problems import TooMuch, map_all
from nodeproof.site.templates import jinja, scalars
from nodeproof.site.templates.limits import TOO_LARGE
from nodeproof.site.yaml.source import ENCRYPTED_FILE, Map, Seq, Text, Tree, display, fingerprint, map_at, seq_at
from nodeproof.site.yaml.typos import refuse_pasted

MAX_VARIABLE_DEPTH = 32
_UNREADABLE = {
    "!vault": "this value is encrypted with ansible-vault, which nodeproof cannot read; see a role's `secrets`",
    "!!binary": "nodeproof does not decode !!binary; a role's `secrets` can read a binary file",
}
_Value = TypeVar("_Value")


class _Same:
    """Compares `groups` and `hostvars`, which are large and common to all hosts, without reading them."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


class Variables(Mapping[str, Any]):
    def __init__(
        self, host: str, trees: Mapping[Text, Tree], built_in: Mapping[str, Any], template_directories: tuple[Path, ...]
    ) -> None:
        self._host = host
        self._trees: dict[str, Tree] = dict(trees.items())
        self._built_in = built_in
        self._values = dict(built_in)
        self._read: set[str] | None = None
        self._open: list[str] = []
        self._directories = template_directories
        self._environment = jinja.environment(template_directories)

    def __iter__(self) -> Iterator[str]:
        names = self._values | self._trees
        return (name for name in names if getattr(name, "tag", "") != ENCRYPTED_FILE)

    @property
    def written(self) -> Mapping[str, Tree]:
        """With no template filled in."""
        return self._trees

    @property
    def encrypted_files(self) -> list[str]:
        return [str(name) for name in self._trees if getattr(name, "tag", "") == ENCRYPTED_FILE]

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        self._note(name)
        return name in self._values or name in self._trees

    def __getitem__(self, name: str) -> Any:
        self._note(name)
        if name not in self._values:
            self._values[name] = self._opened(name, self._computable)
        return self._values[name]

    def _note(self, name: object) -> None:
        if self._read is not None:
            self._read.add(str(name))

    def watched(self, read: set[str]) -> "Variables":
        """A copy that adds to `read` every name that is looked up, defined or not, directly or through another."""
        twin = copy.copy(self)
        twin._values, twin._open, twin._read = dict(self._built_in), [], read
        return twin

    def as_written(self, names: Iterable[str]) -> Hashable:
        """Equal for two hosts of a site only if these variables are."""
        return tuple(map(self._as_written, names))

    def _as_written(self, name: str) -> Hashable:
        if name not in self._built_in:
            return fingerprint(self._trees[name]) if name in self._trees else False
        value = self._built_in[name]
        return _Same(value) if isinstance(value, Mapping) else repr(value)

    def tree(self, name: str) -> Tree:
        """A variable with its templates filled in."""
        self._note(name)
        return self._opened(name, self.render)

    def _opened(self, name: str, work: Callable[[Tree], _Value]) -> _Value:
        written = self._trees[name]
        if name in self._open and written is not None:
            raise InputError(f"variables refer to each other: {' -> '.join([*self._open, name])}", written.where)
        if len(self._open) >= MAX_VARIABLE_DEPTH:
            raise TooMuch(f"variables refer to others more than {MAX_VARIABLE_DEPTH} deep, from '{self._open[0]}' on")
        self._open.append(name)
        try:
            return work(written)
        finally:
            self._open.pop()

    def _computable(self, tree: Tree) -> Any:
        """A part that cannot be worked out is an error only for a template that goes on to use that part."""
        try:
            if isinstance(tree, Seq):
                return [self._computable(item) for item in tree]
            if isinstance(tree, Map):
                return {str(key): self._computable(value) for key, value in self._with_keys_rendered(tree).items()}
            return None if tree is None else _typed(self._render_text(tree, as_value=True))
        except TooMuch:
            raise
        except InputError as error:
            return scalars.Unusable(error)

    def render(self, tree: Tree) -> Tree:
        """A copy with every template filled in. A lone `{{ name }}` may give a list or a map."""
        if isinstance(tree, Seq):
            return seq_at(tree.where, map_all(self.render, tree))
        if isinstance(tree, Map):
            tree = self._with_keys_rendered(tree)
            return map_at(tree.where, dict(zip(tree, map_all(self.render, tree.values()), strict=True)))
        return None if tree is None else self._render_text(tree, as_value=True)

    def _with_keys_rendered(self, tree: Map) -> Map:
        if "__ansible_vault" in tree:  # as JSON has it
            raise InputError(_UNREADABLE["!vault"], tree.where)
        rendered = map_at(tree.where)
        for written_key, value in tree.items():
            key = self._render_text(written_key, as_value=False)
            assert isinstance(key, Text)
            if key in rendered:
                raise InputError(f"'{key}' is given twice once variables are filled in", key.where)
            rendered[key] = value
        return rendered

    def _render_text(self, text: Text, as_value: bool) -> Tree:
        if text.tag in _UNREADABLE:
            raise InputError(_UNREADABLE[text.tag], text.where)
        refuse_pasted(text)
        if text.tag == "!unsafe" or not ("{{" in text or "{%" in text):
            return text
        try:
            return jinja.evaluate(self._environment, text, self, as_value)
        except TooMuch as error:
            raise TooMuch(error.cause, error.where or text.where) from None
        except InputError:
            raise
        except Exception as error:
            raise InputError(self._explain(error), text.where) from None

    def render_file(self, name: str) -> str:
        try:
            return jinja.render_file(self._environment, name, self)
        except jinja2.TemplateNotFound as error:
            files = (path.relative_to(root) for root in self._directories[:1] for path in root.rglob("*"))
            hint = did_you_mean(str(error.name), map(str, files))
            raise ValueError(f"no template '{error.name}' in {display(self._directories[0])}{hint}") from None
        except Exception as error:
            if isinstance(error, InputError) and error.where:
                raise
            # Jinja gives its frames the template's own name and line.
            frames = [
                frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.endswith(".py")
            ]
            where = Where(frames[-1].filename, frames[-1].lineno or 0) if frames else Where(name)
            if isinstance(error, InputError):
                raise type(error)(error.cause, where) from None
            raise InputError(self._explain(error), where) from None

    def _explain(self, error: Exception) -> str:
        if isinstance(error, jinja2.TemplateSyntaxError):
            return f"bad template: {ansible_forms.about_template(error.message or '')}"
        if isinstance(error, MemoryError):
            return TOO_LARGE
        if isinstance(error, RecursionError | SyntaxError):  # Python refuses to compile some twenty nested loops
            return "the template is nested too deeply, or includes or calls itself without end"
        if not isinstance(error, jinja2.UndefinedError):
            return f"the template fails for {self._host}: {ansible_forms.about_template(str(error))}"
        encrypted = " and ".join(self.encrypted_files)
        hint = f"; it may be in {encrypted}, which ansible-vault has encrypted" if encrypted else ""
        if name := re.fullmatch(r"'(\w+)' is undefined", str(error)):
            about = ansible_forms.about_undefined(name[1])
            hint = about + hint or did_you_mean(name[1], self)
            return f"the variable '{name[1]}' is undefined for {self._host}{hint}"
        return f"the template fails for {self._host}: {error}{hint}"


def _typed(tree: Tree) -> Any:
    if isinstance(tree, Map):
        return {str(key): _typed(value) for key, value in tree.items()}
    if isinstance(tree, Seq):
        return [_typed(item) for item in tree]
    return None if tree is None else scalars.typed(tree)
