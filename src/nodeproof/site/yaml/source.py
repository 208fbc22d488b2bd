"""Site files as trees that keep each scalar's text and line.

Plain YAML would read `12.10` as 12.1 and `0644` as 420. Here a scalar stays text until a schema converts it.
"""

import hashlib
import os
import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeAlias

import webencodings
import yaml

from nodeproof.errors import InputError, Where
from nodeproof.formats import lookalikes, passwords
from nodeproof.formats.yaml_loader import SAFE_LOADER
from nodeproof.site.problems import reworded

MAX_FILE_BYTES = 32 << 20
MAX_DEPTH = 64
MAX_WRITTEN_VALUES = 1_000_000
MAX_VALUES = 2_000_000
"""With aliases expanded. A long text counts as one value for each 64 characters."""
ENCRYPTED_FILE = "encrypted file"
"""The tag of the one key, the file's name, that stands for all the variables of an encrypted file."""
_SCALAR_TAGS = ("!vault", "!unsafe", "!!str", "!!int", "!!float", "!!bool", "!!null", "!!timestamp", "!!binary")
_PASTED_KEY = re.compile(f"^[{lookalikes.QUOTES}]|[{lookalikes.UNSEEN}]")


class Text(str):
    where: Where
    plain: bool
    """Written without quotes, so it may stand for a number or a flag."""
    tag: str
    inserted: tuple[Any, ...] = ()
    """What a template has put into it, other than plain words."""
    glued = False
    """In `[a,b]`, it follows a comma with no space, so the two may have been meant as one."""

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
        # `on` and "on" can mean different things.
        return None if tree is None else (tree.plain, tree.tag, tree.glued, tree.inserted, str(tree))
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
    raise InputError(f"{what} must be a map of `key: value` lines{not_a_map(tree)}", tree.where)


def not_a_map(tree: Tree) -> str:
    """The end of a message: why YAML did not take this for a map, if that can be told."""
    if isinstance(tree, Seq):
        return "; take away the `-` or the [ ]" if tree and all(isinstance(item, Map) for item in tree) else ""
    if not isinstance(tree, Text):
        return ""
    if pasted := lookalikes.hint(tree):
        return pasted
    if re.match(r"[\w./-]+ *=", tree):
        return "; YAML takes `: `, not ="
    return "; put a space after the colon" if re.match(r"[\w./-]+:\S", tree) else ""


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


def _lines_of(file: str) -> list[str]:
    if not os.path.isfile(file):  # a pipe cannot be read again
        return []
    try:
        return read_text(Path(file)).split("\n")
    except InputError:
        return []


