"""A `group_vars/` or `host_vars/` directory. A file is read only if a host needs it."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from nodeproof.errors import InputError, Where
from nodeproof.formats import lookalikes
from nodeproof.site.problems import map_all
from nodeproof.site.yaml.source import ENCRYPTED_FILE, Map, Seq, Text, Tree, as_map, display, parse_yaml, read_text

TYPOGRAPHIC_QUOTES = tuple(lookalikes.QUOTES)
_SUFFIXES = ("", ".yml", ".yaml", ".json")
_log = logging.getLogger(__name__)


def files_below(top: Path, is_wanted: Callable[[Path], bool]) -> list[Path]:
    """In name order, without hidden files and editors' backups. Links cannot make it go round in circles."""
    visited: set[Path] = set()

    def walk(path: Path) -> Iterator[Path]:
        if not path.is_dir():
            yield path
        elif (real := path.resolve()) not in visited:
            visited.add(real)
            for entry in sorted(path.iterdir()):
                is_special = entry.exists() and not (entry.is_file() or entry.is_dir())
                if entry.name[0] != "." and entry.name[-1] != "~" and not is_special and is_wanted(entry):
                    yield from walk(entry)

    return list(walk(top))


def objections_to_changes(encrypted_files: Iterable[str]) -> list[str]:
    """A file of secrets only feeds other variables. Any other may override a default, which apply would then set."""
    return [
        f"{file} is encrypted, and may override what the roles say; if it does not, put `vault` in its name, "
        "as in group_vars/NAME/vault.yml"
        for file in dict.fromkeys(encrypted_files)
        if not re.search("vault|secret", Path(file).name)
    ]


def refuse_typographic_quotes(tree: Tree) -> None:
    """They would become part of the value. The value is not shown, since it may be a password."""
    if isinstance(tree, Map | Seq):
        for part in [*tree, *tree.values()] if isinstance(tree, Map) else tree:
            refuse_typographic_quotes(part)
    elif tree is not None and tree.plain and tree.startswith(TYPOGRAPHIC_QUOTES):
        raise InputError("this has typographic quotes; use straight ones", tree.where)


class VariableFiles:
    def __init__(self, directory: Path) -> None:
        self._directory = directory.resolve() if directory.is_symlink() else directory
        self._entries = {path.name for path in directory.iterdir()} if directory.is_dir() else set()
        self._loaded: dict[str, list[Map]] = {}

    def layers(self, name: str) -> list[Map]:
        """The variables of a group or a host, file by file."""
        # Ansible reads one spelling only.
        entry = next((name + suffix for suffix in _SUFFIXES if name + suffix in self._entries), None)
        if entry is None:
            return []
        if entry not in self._loaded:
            paths = files_below(self._directory / entry, lambda path: path.suffix in _SUFFIXES)
            self._loaded[entry] = map_all(self._load, paths)
        return self._loaded[entry]

    def _load(self, path: Path) -> Map:
        text, where = read_text(path), Where(display(path))
        if text.startswith("$ANSIBLE_VAULT"):
            # Not even the names in it can be read, so nobody can tell whether it overrides a default.
            _log.warning("%s is encrypted with ansible-vault; what it sets is undefined, or left at a default", where)
            return Map({Text(where.file, where, tag=ENCRYPTED_FILE): None})
        variables = as_map(parse_yaml(text, where.file), "a file of variables", where)
        refuse_typographic_quotes(variables)
        return variables
