"""What `-i` names: telling one kind of inventory from another, and reading Ansible's YAML ones."""

import copy
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nodeproof.errors import InputError, Where, did_you_mean
from nodeproof.site.endpoints import Login, endpoint_of
from nodeproof.site.inventory.genders import read_genders
from nodeproof.site.inventory.hosts import Group, Inventory
from nodeproof.site.inventory.ini import HEADER, IniReader
from nodeproof.site.inventory.script import parse_json, read_listing, read_script
from nodeproof.site.inventory.slurm import read_running_slurm, read_slurm_conf
from nodeproof.site.inventory.variable_files import files_below, refuse_typographic_quotes
from nodeproof.site.problems import Problems, map_all
from nodeproof.site.templates.variables import Variables
from nodeproof.site.yaml.source import (
    Map,
    Seq,
    Text,
    Tree,
    as_input_errors,
    as_map,
    display,
    map_at,
    parse_yaml,
    read_text,
)
from nodeproof.transport.endpoint import Endpoint

_IGNORED_ENDINGS = (
    ".orig", ".bak", ".swp", ".rpm", ".rpmsave", ".rpmnew", ".dpkg-old", ".dpkg-dist", ".retry", ".cfg",
    ".md", ".txt", ".rst", ".pyc", ".pyo",
)  # fmt: skip
_NOT_INVENTORIES = ("group_vars", "host_vars", "vars_plugins", "__pycache__", "Thumbs.db", "desktop.ini")
_YAML_SUFFIXES = (".yml", ".yaml", ".json")
_SLURM = "slurm:"
_PROGRAM = re.compile(rb"#![ \t]*/|\x7fELF|\xcf\xfa\xed\xfe|\xca\xfe\xba\xbe")
_SLURM_LINE = re.compile(r"(?im)^[ \t]*+((NodeName|PartitionName|SlurmctldHost|ControlMachine) *=|Include\s)")
_FIRST_STATEMENT = re.compile(r"^[^\S\n]*+([^#;\s].*)", re.MULTILINE)


@as_input_errors()
def load_inventory(
    sources: Sequence[Path],
    also_variables_from: Sequence[Path] = (),
    login: Login = Login(),  # noqa: B008 - it is frozen
) -> Inventory:
    """`login` is for `slurm:HOST`."""
    inventory = Inventory()
    on_disk = [source for source in sources if os.path.exists(source)]
    for source in sources:
        if source not in on_disk:
            _require_special(source)
    parents = [source if source.is_dir() else source.parent for source in on_disk]
    for parent in {path.resolve(): path for path in [*parents, *also_variables_from]}.values():
        inventory.add_variable_directories(parent.absolute())
    ini = IniReader(inventory)
    with Problems() as problems:
        for source in sources:
            if source in on_disk:
                for path in _files(source):
                    problems.attempt(_read_file, inventory, ini, path, sources, problems)
            elif not problems.errors:  # a bad file may have been meant to say how Slurm's host is reached
                _read_special(inventory, str(source), login)
        if not problems.errors:  # or to define a group
            ini.finish(problems)
    return inventory


def _read_special(inventory: Inventory, source: str, login: Login) -> None:
    if source.startswith(_SLURM):
        where, host = Where(f"-i {source}"), source.removeprefix(_SLURM)
        read_running_slurm(inventory, _endpoint(inventory, host, login, where) if host else None, where)
    else:
        for names in filter(None, re.split(r"\s*,\s*(?![^\[\]]*\])", source.strip())):
            inventory.add_hosts(inventory.groups["ungrouped"], names, {}, Where("-i"))


def _require_special(source: Path) -> None:
    """What is not on disk must be the running Slurm, or a list of hosts."""
    if str(source).startswith(_SLURM) or ("," in str(source) and "/" not in str(source)):
        return
    source.exists()  # raises if the cause is a closed directory
    hint = did_you_mean(source.name, (path.name for path in source.parent.glob("[!.]*")))
    if str(source) == "slurm" or "[" in source.name:
        hint = f"; did you mean '{source}{':' if str(source) == 'slurm' else ','}'?"
    raise InputError(f"no inventory at {display(source)}{hint}")


