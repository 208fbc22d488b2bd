"""Hosts, groups and their variables, with Ansible's order of precedence."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from nodeproof.errors import InputError, Where
from nodeproof.formats import FormatError, hostlist
from nodeproof.formats.passwords import SWITCHES, is_secret_name
from nodeproof.site.inventory.variable_files import VariableFiles
from nodeproof.site.problems import TooMuch, map_all
from nodeproof.site.templates import scalars
from nodeproof.site.templates.masking import Mask, holds_password
from nodeproof.site.yaml.source import ENCRYPTED_FILE, Map, Seq, Text, Tree, as_input_errors

VariableTrees = dict[Text, Tree]
MAX_FROM_RANGES = 2_000_000
MAX_MEMBERSHIPS = 5_000_000
MAX_GROUP_DEPTH = 100
BUILT_IN_GROUPS = ("all", "ungrouped")
GROUP_NAME = re.compile(r"[^\s:,\[\]!&*]+")
WRAPPERS = {"!vault": "__ansible_vault", "!unsafe": "__ansible_unsafe"}
"""How Ansible's JSON marks what YAML marks with a tag."""
_HOST_NAME = re.compile(r"\w[\w.-]*|(?:[0-9a-fA-F]*:){2,}[0-9a-fA-F.]*(?:%\w+)?")
_PASSWORD = re.compile(r"ansible_\w*(pass|password|passphrase|private_key)")
_STARS = "********"
_PRIORITY = Text("ansible_group_priority", Where(""))


@dataclass
class Group:
    where: Where
    is_defined: bool = True
    """False while only an INI file's `[name:vars]` has spoken of it."""
    hosts: dict[str, None] = field(default_factory=dict)
    children: dict[str, None] = field(default_factory=dict)
    variables: VariableTrees = field(default_factory=dict)


def odd_character(text: str) -> str:
    """The end of a message about text with a character that looks like another, or like nothing."""
    odd = next((character for character in text if not character.isascii() and not character.isalnum()), None)
    return f"; it holds U+{ord(odd):04X} {unicodedata.name(odd, '').lower()}".rstrip() if odd else ""


