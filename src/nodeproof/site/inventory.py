"""Hosts, groups and their variables, with Ansible's order of precedence."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from nodeproof.errors import InputError, Where
from nodeproof.formats import FormatError, hostlist
from nodeproof.site import scalars
from nodeproof.site.source import Text, Tree, as_input_errors, as_map, display, load_yaml

VariableTrees = dict[Text, Tree]
_VARIABLE_SUFFIXES = ("", ".yml", ".yaml", ".json")


def _variable_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    entries = (entry for entry in sorted(path.iterdir()) if entry.name[0] != "." and entry.name[-1] != "~")
    return [file for entry in entries if entry.suffix in _VARIABLE_SUFFIXES for file in _variable_files(entry)]


@dataclass
class Group:
    where: Where
    hosts: dict[str, None] = field(default_factory=dict)
    children: dict[str, None] = field(default_factory=dict)
    variables: VariableTrees = field(default_factory=dict)


class Inventory:
    """Filled by the readers in inventory_files, then only read."""

    def __init__(self) -> None:
        self.hosts: dict[str, VariableTrees] = {}
        self.groups = {"all": Group(Where("")), "ungrouped": Group(Where(""))}
        self._variable_parents: list[Path] = []
        self._loaded: dict[tuple[Path, str, str], VariableTrees] = {}
        self._entries: dict[Path, set[str]] = {}

    def group(self, name: str, where: Where) -> Group:
        if not re.fullmatch(r"[^\s:,\[\]!&*]+", name):
            raise InputError(f"'{name}' cannot be a group's name", where)
        return self.groups.setdefault(str(name), Group(where))

    def add_hosts(self, group: Group, pattern: str, variables: VariableTrees, where: Where) -> None:
        """`pattern` may hold ranges and end in `:port`."""
        if with_port := re.fullmatch(r"((?:\[[^\]]*\]|[^:])+):([0-9]+)", pattern):
            pattern = with_port[1]
            variables = {Text("ansible_port", where): Text(with_port[2], where, plain=True), **variables}
        address = re.fullmatch(r"\[?((?:[0-9a-fA-F]*:){2,}[0-9a-fA-F.]*)\]?", pattern)
        try:
            names = [address[1]] if address else hostlist.expand(pattern)
        except FormatError as error:
            raise InputError(str(error), where) from None
        for name in names or [pattern]:
            if not address and not re.fullmatch(r"\w[\w.-]*", name):
                raise InputError(f"'{name}' is not a host name", where)
            self.hosts.setdefault(name, {}).update(variables)
            group.hosts[name] = None

    def add_variable_directories(self, parent: Path) -> None:
        """Take in `group_vars/` and `host_vars/` under `parent`. A file is read only if a host needs it."""
        self._variable_parents.append(parent)
        for directory in (parent / "group_vars", parent / "host_vars"):
            self._entries[directory] = {path.name for path in directory.iterdir()} if directory.is_dir() else set()

    def _from_files(self, parent: Path, kind: str, name: str) -> VariableTrees:
        if (parent, kind, name) not in self._loaded:
            spellings = [
                name + suffix for suffix in _VARIABLE_SUFFIXES if name + suffix in self._entries[parent / kind]
            ]
            variables: VariableTrees = {}
            for path in _variable_files(parent / kind / spellings[0]) if spellings else ():  # Ansible reads one only
                variables |= as_map(load_yaml(path), "a file of variables", Where(display(path)))
            self._loaded[parent, kind, name] = variables
        return self._loaded[parent, kind, name]

    @cached_property
    def _depths(self) -> dict[str, int]:
        parents: dict[str, list[str]] = {name: [] for name in self.groups}
        for name, group in self.groups.items():
            for child in group.children:
                parents[child].append(name)
        depths: dict[str, int] = {}

        def depth(name: str, path: tuple[str, ...]) -> int:
            if name in path or len(path) > 100:
                loop = " -> ".join(reversed([*path, name]))
                raise InputError(f"groups contain each other: {loop}", self.groups[name].where)
            if name not in depths:
                above = parents[name] or ([] if name == "all" else ["all"])
                depths[name] = max((depth(parent, (*path, name)) + 1 for parent in above), default=0)
            return depths[name]

        return {name: depth(name, ()) for name in self.groups}

    @cached_property
    def members(self) -> dict[str, list[str]]:
        """Each group's hosts, its children's included."""
        members: dict[str, list[str]] = {}
        for name in sorted(self.groups, key=lambda name: -self._depths[name]):
            group = self.groups[name]
            inherited = (host for child in group.children for host in members[child])
            members[name] = list(dict.fromkeys([*group.hosts, *inherited]))
        grouped = {host for name, hosts in members.items() if name not in ("all", "ungrouped") for host in hosts}
        return members | {"all": list(self.hosts), "ungrouped": [host for host in self.hosts if host not in grouped]}

    @cached_property
    def _groups_by_host(self) -> dict[str, list[str]]:
        def weight(name: str) -> tuple[int, int, str]:
            priority = scalars.to_json(self.groups[name].variables.get(Text("ansible_group_priority", Where(""))))
            return self._depths[name], priority if isinstance(priority, int) else 1, name

        groups: dict[str, list[str]] = {host: [] for host in self.hosts}
        for name in sorted(self.groups, key=weight):
            for host in self.members[name]:
                groups[host].append(name)
        return groups

    def groups_of(self, host: str) -> list[str]:
        """Weakest first."""
        return self._groups_by_host[host]

    def variables_of(self, host: str) -> VariableTrees:
        variables: VariableTrees = {}
        for name in self.groups_of(host):
            variables |= self.groups[name].variables
        variables.pop(Text("ansible_group_priority", Where("")), None)
        # Beside the playbook beats beside the inventory, whatever the groups' depths; only `all` is weaker than both.
        for names in (["all"], [name for name in self.groups_of(host) if name != "all"]):
            for parent, name in product(self._variable_parents, names):
                variables |= self._from_files(parent, "group_vars", name)
        variables |= self.hosts[host]
        for parent in self._variable_parents:
            variables |= self._from_files(parent, "host_vars", host)
        return variables

    @as_input_errors()
    def listing(self) -> dict[str, Any]:
        """The shape that `ansible-inventory --list` prints, with passwords hidden."""
        host_variables = {}
        for host in self.hosts:
            variables = scalars.to_json(self.variables_of(host))
            hidden = {name: "********" for name in variables if re.fullmatch(r"ansible_\w*pass(word)?", name)}
            if variables:
                host_variables[host] = variables | hidden
        listing: dict[str, Any] = {"_meta": {"hostvars": host_variables}}
        top = [name for name in self.groups if self._depths[name] == 1 or name in self.groups["all"].children]
        for name, group in self.groups.items():
            hosts = [] if name == "all" else self.members[name] if name == "ungrouped" else list(group.hosts)
            entry = {"hosts": hosts, "children": top if name == "all" else list(group.children)}
            if entry := {key: names for key, names in entry.items() if names}:
                listing[name] = entry
        return listing