def _endpoint(inventory: Inventory, destination: str, login: Login, where: Where) -> Endpoint:
    """A host that an earlier source has defined is reached by its variables."""
    user, _, host = destination.rpartition("@")
    # A copy, because an inventory keeps what it has worked out, and this one is still growing.
    trees = copy.copy(inventory).variables_of(host) if host in inventory.hosts else {}
    trees.setdefault(Text("ansible_host", where), Text(host, where))
    trees |= {Text("ansible_user", where): Text(user, where)} if user else {}
    trees[Text("ansible_become", where)] = Text("false", where)  # anyone may ask Slurm
    names = {"inventory_hostname": host, "inventory_hostname_short": host.partition(".")[0]}
    return replace(endpoint_of(host, Variables(host, trees, names, ()), login, None), name=destination)


def _files(source: Path) -> list[Path]:
    def is_wanted(path: Path) -> bool:
        return path.name not in _NOT_INVENTORIES and not path.name.endswith(_IGNORED_ENDINGS)

    files = files_below(source, is_wanted)
    for conf in files:
        if conf.name != "slurm.conf" or conf == source:
            continue
        beside = [path for path in files if path != conf and conf.parent in path.parents]
        if program := next(filter(_is_program, beside), None):
            # A prolog or an epilog, run as an inventory script, could end every job on this machine.
            cause = f"is a program beside slurm.conf, and is not run; give each by name, as in -i {display(conf)}"
            raise InputError(cause, Where(display(program)))
        # Slurm's other files are read if slurm.conf includes them.
        files = [path for path in files if path not in beside or not _belongs_to_slurm(path)]
    return files


def _is_program(path: Path) -> bool:
    """The x bit alone says nothing: every file on a Windows share has it."""
    if not path.is_file() or not os.access(path, os.X_OK):
        return False
    with path.open("rb") as file:
        start = file.readline(256)
    if _PROGRAM.match(start) and start.startswith(b"#!") and start.endswith(b"\r\n"):
        raise InputError("cannot be run: it has Windows line ends; save it with LF", Where(display(path), 1))
    return bool(_PROGRAM.match(start))


def _first_statement(text: str) -> str:
    return first[1].strip() if (first := _FIRST_STATEMENT.search(text)) else ""


def _is_slurm_syntax(first: str) -> bool:
    return bool(re.match(r"\w+\s*=|include\s+[^\s=]+$", first, re.IGNORECASE))


def _belongs_to_slurm(path: Path) -> bool:
    return path.suffix == ".conf" or _is_slurm_syntax(_first_statement(read_text(path)))


def _read_file(inventory: Inventory, ini: IniReader, path: Path, sources: Sequence[Path], problems: Problems) -> None:
    if _is_program(path):
        return read_script(inventory, path)
    # Read once, since it may be a pipe.
    text, where, suffix = read_text(path), Where(display(path)), path.suffix.lower()
    first = _first_statement(text)
    if re.match(r"#![ \t]*/", text):
        advice = "save it as UTF-8 with no byte order mark" if os.access(path, os.X_OK) else "run chmod +x on it"
        raise InputError(f"is a dynamic inventory that cannot be run; {advice}", where)
    if text.startswith("$ANSIBLE_VAULT"):
        raise InputError("is encrypted with ansible-vault, which nodeproof cannot read", where)
    if suffix == ".toml":
        raise InputError(f"is TOML, which nodeproof does not read; {_through_ansible(sources)}", where)
    if "genders" in path.name.lower().split(".") and suffix not in (*_YAML_SUFFIXES, ".ini"):
        return read_genders(inventory, text, where.file)
    if path.name == "slurm.conf" or (_is_slurm_syntax(first) and _SLURM_LINE.search(text)):
        return read_slurm_conf(inventory, text, where.file)
    is_yaml = re.fullmatch(r"---.*|%YAML.*|\{.*|- .*|[\"']?[\w.-]+[\"']?\s*:(\s.*)?", first)
    # In YAML, a list like [gpu] can stand on a line of its own only if it is indented.
    headers = (HEADER.fullmatch(line if is_yaml else line.strip()) for line in text.split("\n"))
    if (not is_yaml and suffix not in _YAML_SUFFIXES) or any(headers):
        return ini.read(text, where.file, problems)
    return _read_document(inventory, text, path, sources)


