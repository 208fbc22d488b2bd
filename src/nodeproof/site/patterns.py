"""Host patterns, as in Ansible's `-l` and `hosts:`, with Slurm's ranges as well."""

import fnmatch
import re
from pathlib import Path

from nodeproof.errors import InputError, Where, did_you_mean
from nodeproof.formats import FormatError, hostlist
from nodeproof.site.inventory import Inventory
from nodeproof.site.source import read_text


def select(inventory: Inventory, pattern: str, where: Where | None = None) -> list[str]:
    """The matching hosts, in inventory order.

    Unlike Ansible, a name that is neither host nor group is an error: a mistyped `!cn07` must not include cn07.
    """
    terms = _terms(inventory, pattern)
    if not terms:
        raise InputError("the host pattern is empty", where)
    try:
        plain = [term for term in terms if term[0] not in "!&"] or ["all"]
        chosen = {host for term in plain for host in _matches(inventory, term)}
        for term in terms:
            if term[0] == "&":
                chosen &= set(_matches(inventory, term[1:]))
            elif term[0] == "!":
                chosen -= set(_matches(inventory, term[1:]))
    except (FormatError, re.error, OverflowError) as error:
        raise InputError(f"in the host pattern '{pattern}': {error}", where) from None
    return [host for host in inventory.hosts if host in chosen]


def _terms(inventory: Inventory, pattern: str) -> list[str]:
    terms: list[str] = []
    for item in (item.strip() for item in hostlist.split(pattern)):
        if item.startswith("@"):
            lines = read_text(Path(item[1:])).splitlines()
            terms += [line.strip() for line in lines if line.strip() and not line.startswith("#")]
        elif item.lstrip("!&") in inventory.hosts or re.match(r"[!&]?~.*\(\?:", item):  # colons of its own
            terms.append(item)
        else:
            terms += hostlist.split(item, r":\s")
    return terms


def _matches(inventory: Inventory, term: str) -> list[str]:
    if term in inventory.groups or term in inventory.hosts:
        return [*inventory.members.get(term, []), *([term] if term in inventory.hosts else [])]
    subscript = re.fullmatch(r"(.+)\[(0|-?[1-9][0-9]{,8})(:([0-9]{,9}))?\]", term)
    if subscript and subscript[1] in inventory.groups:
        return _by_position(inventory, subscript)
    if term.startswith("~") or "*" in term or "?" in term:
        regex = re.compile(term[1:] if term.startswith("~") else "|".join(map(fnmatch.translate, _globs(term))))
        # Unlike in Ansible, `a*` does not reach every host by way of the group `all`.
        groups = (name for name in inventory.groups if name not in ("all", "ungrouped") and regex.match(name))
        return [*(host for name in groups for host in inventory.members[name]), *filter(regex.match, inventory.hosts)]
    if "[" in term:
        names = hostlist.expand(term)
        if known := [name for name in names if name in inventory.hosts]:
            return known
    raise FormatError(f"no host or group is called '{term}'{did_you_mean(term, [*inventory.groups, *inventory.hosts])}")


def _globs(term: str) -> list[str]:
    """In `cn[01-04]*` the brackets are a range, not a set of characters."""
    return hostlist.expand(term) if re.search(r"\[[^\]]*([0-9]{2}-|-[0-9]{2}|[:,])", term) else [term]


def _by_position(inventory: Inventory, subscript: re.Match[str]) -> list[str]:
    term, group, first = subscript[0], subscript[1], int(subscript[2])
    last = int(subscript[4] or -1) if subscript[3] else first
    members = inventory.members[group]
    hosts = members[first : last + 1 or None]
    numbers = ((host, host.removeprefix(group)) for host in inventory.hosts if host.startswith(group))
    named = [
        host for host, number in numbers if re.fullmatch(r"0|[1-9][0-9]*", number) and first <= int(number) <= last
    ]
    if named and set(named) != set(hosts):
        raise FormatError(
            f"'{term}' could be positions in the group {group} or the hosts {hostlist.fold(named)}; "
            f"name the hosts, or write {group}[{first}-{last}]"
        )
    if members and not hosts:
        raise FormatError(f"'{term}' is outside the group, whose positions are 0 to {len(members) - 1}")
    return hosts
