"""Site files as trees that keep each scalar's text and line.

Plain YAML would read `12.10` as 12.1 and `0644` as 420. Here a scalar stays text until a schema converts it.
"""

import codecs
import hashlib
import os
import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TypeAlias

import yaml

from nodeproof.errors import InputError, Where

MAX_FILE_BYTES = 32 << 20
MAX_DEPTH = 64
MAX_VALUES = 2_000_000
_SCALAR_TAGS = ("!vault", "!unsafe", "!!str", "!!int", "!!float", "!!bool", "!!null")
_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Text(str):
    where: Where
    plain: bool
    """Written without quotes, so it may stand for a number or a flag."""
    tag: str

    def __new__(cls, text: str, where: Where, plain: bool = False, tag: str = "") -> Self:
        self = super().__new__(cls, text)
        self.where, self.plain, self.tag = where, plain, tag
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)

    @property
    def blank(self) -> bool:
        """A key with nothing after it, as opposed to `null` or `""`."""
        return self.plain and not self


class Map(dict[Text, "Tree"]):
    where = Where("")
    digest = b""

    def find(self, key: str) -> "Tree":
        return self.get(Text(key, self.where))


class Seq(list["Tree"]):
    where = Where("")
    digest = b""


Tree: TypeAlias = Text | Map | Seq | None


def map_at(where: Where, items: "dict[Text, Tree] | None" = None) -> Map:
    tree = Map(items or {})
    tree.where = where
    return tree


def seq_at(where: Where, items: "list[Tree] | None" = None) -> Seq:
    tree = Seq(items or [])
    tree.where = where
    return tree


def fingerprint(tree: Tree) -> Hashable:
    """Equal for trees that mean the same, wherever they were written. The tree must not change afterwards."""
    if tree is None or isinstance(tree, Text):
        return None if tree is None else (tree.plain, tree.tag, str(tree))  # `on` and "on" can mean different things
    if not tree.digest:
        parts = [part for pair in tree.items() for part in pair] if isinstance(tree, Map) else tree
        tree.digest = hashlib.sha256(ascii((type(tree), *map(fingerprint, parts))).encode()).digest()
    return tree.digest


def is_empty(tree: Tree) -> bool:
    return tree is None or (isinstance(tree, Text) and tree.blank)


def as_map(tree: Tree, what: str, where: Where) -> Map:
    if isinstance(tree, Map):
        return tree
    if tree is None or is_empty(tree):
        return map_at(where)
    raise InputError(f"{what} must be a map of `key: value` lines", tree.where)


def as_names(tree: Tree, what: str) -> list[Text]:
    """One name, or a list of them."""
    if tree is None or is_empty(tree):
        return []
    items = tree if isinstance(tree, Seq) else [tree]
    names = [item for item in items if isinstance(item, Text) and item]
    if len(names) != len(items):
        raise InputError(f"{what} must be a name or a list of names", tree.where)
    return names


def display(path: Path) -> str:
    """A path as short as it can be shown."""
    return min(os.path.relpath(path), str(path), key=len)


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Even asking whether a file exists can fail: a closed directory, a name that is too long."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", Where(display(Path(error.filename or ".")))) from None
    except RecursionError:
        raise InputError("the site's values or groups are nested too deeply") from None