class Inventory:
    """Filled by the readers that inventory_files chooses, then only read."""

    def __init__(self) -> None:
        self.hosts: dict[str, VariableTrees] = {}
        self.groups = {name: Group(Where("")) for name in BUILT_IN_GROUPS}
        self._variable_files: list[tuple[VariableFiles, VariableFiles]] = []
        self._from_ranges = 0

    def group(self, name: str, where: Where, defining: bool = True) -> Group:
        if name not in self.groups:
            if not GROUP_NAME.fullmatch(name) or not name.isprintable() or re.search("[\u2010-\u201f]", name):
                raise InputError(f"'{name}' cannot be a group's name{odd_character(name)}", where)
            self.groups[str(name)] = Group(where, defining)
        self.groups[name].is_defined |= defining
        return self.groups[name]

    def derived_group(self, name: str, prefix: str, where: Where) -> Group:
        """The group for a partition or an attribute, whose name may be `all`, a host's, or no name for a group."""
        name = "_".join(GROUP_NAME.findall(name))
        return self.group(f"{prefix}_{name}" if name in BUILT_IN_GROUPS or name in self.hosts else name, where)

    def counted(self, names: list[str], where: Where, variables: int = 0) -> list[str]:
        """Names that one word stands for, and that get so many variables each. Modest ranges add up."""
        self._from_ranges += max(0, len(names) - 1) * (1 + variables)
        if self._from_ranges > MAX_FROM_RANGES:
            raise TooMuch(f"the inventory's ranges give more than {MAX_FROM_RANGES:,} names and variables", where)
        return names

    def expand(self, ranges: str, where: Where, variables: int = 0) -> list[str]:
        try:
            return self.counted(hostlist.expand(ranges), where, variables)
        except FormatError as error:
            raise InputError(f"{error}{odd_character(ranges)}", where) from None

    def add_host(self, group: Group, name: str, variables: VariableTrees, where: Where) -> None:
        if name not in self.hosts:
            if len(name) > hostlist.MAX_NAME_LENGTH or not _HOST_NAME.fullmatch(name):
                raise InputError(f"'{name[:80]}' is not a host name{odd_character(name)}", where)
            if len(self.hosts) >= hostlist.MAX_HOSTS:
                raise TooMuch(f"the inventory has more than {hostlist.MAX_HOSTS:,} hosts", where)
            self.hosts[str(name)] = {}
        self.hosts[name].update(variables)
        group.hosts[str(name)] = None

    def add_hosts(self, group: Group, pattern: str, variables: VariableTrees, where: Where) -> None:
        """`pattern` may hold ranges and end in `:port`, which as in Ansible counts where a host is first named."""
        when_new = variables
        if with_port := re.fullmatch(r"((?:\[[^\[\]]*\]|[^:\[])++):([0-9]+)", pattern):
            pattern = with_port[1]
            when_new = {Text("ansible_port", where): Text(with_port[2], where, plain=True), **variables}
        address = re.fullmatch(r"\[((?=.*::|(?:[^:]*:){7})[^\[\]]*)\]", pattern)
        for name in [address[1]] if address else self.expand(pattern, where, len(when_new)) or [pattern]:
            self.add_host(group, name, variables if name in self.hosts else when_new, where)

    def add_variable_directories(self, parent: Path) -> None:
        """Take in `group_vars/` and `host_vars/` under `parent`."""
        self._variable_files.append((VariableFiles(parent / "group_vars"), VariableFiles(parent / "host_vars")))

    @cached_property
    def _parents(self) -> dict[str, list[str]]:
        parents: dict[str, list[str]] = {name: [] for name in self.groups}
        for name, group in self.groups.items():
            for child in group.children:
                if child == "all":
                    raise InputError(f"'all' holds every group, and cannot be a child of '{name}'", group.where)
                parents[child].append(name)
        return parents

    @cached_property
    def _depths(self) -> dict[str, int]:
        depths = {"all": 0}

        def depth(name: str, path: tuple[str, ...]) -> int:
            if name in path:
                loop = " -> ".join(reversed([*path[path.index(name) :], name]))
                raise InputError(f"groups contain each other: {loop}", self.groups[name].where)
            if name not in depths and len(path) <= MAX_GROUP_DEPTH:
                depths[name] = 1 + max(depth(parent, (*path, name)) for parent in self._parents[name] or ["all"])
            if name not in depths or depths[name] > MAX_GROUP_DEPTH:
                raise InputError(f"groups are nested more than {MAX_GROUP_DEPTH} deep", self.groups[name].where)
            return depths[name]

        return {name: depth(name, ()) for name in self.groups}

    def _children(self, name: str) -> Iterable[str]:
        if name != "all":
            return self.groups[name].children
        orphans = (other for other, depth in self._depths.items() if depth == 1)
        return dict.fromkeys(["ungrouped", *self.groups["all"].children, *orphans])

    @cached_property
    def _ungrouped(self) -> dict[str, None]:
        groups = (group for name, group in self.groups.items() if name not in BUILT_IN_GROUPS)
        grouped = {host for group in groups for host in group.hosts}
        return dict.fromkeys(host for host in (*self.groups["ungrouped"].hosts, *self.hosts) if host not in grouped)

    def _own_hosts(self, name: str) -> dict[str, None]:
        return self._ungrouped if name == "ungrouped" else self.groups[name].hosts

    @cached_property
    def members(self) -> dict[str, list[str]]:
        """Each group's hosts in Ansible's order, on which `gpu[0]` rests: its own, then generation by generation."""
        members: dict[str, list[str]] = {}
        work = 0
        for name in self._depths:
            family, seen, hosts = [name], {name}, dict[str, None]()
            for relative in family:
                direct, children = self._own_hosts(relative), list(self._children(relative))
                if (work := work + len(direct) + len(children)) > MAX_MEMBERSHIPS:
                    cause = f"the inventory's groups have more than {MAX_MEMBERSHIPS:,} members in all"
                    raise InputError(cause, self.groups[name].where if name != "all" else None)
                hosts |= direct
                family += (child for child in children if child not in seen)
                seen.update(children)
            members[name] = list(hosts)
        return members

    def _priority(self, name: str) -> int:
        written = self.groups[name].variables.get(_PRIORITY)
        if written is None:
            return 1
        if not isinstance(written, Text) or not re.fullmatch(r"[-+]?[0-9]{1,18}", written):
            raise InputError(f"{_PRIORITY} must be a whole number", written.where)
        return int(written)

    @cached_property
    def _groups_by_host(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {host: [] for host in self.hosts}
        for name in sorted(self.groups, key=lambda name: (self._depths[name], self._priority(name), name)):
            for host in self.members[name]:
                groups[host].append(name)
        return groups

    def groups_of(self, host: str) -> list[str]:
        """Weakest first."""
        return self._groups_by_host[host]

    def read_variable_files(self, hosts: Collection[str]) -> None:
        """Reads now what these hosts will need, so that a bad file does not hide the next."""
        groups = dict.fromkeys(name for host in hosts for name in self.groups_of(host))
        needed = [(files, name) for files, _ in self._variable_files for name in groups]
        needed += [(files, name) for _, files in self._variable_files for name in hosts]
        map_all(lambda pair: pair[0].layers(pair[1]), needed)

    def layers_of(self, host: str) -> Iterator[VariableTrees]:
        """Each set of variables that the host gets, weakest first."""
        groups = self.groups_of(host)
        for name in groups:
            variables = self.groups[name].variables
            yield (
                {key: value for key, value in variables.items() if key != _PRIORITY}
                if _PRIORITY in variables
                else variables
            )
        # Beside the playbook beats beside the inventory, whatever the groups' depths; only `all` is weaker than both.
        for names in (groups[:1], groups[1:]):
            for (of_groups, _), name in product(self._variable_files, names):
                yield from of_groups.layers(name)
        yield self.hosts[host]
        for _, of_hosts in self._variable_files:
            yield from of_hosts.layers(host)

    def variables_of(self, host: str) -> VariableTrees:
        variables: VariableTrees = {}
        for layer in self.layers_of(host):
            variables |= layer
        return variables

    @as_input_errors()
    def listing(self, only: Iterable[str] | None = None) -> dict[str, Any]:
        """The shape that `ansible-inventory --list` prints, with passwords hidden."""
        chosen = self.hosts if only is None else dict.fromkeys(only)
        mask = Mask({id(layer): layer for host in self.hosts for layer in self.layers_of(host)}.values(), ())

        def shown(name: Text, tree: Tree) -> Any:
            return _STARS if _PASSWORD.fullmatch(name) else _listed(tree, mask.is_secret(name))

        host_variables = {
            host: {str(name): shown(name, tree) for name, tree in trees.items()}
            for host in chosen
            if (trees := {name: tree for name, tree in self.variables_of(host).items() if name.tag != ENCRYPTED_FILE})
        }
        listing: dict[str, Any] = {"_meta": {"hostvars": host_variables}}
        for name in self.groups:
            hosts = [] if name == "all" else [host for host in self._own_hosts(name) if host in chosen]
            entry = {"hosts": hosts, "children": list(self._children(name))}
            if entry := {key: names for key, names in entry.items() if names}:
                listing[name] = entry
        return listing


def _listed(tree: Tree, is_secret: bool) -> Any:
    if isinstance(tree, Map):
        return {str(key): _listed(value, is_secret or is_secret_name(key)) for key, value in tree.items()}
    if isinstance(tree, Seq):
        return [_listed(item, is_secret) for item in tree]
    if tree and tree.tag != "!vault" and tree.lower() not in SWITCHES and (is_secret or holds_password(tree)):
        return _STARS
    return {WRAPPERS[tree.tag]: str(tree)} if tree is not None and tree.tag in WRAPPERS else scalars.to_json(tree)