def _through_ansible(sources: Sequence[Path]) -> str:
    """Advice that has Ansible read all the sources together, since one may build on the hosts of another."""
    names = [display(source) if source.exists() else str(source) for source in sources]
    names = [name for name in names if not name.startswith(_SLURM)]
    command = "ansible-inventory " + " ".join(f"-i {shlex.quote(name)}" for name in names)
    advice = f'use what `{command} --list > hosts.json` saves, or a script that runs `{command} "$@"`'
    if any(source.is_dir() for source in sources):
        advice += "; keep either outside the folder, and give it to -i in the folder's place"
    return advice


def _read_document(inventory: Inventory, text: str, path: Path, sources: Sequence[Path]) -> None:
    where = Where(display(path))
    if text.lstrip().startswith("{") and re.search(r'"_meta"\s*:|"(hosts|children)"\s*:\s*\[', text):
        read_listing(inventory, parse_json(text, "the file", where), where)
        return
    document = as_map(parse_yaml(text, where.file), "a YAML inventory", where)
    if isinstance(plugin := document.find("plugin"), Text) and plugin:
        cause = f"configures Ansible's dynamic inventory plugin {plugin}, which only Ansible can run"
        if plugin.rpartition(".")[2] == "constructed" and list(sources) == [path]:
            cause += ", and which only groups the hosts of other files"
            sources = [path.parent]
        raise InputError(f"{cause}; {_through_ansible(sources)}", where)
    refuse_typographic_quotes(document)
    map_all(lambda name: _read_yaml_group(inventory, name, document[name]), document)


def _as_map(tree: Tree, what: str, where: Where) -> Map:
    if isinstance(tree, Text) and ":\xa0" in tree:
        raise InputError("there is a no-break space after a colon, where YAML needs a plain one", tree.where)
    return as_map(tree, what, where)


def _read_yaml_group(inventory: Inventory, name: Text, body: Tree) -> None:
    group = inventory.group(name, name.where)
    sections = _as_map(body, f"the group '{name}'", name.where)
    map_all(lambda key: _read_yaml_section(inventory, group, name, key, sections[key]), sections)


def _read_yaml_section(inventory: Inventory, group: Group, name: Text, key: Text, value: Tree) -> None:
    if key not in ("hosts", "vars", "children"):
        hint = did_you_mean(key, ("hosts", "vars", "children"))
        raise InputError(f"unknown key '{key}' in the group '{name}'{hint}", key.where)
    if isinstance(value, Seq) and key != "vars":
        raise InputError(f"'{key}' of the group '{name}' must be a map: write `NAME:`, not `- NAME`", value.where)
    if isinstance(value, Text) and value and key != "vars":
        if len(value.split()) > 1:
            raise InputError(f"each of the {key} of the group '{name}' needs a colon after it", value.where)
        value = map_at(value.where, {value: None})
    section = value if isinstance(value, Map) else _as_map(value, f"'{key}' of the group '{name}'", key.where)

    def add_host(host: Text) -> None:
        inventory.add_hosts(group, host, _as_map(section[host], f"the host '{host}'", host.where), host.where)

    def add_child(child: Text) -> None:
        _read_yaml_group(inventory, child, section[child])
        group.children[str(child)] = None

    if key == "vars":
        group.variables |= section
    else:
        map_all(add_host if key == "hosts" else add_child, section)
