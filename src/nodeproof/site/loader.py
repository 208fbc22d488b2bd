"""A whole site, loaded and validated before any node is touched."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nodeproof.errors import InputError, Where, did_you_mean
from nodeproof.formats.hostlist import fold
from nodeproof.formats.secrecy import Secrets
from nodeproof.resources.kind import Kinds, Role
from nodeproof.resources.ticket import with_inquiries
from nodeproof.results import Owner
from nodeproof.site import salvage
from nodeproof.site.endpoints import Login, endpoint_of
from nodeproof.site.inventory import patterns
from nodeproof.site.inventory.files import load_inventory
from nodeproof.site.inventory.hosts import Inventory, VariableTrees
from nodeproof.site.own_kinds import load_kinds
from nodeproof.site.playbook import Play, RolloutPolicy, load_playbook, policy_of
from nodeproof.site.problems import Problems, map_all, reworded
from nodeproof.site.roles import RoleFile, RoleLibrary, merge
from nodeproof.site.saved_tickets import load_saved_tickets
from nodeproof.site.secret_sources import DECOY, SecretSources
from nodeproof.site.settings import Settings, load_settings
from nodeproof.site.templates.jinja import forget_files
from nodeproof.site.templates.masking import PasswordFinder
from nodeproof.site.templates.variables import Variables
from nodeproof.site.waivers import Waiver, load_waivers
from nodeproof.site.yaml.source import Map, Text, Tree, as_input_errors, as_map, display, load_yaml, map_at, parse_yaml
from nodeproof.transport.endpoint import Endpoint


@dataclass(frozen=True)
class Target:
    """One host and what it should be."""

    name: str
    endpoint: Endpoint
    role: Role
    policy: RolloutPolicy
    variables: Variables


@dataclass(frozen=True)
class Site:
    directory: Path
    inventory: Inventory
    everyone: dict[str, Target]
    """Every host that a play matches."""
    targets: dict[str, Target]
    """Those of them that `-l` leaves."""
    playbook: str
    """Its name."""
    secrets: Secrets
    waivers: tuple[Waiver, ...]
    settings: Settings
    kinds: Kinds

    @property
    def owner(self) -> Owner:
        return Owner(self.settings.name or "", self.playbook)


def _assignments(argument: str) -> list[str]:
    """`range=2048 65000` is one value; `a=1 b=2` is two."""
    words = re.findall(r"""(?:\{\{.*?\}\}|\[.*?\]|"[^"]*"|'[^']*'|\S)+""", argument)
    named = [bool(re.match(r"[^\W\d]\w*=", word)) for word in words]
    if any(named[1:]) and not all(named):
        raise InputError("-e has several KEY=VALUE and a value with spaces; quote it, or give each its own -e")
    unquoted = (re.sub(r"""(?s)\A(\w+=)(["'])(.*)\2\Z""", r"\1\3", word) for word in words)
    return list(unquoted) if words and all(named) else [argument]


@as_input_errors()
def parse_extra_variables(arguments: Sequence[str]) -> VariableTrees:
    """`-e` as Ansible takes it: KEY=VALUE, @FILE, or a map in JSON or YAML."""
    variables: VariableTrees = {}
    where = Where("-e")
    for argument in arguments:
        if re.search(r"[\0\ud800-\udfff]", argument):
            raise InputError("-e takes UTF-8 text")
        if argument.startswith(("@", "{")):
            tree = load_yaml(Path(argument[1:])) if argument.startswith("@") else parse_yaml(argument, "-e")
            variables |= as_map(tree, "what -e gives", where)
            continue
        for word in _assignments(argument):
            name, equals, value = word.partition("=")
            if not equals or not name.isidentifier():
                raise InputError(f"-e takes KEY=VALUE or @FILE, not '{name}'")
            is_list = value.startswith("[") and value.endswith("]")
            variables[Text(name, where)] = parse_yaml(value, "-e") if is_list else Text(value, where, bool(value))
    return variables


