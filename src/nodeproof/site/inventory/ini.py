"""Ansible's INI inventories."""

import ast
import re
import shlex
import warnings

from nodeproof.errors import InputError, Where, did_you_mean
from nodeproof.site.inventory.hosts import Group, Inventory, VariableTrees, odd_character
from nodeproof.site.inventory.variable_files import TYPOGRAPHIC_QUOTES
from nodeproof.site.problems import Problems
from nodeproof.site.templates import scalars
from nodeproof.site.yaml.source import Text, Tree, fingerprint, map_at, seq_at

MAX_LINE_LENGTH = 100_000
HEADER = re.compile(r"\[([^:\]\s]+)(?::(\w+))?\]\s*(?:[#;].*)?")
_COMMENTED_LITERAL = re.compile(r"(-?[0-9.]+|True|False|None)\s*#.*")


class IniReader:
    """One for all of an inventory's files, which may name a group that a later one defines."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._undefined: dict[str, Where] = {}
        self._awaited_by: dict[str, list[Group]] = {}

    def read(self, text: str, file: str, problems: Problems) -> None:
        """An error that leaves the next lines' meaning open is raised: a bad header, or a value that may run on."""
        group, section = self._inventory.groups["ungrouped"], "hosts"
        of_section: VariableTrees = {}
        for number, line in enumerate(text.split("\n"), 1):
            line, where = line.strip(), Where(file, number)
            if not line or line.startswith(("#", ";")):
                continue
            if len(line) > MAX_LINE_LENGTH:
                raise InputError(f"this line has more than {MAX_LINE_LENGTH:,} characters", where)
            if header := HEADER.fullmatch(line):
                section, of_section = header[2] or "hosts", {}
                group = self._open(header[1], section, where)
            elif line.startswith("[") and (line.endswith("]") or "]" not in line):
                raise InputError(f"'{line}' is not a section header like [compute]{odd_character(line)}", where)
            elif section == "vars":
                name, equals, value = (part.strip() for part in line.partition("="))
                if not equals or len(name.split()) != 1:
                    # Only the first word is shown: the rest may be a password.
                    raise InputError(f"expected name=value in a :vars section, at '{line.split()[0]}'", where)
                literal = _COMMENTED_LITERAL.fullmatch(value)
                if key := problems.attempt(_assign, of_section, name, literal[1] if literal else value, where):
                    group.variables[key] = of_section[key]
            elif section == "children":
                self._add_child(group, re.split("[#;]", line)[0].rstrip(), where)
            elif line.count("'") % 2 or line.count('"') % 2:
                self._inventory.add_hosts(group, *_host_line(line, where), where)
            else:
                with problems.collecting():
                    self._inventory.add_hosts(group, *_host_line(line, where), where)

    def _open(self, name: str, section: str, where: Where) -> Group:
        if section not in ("hosts", "vars", "children"):
            raise InputError(f"unknown section ':{section}'{did_you_mean(section, ('vars', 'children'))}", where)
        if section == "vars" and name not in self._inventory.groups:
            self._undefined.setdefault(name, where)
        group = self._inventory.group(name, where, defining=section != "vars")
        if section != "vars":
            self._define(name)
        return group

    def _add_child(self, parent: Group, child: str, where: Where) -> None:
        if child in self._inventory.groups:
            parent.children[child] = None
        else:  # as in Ansible, it takes its place among the children when it is defined
            self._undefined.setdefault(child, where)
            self._awaited_by.setdefault(child, []).append(parent)

    def _define(self, name: str) -> None:
        self._undefined.pop(name, None)
        for parent in self._awaited_by.pop(name, ()):
            parent.children[name] = None

    def finish(self, problems: Problems) -> None:
        """After the last source, of whatever kind."""
        known = {name for name, group in self._inventory.groups.items() if group.is_defined}
        for name, where in list(self._undefined.items()):
            if name not in known:
                hint = odd_character(name) or did_you_mean(name, known)
                if name in self._inventory.hosts:
                    hint = "; it is a host, and a :children section lists groups"
                problems.add(InputError(f"there is no group called '{name}'{hint}", where))
            self._define(name)


def _host_line(line: str, where: Where) -> tuple[str, VariableTrees]:
    if re.search(r"['\"\\#]", line):
        lexer = shlex.shlex(line, posix=True)
        lexer.whitespace_split = True
        lexer.whitespace += "".join(filter(str.isspace, set(line)))  # such as a web page's no-break spaces
        try:
            pattern, *words = lexer
        except ValueError as error:
            raise InputError(f"{str(error).lower()}{odd_character(line)}", where) from None
    else:
        pattern, *words = line.split()
    if "=" in pattern:
        raise InputError(f"'{pattern.partition('=')[0]}=' must follow a host, or a header like [all:vars]", where)
    if pattern.endswith(":") and not pattern.endswith("::"):
        raise InputError(f"'{pattern}' is not a host name; in INI, only a port follows a colon", where)
    variables: VariableTrees = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals or not name or "," in name:
            # After a variable, the word may be the rest of a password.
            shown = f"after {next(reversed(variables))}" if variables else f"after the host, not '{word}'"
            hint = "quote a value with spaces" if variables else "a genders file must be called genders or *.genders"
            hint = "a comment here starts with #" if word.startswith(";") else hint
            hint = "leave out the spaces round =" if "=" in words or not name else hint
            raise InputError(f"expected name=value {shown}; {hint}", where)
        _assign(variables, name, value, where)
    return pattern, variables


def _assign(variables: VariableTrees, name: str, written: str, where: Where) -> Text:
    if hint := odd_character(name):
        raise InputError(f"'{name}' cannot be a variable's name{hint}", where)
    if written.lstrip("[{( ").startswith(TYPOGRAPHIC_QUOTES):
        raise InputError(f"the value of {name} has typographic quotes; use straight ones", where)
    key, value = Text(name, where), _value(written, where)
    if key in variables and fingerprint(variables[key]) != fingerprint(value):
        first = next(other for other in variables if other == key).where
        raise InputError(f"'{name}' is given twice (first on line {first.line})", where)
    variables[key] = value
    return key


def _value(text: str, where: Where) -> Tree:
    """Ansible reads a value as a Python literal where it can. Numbers stay as written."""
    if text.startswith(("[", "{", "(", "'", '"', "r'", 'r"')) or text == "None":
        try:
            with warnings.catch_warnings(action="ignore"):  # about escapes such as \d
                return _literal(ast.parse(text, mode="eval").body, text.encode(), where)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            pass
    return Text(text, where, plain=bool(text), tag=scalars.FROM_INI)


def _literal(node: ast.expr, line: bytes, where: Where) -> Tree:
    if isinstance(node, ast.List | ast.Tuple):
        return seq_at(where, [_literal(item, line, where) for item in node.elts])
    if isinstance(node, ast.Dict):
        keys = (Text(str(ast.literal_eval(key or "")), where) for key in node.keys)
        return map_at(where, {key: _literal(value, line, where) for key, value in zip(keys, node.values, strict=True)})
    value = ast.literal_eval(node)
    if isinstance(value, int | float):
        return Text(line[node.col_offset : node.end_col_offset].decode(), where, plain=True)
    return scalars.to_tree(value, where)
