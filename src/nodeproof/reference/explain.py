"""What a check, a role key or a ticket's cause means. Checks are read from the tables in docs/kinds."""

import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

from nodeproof.errors import InputError
from nodeproof.reference import manual, role_keys, site_files
from nodeproof.reference.shapes import Key
from nodeproof.resources import BUILT_IN
from nodeproof.resources.kind import Kinds, matches_any
from nodeproof.results import kind_of
from nodeproof.tickets.knowledge import UNRECOGNISED, KnownCause

_PLACEHOLDER = re.compile(r"\b[A-Z]{3,}\b")
_NO_CHANGE = "Changes nothing; the finding says what to do by hand."
_ROLE_KEYS, _WHY = "Keys", "Why it matters"


@dataclass
class Explanation:
    name: str
    what: str
    """check, checks, kind, role key or ticket cause."""
    parts: dict[str, list[str]] = field(default_factory=dict)
    """Paragraphs, by heading."""
    page: str = ""
    """Where the manual says more."""

    def __post_init__(self) -> None:
        self.parts = {heading: said for heading, every in self.parts.items() if (said := list(filter(None, every)))}


@dataclass(frozen=True)
class Check:
    pattern: str
    """Its id, with capitals for the parts that a role chooses."""
    page: str
    rows: list[manual.Row]

    def fits(self, name: str) -> bool:
        kind, subject = kind_of(name), name.partition(".")[2].partition(".")[0]
        subjects = BUILT_IN[kind].subjects if kind in BUILT_IN else ()
        if subjects and subject not in subjects and name != self.pattern:
            return False
        return bool(re.fullmatch(".+".join(map(re.escape, _PLACEHOLDER.split(self.pattern))), name, re.DOTALL))

    @property
    def exactness(self) -> int:
        return len(_PLACEHOLDER.sub("", self.pattern))

    def said(self, heading: str) -> list[str]:
        cells = (manual.without_links(row.get(heading, "")) for row in self.rows)
        return [cell[0].upper() + cell[1:] for cell in dict.fromkeys(cells) if cell]

    @property
    def verdicts(self) -> list[str]:
        """The headings of the columns that say what it judges."""
        return [heading for heading in self.rows[0] if heading not in ("Id", "Apply", _ROLE_KEYS, _WHY)]


@cache
def checks() -> dict[str, Check]:
    found: dict[str, Check] = {}
    for page in (f"kinds/{path.name}" for path in sorted((manual.directory() / "kinds").glob("*.md"))):
        patterns: list[str] = []
        for row in manual.rows(page):
            if "Id" not in row:
                continue
            patterns = manual.names_in(row["Id"]) or patterns  # a row with no id goes on from the one above
            for pattern in patterns:
                found.setdefault(pattern, Check(pattern, page, [])).rows.append(row)
    return found


def keys_of(check: Check, keys: Mapping[str, Key]) -> list[str]:
    """A page names its own kind's keys without the kind. A check with none runs wherever its kind is declared."""
    kind = kind_of(check.pattern)
    named = [name for cell in (row.get(_ROLE_KEYS, "") for row in check.rows) for name in manual.names_in(cell)]
    own = (f"{kind}.{name}" if f"{kind}.{name}" in keys or name.isupper() else name for name in named)
    return list(dict.fromkeys(own)) or ([kind] if kind in keys else [])


def _key_line(path: str, keys: Mapping[str, Key]) -> str:
    return f"{path}: {keys[path].meaning}" if path in keys and keys[path].meaning else path


def _of_check(check: Check, name: str, keys: Mapping[str, Key], causes: Mapping[str, KnownCause]) -> Explanation:
    parts = {heading: check.said(heading) for heading in (*check.verdicts, _WHY)}
    set_by = [name if path == check.pattern and name in keys else path for path in keys_of(check, keys)]
    parts["Role keys"] = [_key_line(path, keys) for path in set_by] or ["None."]
    parts["Apply"] = [_NO_CHANGE if said == "Manual" else said for said in check.said("Apply")] or [_NO_CHANGE]
    parts["Ticket causes"] = [
        f"{each}: {cause.title}" for each, cause in causes.items() if matches_any(name, cause.checks)
    ]
    return Explanation(check.pattern, "check", parts, check.page)


def _summaries(below: str) -> list[str]:
    own = (check for pattern, check in checks().items() if pattern.startswith(f"{below}."))
    return [f"{check.pattern}: {' '.join(check.said(_WHY))}" for check in own]