class _HostVariables(Mapping[str, Variables]):
    """Ansible's `hostvars`, and the maker of every host's variables."""

    def __init__(self, directory: Path, inventory: Inventory, extra: VariableTrees) -> None:
        self._inventory = inventory
        self._extra = extra
        self._templates = (directory / "templates", directory / "roles", directory)
        forget_files(self._templates)
        self._made: dict[str, Variables] = {}

    def make(self, host: str, defaults: VariableTrees, of_plays: VariableTrees) -> Variables:
        built_in: dict[str, Any] = {
            "inventory_hostname": host,
            "inventory_hostname_short": host.partition(".")[0],
            "group_names": sorted(set(self._inventory.groups_of(host)) - {"all"}),
            "groups": self._inventory.members,
            "hostvars": self,
            "ansible_playbook_python": sys.executable,
        }
        trees = defaults | self._inventory.variables_of(host) | of_plays | self._extra
        return Variables(host, trees, built_in, self._templates)

    def __getitem__(self, host: str) -> Variables:
        if host not in self._made:
            self._made[host] = self.make(host, {}, {})
        return self._made[host]

    def __contains__(self, host: object) -> bool:
        return host in self._inventory.hosts

    def __iter__(self) -> Iterator[str]:
        return iter(self._inventory.hosts)

    def __len__(self) -> int:
        return len(self._inventory.hosts)


def existing_playbook(directory: Path, given: Path | None) -> Path | None:
    stems = [given, directory / given, directory / "playbooks" / given] if given else [directory / "playbooks/site"]
    paths = (Path(f"{stem}{suffix}") for stem in stems for suffix in ("", ".yml", ".yaml"))
    return next((path for path in paths if path.is_file()), None)


def find_playbook(directory: Path, given: Path | None) -> Path:
    if found := existing_playbook(directory, given):
        return found
    if given is None:
        hint = "name the site with --site, or make one with `nodeproof init`"
        raise InputError(f"there is no {display(directory / 'playbooks/site.yml')}; {hint}")
    known = (path.name for path in (directory / "playbooks").glob("*.y*ml"))
    raise InputError(f"there is no playbook {given}{did_you_mean(given.name, known)}")


def inventory_sources(directory: Path, given: Sequence[Path]) -> list[Path]:
    within_site = (path if path.exists() or not (directory / path).exists() else directory / path for path in given)
    return list(within_site) or [directory / "inventory"]


def _share_cluster_specs(targets: dict[str, Target], kinds: Kinds) -> dict[str, Target]:
    """Give every host the spec of each kind that describes the whole cluster."""
    for key in (key for key, kind in kinds.items() if kind.cluster_wide):
        holders = [target for target in targets.values() if key in target.role.specs]
        if not holders:
            continue
        spec = holders[0].role.specs[key]
        if others := {target.name for target in holders if target.role.specs[key] != spec}:
            agreeing = fold(target.name for target in holders if target.name not in others)
            raise InputError(
                f"`{key}` describes the whole cluster, but the roles of {agreeing} and {fold(others)} differ on it; "
                "declare it in one role, and give each cluster a playbook of its own"
            )
        distinct = {id(target.role): target.role for target in targets.values()}
        secret = {key} if any(key in target.role.secret_kinds for target in holders) else set()
        with_spec = {
            number: replace(role, specs={**role.specs, key: spec}, secret_kinds=role.secret_kinds | secret)
            for number, role in distinct.items()
        }
        targets = {name: replace(target, role=with_spec[id(target.role)]) for name, target in targets.items()}
    return targets


def load_site(
    directory: Path,
    playbook: Path | None = None,
    inventories: Sequence[Path] = (),
    limit: str | None = None,
    extra_variables: Sequence[str] = (),
    login: Login = Login(),  # noqa: B008 - it is frozen
    fetch_secrets: bool = True,
) -> Site:
    secrets = Secrets()
    try:
        return _load(
            directory,
            playbook,
            inventories,
            limit,
            extra_variables,
            login,
            SecretSources(directory, secrets, fetch_secrets),
        )
    except InputError as error:
        raise reworded(error, lambda part: secrets.hide_passwords(secrets.hide(part.cause))) from None