def _without_passwords(error: InputError) -> InputError:
    lines_of = cache(_lines_of)

    def hidden(part: InputError) -> str:
        file, number = part.where or Where("")
        line = "".join(lines_of(file)[number - 1 : number]) if number else ""
        return passwords.hidden_in_complaint(part.cause, line[:2000])

    return reworded(error, hidden)


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Turns a failure to read into an InputError, and takes passwords out of one.

    Even asking whether a file exists can fail: a closed directory, a name that is too long.
    """
    try:
        yield
    except InputError as error:
        raise _without_passwords(error) from None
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
    try:
        # Only a byte order mark makes it anything but UTF-8. A guess could put other text on the nodes.
        text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError("is not UTF-8; save it as UTF-8", Where(name, line)) from None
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
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and may reach its own limit first
            raise InputError(f"nested more than {MAX_DEPTH} deep", Where(name, line)) from None
        lines = text.split("\n")
        shown = lines[line - 1] if 0 < line <= len(lines) else ""
        begun = error.context_mark.line + 1 if error.context_mark and "scanning" in str(error.context) else line
        hint = ""
        if "\t" in shown:
            hint = "; YAML takes spaces, not tabs"
        elif pasted := [number for number, text in enumerate(lines[:line], 1) if re.search(r"^ *\xa0|[:-]\xa0", text)]:
            hint = f"; line {pasted[-1]} has a no-break space where YAML needs a plain one"
        elif any(quote in written for written in lines[begun - 1 : line] for quote in lookalikes.QUOTES):
            hint = "; there are typographic quotes here, so use straight ones"
        elif shown.startswith(("<<<<<<<", "=======", ">>>>>>>")) or re.search(r"^<{7} ", text, re.MULTILINE):
            hint = "; the file has the marks of a merge conflict"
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
    known = _SCALAR_TAGS if isinstance(event, yaml.ScalarEvent) else ("!!map", "!!seq", "!!set", "!unsafe")
    if tag and tag not in known:
        raise InputError(f"'{tag}' reads as a YAML tag; put quotes round a value that starts with !", where)


class _Builder:
    """Works from parser events, so that depth and alias expansion are bounded as it goes."""

    def __init__(self, text: str, name: str) -> None:
        self._events = yaml.parse(text, Loader=SAFE_LOADER)
        self._name = name
        self._anchors: dict[str, tuple[Tree, int, int]] = {}
        self._values = self._written = self._deepest = 0
        self._unsafe = False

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

    def _alias(self, event: yaml.AliasEvent, depth: int) -> Tree:
        if event.anchor not in self._anchors:
            cause = f"no anchor is called '{event.anchor}'; quote a value that starts with *"
            raise InputError(cause, self._where(event))
        tree, size, height = self._anchors[event.anchor]
        self._values += size
        self._reach(depth + height, event)
        if self._values > MAX_VALUES:
            raise InputError(f"aliases expand to more than {MAX_VALUES:,} values", self._where(event))
        return tree

    def _reach(self, depth: int, event: yaml.Event) -> None:
        self._deepest = max(self._deepest, depth)
        self._written += 1
        if depth > MAX_DEPTH:
            raise InputError(f"nested more than {MAX_DEPTH} deep", self._where(event))
        if self._written > MAX_WRITTEN_VALUES:
            raise InputError(f"has more than {MAX_WRITTEN_VALUES:,} values", self._where(event))

    def _tree(self, event: yaml.Event, depth: int) -> Tree:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        where, before, deepest, unsafe = self._where(event), self._values, self._deepest, self._unsafe
        self._values, self._deepest = before + 1, 0
        self._reach(depth, event)
        _refuse_unknown_tag(event, where)
        self._unsafe = unsafe or getattr(event, "tag", None) == "!unsafe"
        tree: Tree
        if isinstance(event, yaml.ScalarEvent):
            tree = self._scalar(event, where)
        else:
            tree = self._list(where, depth) if isinstance(event, yaml.SequenceStartEvent) else self._map(where, depth)
        if anchor := getattr(event, "anchor", None):
            self._anchors[anchor] = (tree, self._values - before, self._deepest - depth)
        self._deepest, self._unsafe = max(deepest, self._deepest), unsafe
        return tree

    def _scalar(self, event: yaml.ScalarEvent, where: Where) -> Tree:
        tag = (event.tag or "").replace("tag:yaml.org,2002:", "!!")
        plain = not event.style and tag not in ("!!str", "!vault", "!unsafe")
        if tag == "!!null" or (plain and event.value in ("~", "null", "Null", "NULL")):
            return None
        self._values += len(event.value) // 64
        return Text(event.value, where, plain, tag or ("!unsafe" if self._unsafe else ""))

    def _list(self, where: Where, depth: int) -> Seq:
        tree, after_comma = seq_at(where), None
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            tree.append(item := self._tree(event, depth + 1))
            if isinstance(event, yaml.ScalarEvent) and isinstance(item, Text) and item.plain:
                assert event.start_mark and event.end_mark
                if after_comma == (event.start_mark.line, event.start_mark.column):
                    item.glued = True
                after_comma = (event.end_mark.line, event.end_mark.column + 1)
        return tree

    def _map(self, where: Where, depth: int) -> Map:
        tree, inherited = map_at(where), map_at(where)
        keys: dict[str, Text] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key, value = self._tree(event, depth + 1), self._tree(next(self._events), depth + 1)
            if isinstance(key, Map):
                raise InputError('put quotes round a value that starts with {{, like "{{ name }}"', key.where)
            if not isinstance(key, Text):
                raise InputError("a key must be text", self._where(event))
            if key.plain and _PASTED_KEY.search(key):  # a variable by such a name would just never be used
                raise InputError(f"the key '{key}' is not what it looks like{lookalikes.hint(key)}", key.where)
            if key == "<<" and key.plain:
                for source in value if isinstance(value, Seq) else [value]:
                    for name, shared in as_map(source, "what `<<` merges", key.where).items():
                        inherited.setdefault(name, shared)
            elif key in keys:
                raise InputError(f"'{key}' is given twice (first on line {keys[key].where.line})", key.where)
            else:
                keys[key], tree[key] = key, value
        return map_at(where, inherited | tree) if inherited else tree


def refuse_misnamed(paths: list[Path]) -> None:
    """Among optional files, one that Windows has renamed would be passed over in silence."""
    for path in paths:
        if path.suffix not in (".yml", ".yaml") and re.search(r"\.ya?ml(\.txt)?$", path.name, re.IGNORECASE):
            raise InputError("would not be read; its name must end in .yml", Where(display(path)))


def load_site_file(directory: Path, stem: str) -> Tree:
    """An optional file at the top of a site, under either suffix."""
    paths = sorted(directory.glob(f"{stem}.*"))
    refuse_misnamed(paths)
    paths = [path for path in paths if path.name in (f"{stem}.yml", f"{stem}.yaml")]
    if len(paths) > 1:
        raise InputError(f"both {display(paths[0])} and {paths[1].name} exist; keep one")
    return load_yaml(paths[0]) if paths else None
