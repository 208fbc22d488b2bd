"""Host patterns, as in Ansible's `-l` and `hosts:`, with Slurm's ranges as well."""

import fnmatch
import re
from itertools import islice
from pathlib import Path

from nodeproof.errors import InputError, Where, did_you_mean
from nodeproof.formats import FormatError, hostlist
from nodeproof.site.inventory.hosts import BUILT_IN_GROUPS, MAX_FROM_RANGES, Inventory, odd_character
from nodeproof.site.yaml.source import read_text

MAX_GLOBS = 10_000
"""How many globs the ranges in a pattern's globs may give. Each is checked against every name."""
_MAX_SUGGESTIONS = 20_000
_SUBSCRIPT = re.compile(r"(.+)\[(0|-?[1-9][0-9]{,8})(:(0|[1-9][0-9]{,8})?)?\]")


def select(inventory: Inventory, pattern: str, where: Where | None = None) -> list[str]:
    """The matching hosts, in inventory order.

    Unlike Ansible, a name that is neither host nor group is an error: a mistyped `!cn07` must not include cn07.
    """
    terms = dict.fromkeys(_terms(inventory, pattern))
    if not terms:
        raise InputError("the host pattern is empty", where)
    matcher = _Matcher(inventory)
    try:
        plain = [term for term in terms if term[0] not in "!&"]
        chosen = {host for term in plain for host in matcher.hosts(term)} if plain else set(inventory.hosts)
        for term in terms:
            if term[0] == "&":
                chosen.intersection_update(matcher.hosts(term[1:]))
            elif term[0] == "!":
                chosen.difference_update(matcher.hosts(term[1:]))
    except (FormatError, re.error, OverflowError, RecursionError) as error:
        shown = pattern if len(pattern) <= 200 else f"{pattern[:197]}..."
        raise InputError(f"in the host pattern '{shown}': {error}{odd_character(pattern)}", where) from None
    return [host for host in inventory.hosts if host in chosen]


def _terms(inventory: Inventory, pattern: str) -> list[str]:
    terms: list[str] = []
    for item in (item.strip() for item in hostlist.split(pattern)):
        if item.startswith("@"):
            lines = (line.strip() for line in read_text(Path(item[1:])).splitlines())
            terms += [line for line in lines if line and not line.startswith("#")]
        elif item.lstrip("!&") in inventory.hosts or re.match(r"[!&]?~.*\(\?:", item):  # colons of its own
            terms.append(item)
        else:
            terms += hostlist.split(item, r":\s")
    return terms


def _is_glob(term: str) -> bool:
    return "*" in term or "?" in term


def _has_wide_range(term: str) -> bool:
    """In `cn[01-04]*` the brackets are a range, not a set of characters."""
    return any(re.search(r"[0-9]{2}-|-[0-9]{2}|[:,]", inside) for inside in re.findall(r"\[([^\[\]]*)\]", term))


class _Matcher:
    """For the terms of one pattern, whose ranges share its limits."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._names = self._globs = 0

    def hosts(self, term: str) -> list[str]:
        inventory = self._inventory
        if term in inventory.hosts:
            if inventory.members.get(term, [term]) not in ([], [term]):
                raise FormatError(f"'{term}' is both a host and a group; rename the group, or write {term}[0:] for it")
            return [term]
        if term in inventory.groups:
            return inventory.members[term]
        if term.startswith("~"):
            return self._matching(re.compile(term[1:]))
        subscript = _SUBSCRIPT.fullmatch(term)
        if subscript and (subscript[1] in inventory.groups or _is_glob(subscript[1])):
            return self._by_position(subscript)
        if _is_glob(term):
            return self._by_glob(term)
        if "[" in term and (hosts := self._by_brackets(term)):
            return hosts
        raise FormatError(f"no host or group is called '{term}'{self._hint(term)}")

    def _hint(self, term: str) -> str:
        inventory = self._inventory
        if not inventory.hosts:
            return "; the inventory has no hosts"
        if (span := re.fullmatch(r"(.+)\[([0-9]+)-([0-9]+)\]", term)) and span[1] in inventory.groups:
            return f"; for positions in the group, write {span[1]}[{int(span[2])}:{int(span[3])}]"
        return did_you_mean(term, islice([*inventory.groups, *inventory.hosts], _MAX_SUGGESTIONS))

    def _matching(self, regex: re.Pattern[str]) -> list[str]:
        # Unlike in Ansible, `a*` does not reach every host by way of the group `all`.
        members = self._inventory.members
        groups = (name for name in members if name not in BUILT_IN_GROUPS and regex.match(name))
        return [*(host for name in groups for host in members[name]), *filter(regex.match, self._inventory.hosts)]

    def _by_glob(self, term: str) -> list[str]:
        if term == "*":
            return self._inventory.members["all"]
        globs = hostlist.expand(term, MAX_GLOBS) if _has_wide_range(term) else [term]
        self._globs += len(globs)
        if self._globs > MAX_GLOBS:
            raise FormatError(f"it stands for more than {MAX_GLOBS:,} globs")
        return self._matching(re.compile("|".join(map(fnmatch.translate, globs))))

    def _by_brackets(self, term: str) -> list[str]:
        """As ranges of names; failing that, as the sets of characters that they are to Ansible."""
        if re.search(r"\[[^\[\]:]*[!a-zA-Z][^\[\]:]*\]", term):
            return self._by_glob(term)
        names = hostlist.expand(term)
        self._names += len(names)
        if self._names > MAX_FROM_RANGES:
            raise FormatError(f"its ranges give more than {MAX_FROM_RANGES:,} names")
        known = [name for name in names if name in self._inventory.hosts]
        # `cn[12]` is cn12 to anyone who knows Slurm, and never cn1 and cn2.
        return known if known or term.endswith("]") or _has_wide_range(term) else self._by_glob(term)

    def _by_position(self, subscript: re.Match[str]) -> list[str]:
        term, stem, first = subscript[0], subscript[1], int(subscript[2])
        last = int(subscript[4] or -1) if subscript[3] else first
        is_group = stem in self._inventory.groups
        members = self._inventory.members[stem] if is_group else list(dict.fromkeys(self._by_glob(stem)))
        hosts = members[first : last + 1 or None]
        if (named := self._numbered(stem, first, last)) and set(named) != set(hosts):
            raise FormatError(
                f"'{term}' could be positions in {'the group ' * is_group}{stem} or the hosts {hostlist.fold(named)}; "
                f"name the hosts, or write {stem}[{first}-{last}]"
            )
        if members and not hosts:
            raise FormatError(f"'{term}' is outside the group, whose positions are 0 to {len(members) - 1}")
        return hosts

    def _numbered(self, stem: str, first: int, last: int) -> list[str]:
        """The hosts whose names are the stem and a number from first to last."""
        if _is_glob(stem) and 0 <= first <= last:
            return self._by_glob(f"{stem}[{first}:{last}]")
        numbers = ((host, host.removeprefix(stem)) for host in self._inventory.hosts if host.startswith(stem))
        return [host for host, end in numbers if re.fullmatch(r"0|[1-9][0-9]*", end) and first <= int(end) <= last]