@as_input_errors()
def _load(
    directory: Path,
    playbook: Path | None,
    inventories: Sequence[Path],
    limit: str | None,
    extra_variables: Sequence[str],
    login: Login,
    sources: SecretSources,
) -> Site:
    if not directory.is_dir():
        raise InputError(f"the site {directory} is not a directory")
    if login.ssh_config not in (None, "none") and not Path(str(login.ssh_config)).exists():
        raise InputError(f"there is no ssh configuration at {login.ssh_config}")
    playbook = find_playbook(directory, playbook)
    with Problems() as problems:
        plays = problems.attempt(load_playbook, playbook)
        if plays is None:
            salvage.judge_plays(playbook, problems)
        inventory_paths = inventory_sources(directory, inventories)
        inventory = problems.attempt(load_inventory, inventory_paths, [directory, playbook.parent], login)
        kinds = problems.attempt(load_kinds, directory)
        extra = problems.attempt(parse_extra_variables, extra_variables)
        plays_by_host = problems.attempt(_plays_by_host, plays, inventory) if plays and inventory else None
        everyone, saved = None, None
        if kinds is not None:
            library = RoleLibrary(directory / "roles", sources.secrets, kinds)
            for play in plays or ():  # one that matches no host too
                library.readable_lineage(play.roles, problems)
            if inventory and plays_by_host is not None and extra is not None:
                host_variables = _HostVariables(directory, inventory, extra)
                everyone = problems.attempt(_targets, plays_by_host, library, host_variables, sources, login)
            if problems.errors:
                salvage.judge_roles(playbook, library, kinds, problems)
            elif everyone:
                everyone = problems.attempt(_share_cluster_specs, everyone, kinds)
            else:
                problems.add(InputError("no play matches a host of the inventory", Where(display(playbook))))
            hosts = inventory.hosts if inventory else {}
            saved = problems.attempt(load_saved_tickets, directory, hosts, next(iter(everyone or ()), ""), kinds)
        waivers = problems.attempt(load_waivers, directory, inventory or Inventory())
        settings = problems.attempt(load_settings, directory)
    assert inventory and kinds and everyone and settings and waivers is not None
    if saved:
        everyone = {
            host: replace(target, role=with_inquiries(host, target.role, saved)) for host, target in everyone.items()
        }
    chosen = everyone if limit is None else patterns.select(inventory, limit)
    targets = {host: everyone[host] for host in chosen if host in everyone}
    if not targets:
        raise InputError(f"-l '{limit}' leaves no host that {display(playbook)} gives a role")
    return Site(directory, inventory, everyone, targets, playbook.stem, sources.secrets, waivers, settings, kinds)


def _plays_by_host(plays: list[Play], inventory: Inventory) -> dict[str, list[Play]]:
    """In the inventory's order. Hosts that no play matches are left out."""
    matches = map_all(lambda play: patterns.select(inventory, play.hosts, play.where), plays)
    by_host: dict[str, list[Play]] = {}
    for play, hosts in zip(plays, matches, strict=True):
        for host in hosts:
            by_host.setdefault(host, []).append(play)
    inventory.read_variable_files(by_host)
    return {host: by_host[host] for host in inventory.hosts if host in by_host}


def _targets(
    plays_by_host: dict[str, list[Play]],
    library: RoleLibrary,
    host_variables: _HostVariables,
    sources: SecretSources,
    login: Login,
) -> dict[str, Target]:
    passwords = PasswordFinder(sources.secrets)
    sources.secrets.add_password(login.become_password or "")

    def target(host: str, host_plays: list[Play], lineage: list[RoleFile]) -> Target:
        defaults: Tree = map_at(Where(""))
        for role in lineage:
            defaults = merge(defaults, role.variables, lambda path: False)
        assert isinstance(defaults, Map)
        # A default of null stays defined, so that `"{{ name }}"` can switch a setting off.
        nulls: VariableTrees = {name: None for role in lineage for name in role.variables}
        of_plays = {name: value for play in host_plays for name, value in play.variables.items()}
        declared = {name: source for role in lineage for name, source in role.secrets.items()}
        names = [name for name, source in declared.items() if source is not None]
        values = map_all(lambda name: sources.value(name, declared[name]), names)
        real: VariableTrees = dict(zip(names, values, strict=True))
        decoys: VariableTrees = {name: Text(DECOY, name.where) for name in real}
        variables = host_variables.make(host, nulls | defaults, of_plays | real)
        passwords.search(variables)
        decoy = host_variables.make(host, nulls | defaults, of_plays | decoys) if real else None
        becomes = next((play.become for play in reversed(host_plays) if play.become is not None), None)
        with Problems() as problems:
            endpoint = problems.attempt(endpoint_of, host, variables, login, becomes)
            resolved = library.resolve(lineage, variables, decoy)
        assert endpoint
        return Target(host, endpoint, resolved, policy_of(host_plays), variables)

    targets: dict[str, Target] = {}
    lineages: dict[tuple[str, ...], tuple[list[RoleFile], bool]] = {}
    with Problems() as of_roles, Problems() as of_hosts:
        for host, plays in plays_by_host.items():
            names = tuple(name for play in plays for name in play.roles)
            if names not in lineages:
                lineages[names] = library.readable_lineage(names, of_roles)
            lineage, is_whole = lineages[names]
            try:
                if is_whole:
                    targets[host] = target(host, plays, lineage)
            except InputError as error:
                of_hosts.add_at_new_places(error)
    return targets
