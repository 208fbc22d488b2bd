"""A role's lists of globs, such as `critical`: how a later role adds to or replaces them, and what that drops."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from nodeproof.errors import InputError, did_you_mean
from nodeproof.resources.kind import Dropped, matches_any
from nodeproof.site.yaml.source import Map, Text, Tree, as_names

CHECK_LISTS = ("check_only", "warn_only", "critical")
LISTS = (*CHECK_LISTS, "take_over")
_VERBS = ("add", "replace")


class Combined(NamedTuple):
    globs: list[Text]
    dropped: list[Dropped]


def _covers(key: str, globs: list[Text], earlier: str) -> bool:
    if key not in CHECK_LISTS:
        return any(glob == earlier or fnmatchcase(earlier, glob) for glob in globs)
    return matches_any(earlier, [*map(str, globs), *(glob.removesuffix(".*") for glob in globs)])


def _verb(key: str, tree: Map) -> Text:
    for verb in tree:
        if verb not in _VERBS:
            raise InputError(f"{key}: unknown key '{verb}'{did_you_mean(verb, _VERBS)}", verb.where)
    if len(tree) != 1:
        raise InputError(f"{key} takes a list, or exactly one of add and replace", tree.where)
    return next(iter(tree))


def combine(key: str, trees: Iterable[Tree]) -> Combined:
    """`trees` is what each role says under the key, weakest first."""
    globs: list[Text] = []
    dropped: list[Dropped] = []
    for tree in trees:
        if tree is None:
            globs, dropped = [], []
        elif not isinstance(tree, Map):
            dropped += (Dropped(key, str(glob), glob.where, tree.where) for glob in globs)
            globs = as_names(tree, key)
        elif (verb := _verb(key, tree)) == "add":
            globs = list(dict.fromkeys([*globs, *as_names(tree[verb], key)]))
        else:
            globs, dropped = as_names(tree[verb], key), []
    return Combined(globs, [entry for entry in dropped if not _covers(key, globs, entry.glob)])