def read_text(path: Path) -> str:
    name = display(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", Where(name)) from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"is larger than {MAX_FILE_BYTES >> 20} MiB", Where(name))
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError("is not UTF-8; save it as UTF-8", Where(name, data.count(b"\n", 0, error.start) + 1)) from None
    if "\0" in text:
        raise InputError("holds NUL bytes; save it as UTF-8 text", Where(name))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def load_yaml(path: Path) -> Tree:
    text = read_text(path)
    if text.startswith("$ANSIBLE_VAULT"):
        raise InputError("is encrypted with ansible-vault, which nodeproof cannot read", Where(display(path)))
    return parse_yaml(text, display(path))


def parse_yaml(text: str, name: str) -> Tree:
    try:
        return _Builder(text, name).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        lines = text.split("\n")
        shown = lines[line - 1] if 0 < line <= len(lines) else ""
        hint = ""
        if "\t" in shown:
            hint = "; YAML takes spaces, not tabs"
        elif pasted := [number for number, text in enumerate(lines[:line], 1) if re.search(r"^ *\xa0|[:-]\xa0", text)]:
            hint = f"; line {pasted[-1]} has a no-break space where YAML needs a plain one"
        elif shown.startswith("```"):
            hint = "; remove the Markdown fence"
        elif any(start in shown for start in (": >", ": *", ": {{", ": !=", "- *", "[*")):
            hint = "; put quotes round a value that starts with >, *, ! or {{"
        elif error.context_mark and error.context_mark.line + 1 != line:
            hint = f" ({error.context}, begun on line {error.context_mark.line + 1})"
        raise InputError(f"not valid YAML: {error.problem}{hint}", Where(name, line)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(0, text.find(chr(max(0, error.character))))) + 1
        raise InputError(f"not valid YAML: {str(error).splitlines()[0]}", Where(name, line)) from None


def _refuse_unknown_tag(event: yaml.Event, where: Where) -> None:
    tag = (getattr(event, "tag", None) or "").replace("tag:yaml.org,2002:", "!!")
    known = _SCALAR_TAGS if isinstance(event, yaml.ScalarEvent) else ("!!map", "!!seq")
    if tag and tag not in known:
        raise InputError(f"'{tag}' reads as a YAML tag; put quotes round a value that starts with !", where)


class _Builder:
    """Works from parser events, so that depth and alias expansion are bounded as it goes."""

    def __init__(self, text: str, name: str) -> None:
        self._events = yaml.parse(text, Loader=_PARSER)
        self._name = name
        self._anchors: dict[str, tuple[Tree, int]] = {}
        self._values = 0

    def _where(self, event: yaml.Event) -> Where:
        return Where(self._name, event.start_mark.line + 1 if event.start_mark else 0)

    def document(self) -> Tree:
        documents = [
            self._tree(next(self._events), 0) for event in self._events if isinstance(event, yaml.DocumentStartEvent)
        ]
        filled = [document for document in documents if document is not None and not is_empty(document)]
        if len(filled) > 1:
            raise InputError("a second YAML document starts here; remove the `---`", filled[1].where)
        return filled[0] if filled else None

    def _tree(self, event: yaml.Event, depth: int) -> Tree:
        where, before = self._where(event), self._values
        tree: Tree
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise InputError(f"no anchor is called '{event.anchor}'; quote a value that starts with *", where)
            tree, size = self._anchors[event.anchor]
            self._values += size
            if self._values > MAX_VALUES:
                raise InputError(f"aliases expand to more than {MAX_VALUES:,} values", where)
            return tree
        if depth > MAX_DEPTH:
            raise InputError(f"nested more than {MAX_DEPTH} deep", where)
        self._values += 1
        _refuse_unknown_tag(event, where)
        if isinstance(event, yaml.ScalarEvent):
            tree = self._scalar(event, where)
        elif isinstance(event, yaml.SequenceStartEvent):
            tree = seq_at(where)
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                tree.append(self._tree(item, depth + 1))
        else:
            tree = self._map(where, depth)
        if anchor := getattr(event, "anchor", None):
            self._anchors[anchor] = (tree, self._values - before)
        return tree

    def _scalar(self, event: yaml.ScalarEvent, where: Where) -> Tree:
        tag = event.tag or ""
        plain = not event.style and not tag.endswith((":str", "!vault", "!unsafe"))
        if plain and event.value in ("~", "null", "Null", "NULL"):
            return None
        return Text(event.value, where, plain, tag)

    def _map(self, where: Where, depth: int) -> Map:
        tree, inherited = map_at(where), map_at(where)
        keys: dict[str, Text] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key, value = self._tree(event, depth + 1), self._tree(next(self._events), depth + 1)
            if isinstance(key, Map):
                raise InputError('put quotes round a value that starts with {{, like "{{ name }}"', key.where)
            if not isinstance(key, Text):
                raise InputError("a key must be text", self._where(event))
            if key == "<<" and key.plain:
                for source in value if isinstance(value, Seq) else [value]:
                    inherited = map_at(where, as_map(source, "what `<<` merges", key.where) | inherited)
            elif keys.setdefault(key, key) is not key:
                raise InputError(f"'{key}' is given twice (first on line {keys[key].where.line})", key.where)
            else:
                tree[key] = value
        return map_at(where, inherited | tree) if inherited else tree


def load_site_file(directory: Path, stem: str) -> Tree:
    """An optional file at the top of a site, under either suffix."""
    paths = [path for suffix in (".yml", ".yaml") if (path := directory / f"{stem}{suffix}").exists()]
    if len(paths) > 1:
        raise InputError(f"both {display(paths[0])} and {paths[1].name} exist; keep one")
    return load_yaml(paths[0]) if paths else None
