"""Readers of Ansible's INI and YAML inventories."""

import ast
import re
import shlex
import warnings
from collections.abc import Sequence
from pathlib import Path

from nodeproof.errors import InputError, Where, did_you_mean
from nodeproof.site import scalars
from nodeproof.site.inventory import Inventory, VariableTrees
from nodeproof.site.source import (
    Map,
    Text,
    Tree,
    as_input_errors,
    as_map,
    display,
    load_yaml,
    map_at,
    read_text,
    seq_at,
)

_IGNORED_ENDINGS = (
    "~",
    ".orig",
    ".bak",
    ".swp",
    ".rpmsave",
    ".rpmnew",
    ".retry",
    ".cfg",
    ".md",
    ".txt",
    ".rst",
    ".pyc",
)
_NOT_INVENTORIES = ("group_vars", "host_vars", "vars_plugins")


@as_input_errors()
def load_inventory(sources: Sequence[Path], also_variables_from: Sequence[Path] = ()) -> Inventory:
    inventory = Inventory()
    # INI files may name a group that a later file defines.
    mentioned: list[tuple[str, Where]] = []
    host_lists = [source for source in sources if "," in str(source) and "/" not in str(source) and not source.exists()]
    for names in host_lists:
        inventory.add_hosts(inventory.groups["ungrouped"], str(names).replace(" ", ""), {}, Where("-i"))
    sources = [source for source in sources if source not in host_lists]
    for source in sources:
        if not source.exists():
            siblings = (path.name for path in source.parent.glob("[!.]*"))
            raise InputError(f"no inventory at {display(source)}{did_you_mean(source.name, siblings)}")
    defined = {"all", "ungrouped"}
    for path in (path for source in sources for path in _files(source)):
        if re.match(r"#!\s*/|(---\n)?plugin: *\w", read_text(path)):
            advice = "save it with `ansible-inventory --list --yaml` and use that"
            raise InputError(f"is a dynamic inventory, which nodeproof does not run; {advice}", Where(display(path)))
        if _is_yaml(path):
            for name, body in as_map(load_yaml(path), "a YAML inventory", Where(display(path))).items():
                _read_yaml_group(inventory, name, body, defined)
        else:
            _read_ini(inventory, path, defined, mentioned)
    for group, where in mentioned:
        if group not in defined:
            raise InputError(f"there is no group called '{group}'{did_you_mean(group, defined)}", where)
    parents = [source if source.is_dir() else source.parent for source in sources]
    for parent in dict.fromkeys(path.resolve() for path in [*parents, *also_variables_from]):
        inventory.add_variable_directories(parent)
    return inventory


def _files(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    entries = [path for path in sorted(source.iterdir()) if path.name[0] != "." and path.name not in _NOT_INVENTORIES]
    return [file for path in entries if not path.name.endswith(_IGNORED_ENDINGS) for file in _files(path)]


def _is_yaml(path: Path) -> bool:
    if path.suffix in (".yml", ".yaml", ".json", ".ini"):
        return path.suffix != ".ini"
    lines = (line.strip() for line in read_text(path).splitlines())
    first = next((line for line in lines if line and not line.startswith(("#", ";"))), "")
    return bool(re.fullmatch(r"---.*|\{.*|[\w.-]+:(\s.*)?", first))


def _read_yaml_group(inventory: Inventory, name: Text, body: Tree, defined: set[str]) -> None:
    group = inventory.group(name, name.where)
    defined.add(name)
    for key, value in as_map(body, f"the group '{name}'", name.where).items():
        if key not in ("hosts", "vars", "children"):
            hint = did_you_mean(key, ("hosts", "vars", "children"))
            raise InputError(f"unknown key '{key}' in the group '{name}'{hint}", key.where)
        if isinstance(value, Text) and value and key != "vars":
            value = map_at(value.where, {value: None})
        section = value if isinstance(value, Map) else as_map(value, f"'{key}' of the group '{name}'", key.where)
        if key == "vars":
            group.variables |= section
        for member, details in section.items() if key != "vars" else ():
            if key == "hosts":
                inventory.add_hosts(group, member, as_map(details, f"the host '{member}'", member.where), member.where)
            else:
                group.children[str(member)] = None
                _read_yaml_group(inventory, member, details, defined)


def _literal(node: ast.expr, text: str, where: Where) -> Tree:
    if isinstance(node, ast.List | ast.Tuple):
        return seq_at(where, [_literal(item, text, where) for item in node.elts])
    if isinstance(node, ast.Dict):
        keys = (Text(str(ast.literal_eval(key or "")), where) for key in node.keys)
        return map_at(where, {key: _literal(value, text, where) for key, value in zip(keys, node.values, strict=True)})
    value = ast.literal_eval(node)
    if isinstance(value, int | float):
        return Text(ast.get_source_segment(text, node) or str(value), where, plain=True)
    return scalars.to_tree(value, where)


def _ini_value(text: str, where: Where) -> Tree:
    """Ansible reads a value as a Python literal where it can. Numbers stay as written."""
    if text.startswith(("[", "{", "(", "'", '"')) or text == "None":
        try:
            with warnings.catch_warnings(action="ignore"):  # about escapes such as \d
                return _literal(ast.parse(text, mode="eval").body, text, where)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            pass
    return Text(text, where, plain=bool(text), tag=scalars.FROM_INI)


def _read_ini(inventory: Inventory, path: Path, defined: set[str], mentioned: list[tuple[str, Where]]) -> None:
    file = display(path)
    group, section = inventory.groups["ungrouped"], "hosts"
    for number, line in enumerate(read_text(path).split("\n"), 1):
        line, where = line.strip(), Where(file, number)
        if not line or line.startswith(("#", ";")):
            continue
        if header := re.fullmatch(r"\[([^:\]\s]+)(?::(\w+))?\]\s*(?:[#;].*)?", line):
            group, section = inventory.group(header[1], where), header[2] or "hosts"
            if section not in ("hosts", "vars", "children"):
                raise InputError(f"unknown section ':{section}'{did_you_mean(section, ('vars', 'children'))}", where)
            if section == "vars":
                mentioned.append((header[1], where))
            else:
                defined.add(header[1])
        elif line.startswith("[") and (line.endswith("]") or "]" not in line):
            raise InputError(f"'{line}' is not a section header like [compute]", where)
        elif section == "vars":
            name, equals, value = line.partition("=")
            if not equals or len(name.split()) != 1:
                # Only the first word is shown: the rest may be a password.
                raise InputError(f"expected name=value in a :vars section, at '{line.split()[0]}'", where)
            value = re.sub(r"\s+#.*", "", value) if re.match(r"\s*([0-9.]+|True|False)\s+#", value) else value
            group.variables[Text(name.strip(), where)] = _ini_value(value.strip(), where)
        elif section == "children":
            child = re.sub(r"\s*[#;].*", "", line)
            inventory.group(child, where)
            group.children[child] = None
            mentioned.append((child, where))
        else:
            pattern, variables = _host_line(line, where)
            inventory.add_hosts(group, pattern, variables, where)


def _host_line(line: str, where: Where) -> tuple[str, VariableTrees]:
    try:
        pattern, *words = shlex.split(line, comments=True)
    except ValueError as error:
        raise InputError(str(error).lower(), where) from None
    variables: VariableTrees = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals or not name:
            raise InputError(f"expected name=value after the host, not '{word}'; quote a value with spaces", where)
        variables[Text(name, where)] = _ini_value(value, where)
    return pattern, variables