def _of_kind(name: str, keys: Mapping[str, Key]) -> Explanation:
    parts = {
        "Judges": [keys[name].meaning or "It is the site's own, and its class has no docstring to say what."],
        "Checks, and why they matter": _summaries(name),
        "Role keys": [_key_line(path, keys) for path, _ in role_keys.keys_below(name, keys[name].shape)],
    }
    page = f"kinds/{name}.md"
    return Explanation(name, "kind", parts, page if (manual.directory() / page).exists() else "")


def _of_key(path: str, keys: Mapping[str, Key]) -> Explanation:
    key = keys[path]
    parts = {
        "Meaning": [key.meaning],
        "Takes": [role_keys.takes(key.shape)],
        "Default": [role_keys.default_of(key)],
        "Keys": [_key_line(each, keys) for each, _ in role_keys.keys_below(path, key.shape)],
        "Checks": [pattern for pattern, check in checks().items() if path in keys_of(check, keys)],
    }
    return Explanation(path, "role key", parts, "roles.md")


def _of_cause(name: str, cause: KnownCause) -> Explanation:
    parts = {
        "Meaning": [f"{cause.title}.", cause.explanation],
        "At fault": [f"The {cause.fault}."],
        "The admin": [cause.admin],
        "The user": [cause.workaround],
        "Confirmed by": [", ".join([*cause.checks, *(f"live.{test}" for test in cause.confirmed_by)])],
        "Cleared by": [", ".join(cause.cleared_by)],
    }
    return Explanation(name, "ticket cause", parts, "tickets.md")


def _best_check(name: str) -> Check | None:
    return max((each for each in checks().values() if each.fits(name)), key=lambda each: each.exactness, default=None)


def _of_role_or_run(
    name: str, kinds: Kinds, keys: Mapping[str, Key], causes: Mapping[str, KnownCause]
) -> Iterator[Explanation]:
    kind, check = kinds.get(kind_of(name)), _best_check(name)
    if kind and kind.key in keys and (name == kind.key or not site_files.is_built_in(kind)):
        yield _of_kind(kind.key, keys)
        return
    # `rdma.acs` is a key, although it could be a device's name; `limits.nofile` is a check as well as a key.
    if name in keys and not (check and (check.pattern == name or (kind and kind.subjects))):
        yield _of_key(name, keys)
    elif check:
        yield _of_check(check, name, keys, causes)
    if below := _summaries(name):
        yield Explanation(f"{name}.*", "checks", {"Checks, and why they matter": below})


def _explanations(
    name: str, kinds: Kinds, keys: Mapping[str, Key], causes: Mapping[str, KnownCause]
) -> Iterator[Explanation]:
    yield from _of_role_or_run(name, kinds, keys, causes)
    if name in causes:
        yield _of_cause(name, causes[name])
    if name == UNRECOGNISED:
        yield Explanation(name, "ticket cause", {"Meaning": [manual.meanings("tickets.md")[name]]}, "tickets.md")


def topics(causes: Mapping[str, KnownCause], kinds: Kinds = BUILT_IN) -> dict[str, list[str]]:
    names = [name for name in site_files.role(kinds).keys if name in kinds]
    limits = [f"limits.{item}" for item in kinds["limits"].subjects]
    return {"kinds": names, "checks": sorted([*checks(), *limits]), "ticket causes": [*sorted(causes), UNRECOGNISED]}


def _near(name: str, known: list[str]) -> list[str]:
    """By spelling, and then those that hold it: `memlock` is in limits.memlock."""
    close = difflib.get_close_matches(name.lower(), known, n=3, cutoff=0.75)
    holding = [each for each in known if len(name) > 2 and name.lower() in each.lower()]
    return list(dict.fromkeys([*close, *holding]))[:6] or difflib.get_close_matches(name.lower(), known, n=3)


def explain(name: str, causes: Mapping[str, KnownCause], kinds: Kinds = BUILT_IN) -> list[Explanation]:
    """One name may be several things: `firewall` is a kind and a cause."""
    keys, name = role_keys.all_keys(kinds), name.strip().removesuffix(".*")
    if not (found := list(_explanations(name, kinds, keys, causes))):
        known = list(dict.fromkeys([*(each for names in topics(causes, kinds).values() for each in names), *keys]))
        near = " or ".join(f"'{each}'" for each in _near(name[:200], known))
        hint = f"did you mean {near}?" if near else "`nodeproof explain` lists them"
        raise InputError(f"no check, role key or ticket cause is called '{name}'; {hint}")
    return found
