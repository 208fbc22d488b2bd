"""One host's Jinja2 variables: sandboxed, undefined is an error, and each is worked out only when it is used."""

import copy
import json
import re
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import missing

from nodeproof.errors import InputError, Where, did_you_mean
from nodeproof.site import scalars
from nodeproof.site.source import Map, Seq, Text, Tree, display, fingerprint, map_at, read_text, seq_at

_HOST = "nodeproof host"  # not a name that a template can spell
_MAP_METHODS = ("get", "items", "keys", "values")
_SOLE_EXPRESSION = re.compile(r"\{\{(?![-+])((?:(?!\{\{|\}\}).)*)(?<!-)\}\}", re.DOTALL)


class _LazyContext(Context):
    def resolve_or_missing(self, key: str) -> Any:
        value = super().resolve_or_missing(key)
        variables = self.parent.get(_HOST, {})
        # A variable may be called `range` or `namespace`, as Jinja's own functions are.
        unset = value is missing or value is self.environment.globals.get(key, missing)
        return variables[key] if unset and key in variables else value


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        # `hostvars` and its entries are maps to a template, and nothing more.
        if isinstance(obj, Mapping) and not isinstance(obj, dict) and attribute not in _MAP_METHODS:
            return self.getitem(obj, attribute)
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, Mapping) and not isinstance(obj, dict):
            return obj[argument] if argument in obj else self.undefined(f"hostvars has no '{argument}'")
        return super().getitem(obj, argument)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if isinstance(obj, Mapping) and not isinstance(obj, dict):
            return attr in _MAP_METHODS
        return super().is_safe_attribute(obj, attr, value)


def _as_bool(value: Any) -> bool:
    text = "" if value is None else str(value)
    if text and scalars.as_flag(text) is None:
        raise ValueError(f"'{text}' is neither true nor false")
    return bool(scalars.as_flag(text))


def _finalize(value: Any) -> Any:
    if isinstance(value, Iterator):
        value = list(value)  # what `map` and `select` give would print as "<generator object>"
    if isinstance(value, list | tuple | dict) or callable(value):
        scalars.to_tree(value, Where(""))  # refuses what would print as "Undefined" or "<built-in method>"
    return "" if value is None else value


@cache
def _environment(template_directories: tuple[Path, ...]) -> jinja2.Environment:
    def load(name: str) -> tuple[str, str, Callable[[], bool]] | None:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            return None
        path = next((path for root in template_directories if (path := root / name).is_file()), None)
        return (read_text(path), display(path), lambda: False) if path else None

    environment = _Sandbox(
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        finalize=_finalize,
        loader=jinja2.FunctionLoader(load),
    )
    environment.context_class = _LazyContext
    # With these, no two runs would agree on what a node should be.
    del environment.filters["random"], environment.globals["lipsum"]
    environment.filters["bool"] = _as_bool
    environment.tests["true"] = lambda value: scalars.to_json(value) is True
    environment.tests["false"] = lambda value: scalars.to_json(value) is False
    environment.tests["boolean"] = lambda value: isinstance(value, bool | scalars.Flag)
    environment.policies["json.dumps_function"] = lambda value, **options: json.dumps(scalars.to_json(value), **options)
    return environment


@lru_cache(maxsize=4096)
def _compile(environment: jinja2.Environment, text: str, as_value: bool) -> Callable[[dict[str, Any]], Any]:
    if as_value and (sole := _SOLE_EXPRESSION.fullmatch(text)):
        return environment.compile_expression(sole[1], undefined_to_none=False)
    return environment.from_string(text).render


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
        self._environment = _environment(template_directories)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values | self._trees)

    def __len__(self) -> int:
        return len(self._values | self._trees)

    def __contains__(self, name: object) -> bool:
        self._note(name)
        return name in self._values or name in self._trees

    def __getitem__(self, name: str) -> Any:
        self._note(name)
        if name not in self._values:
            self._values[name] = _computable(self.tree(name))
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
        written = self._trees[name]
        if name in self._open and written is not None:
            raise InputError(f"variables refer to each other: {' -> '.join([*self._open, name])}", written.where)
        self._open.append(name)
        try:
            return self.render(written)
        finally:
            self._open.pop()

    def render(self, tree: Tree) -> Tree:
        """A copy with every template filled in. A lone `{{ name }}` may give a list or a map."""
        if isinstance(tree, Seq):
            return seq_at(tree.where, [self.render(item) for item in tree])
        if isinstance(tree, Map):
            rendered = map_at(tree.where)
            for written_key, value in tree.items():
                key = self._render_text(written_key, as_value=False)
                assert isinstance(key, Text)
                if key in rendered:
                    raise InputError(f"'{key}' is given twice once variables are filled in", key.where)
                rendered[key] = self.render(value)
            return rendered
        return None if tree is None else self._render_text(tree, as_value=True)

    def _render_text(self, text: Text, as_value: bool) -> Tree:
        if text.tag == "!vault":
            raise InputError("this value is encrypted with ansible-vault, which nodeproof cannot read", text.where)
        if text.tag == "!unsafe" or not ("{{" in text or "{%" in text):
            return text
        try:
            value = _compile(self._environment, str(text), as_value)({_HOST: self})
            return scalars.to_tree(value, text.where)
        except InputError:
            raise
        except Exception as error:
            raise InputError(self._explain(error), text.where) from None

    def render_file(self, name: str) -> str:
        try:
            return self._environment.get_template(name).render({_HOST: self})
        except InputError:
            raise
        except jinja2.TemplateNotFound as error:
            files = (path.relative_to(root) for root in self._directories[:1] for path in root.rglob("*"))
            hint = did_you_mean(str(error.name), map(str, files))
            raise ValueError(f"no template '{error.name}' in {display(self._directories[0])}{hint}") from None
        except Exception as error:
            # Jinja gives its frames the template's own name and line.
            frames = [
                frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.endswith(".py")
            ]
            where = Where(frames[-1].filename, frames[-1].lineno or 0) if frames else Where(name)
            raise InputError(self._explain(error), where) from None

    def _explain(self, error: Exception) -> str:
        if isinstance(error, jinja2.TemplateSyntaxError):
            return f"bad template: {error.message}"
        if isinstance(error, jinja2.UndefinedError) and (name := re.fullmatch(r"'(\w+)' is undefined", str(error))):
            return f"the variable '{name[1]}' is undefined for {self._host}{did_you_mean(name[1], self)}"
        return f"the template fails for {self._host}: {error}"


def _computable(tree: Tree) -> Any:
    if isinstance(tree, Map):
        return {str(key): _computable(value) for key, value in tree.items()}
    if isinstance(tree, Seq):
        return [_computable(item) for item in tree]
    return None if tree is None else scalars.typed(tree)
