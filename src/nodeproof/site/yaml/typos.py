"""Slips of typing and pasting that YAML accepts, and reads as something else."""

import re

from nodeproof.errors import InputError
from nodeproof.formats import lookalikes
from nodeproof.formats.lookalikes import QUOTES, UNSEEN
from nodeproof.site.problems import map_all
from nodeproof.site.yaml.source import Map, Seq, Text, Tree

_PASTED = re.compile(rf"\A[{QUOTES}].*[{QUOTES}]\Z|\A[{UNSEEN}]|[{UNSEEN}](#|\Z)|\A[\w.-]+:[{UNSEEN}]", re.DOTALL)
# What YAML leaves of a quotation that holds a comma or a #. One that is closed, with more text after it, is prose.
_CUT_QUOTATION = re.compile(rf"[{QUOTES}](?!.*\S[{QUOTES}] .*[^{QUOTES}]\Z)", re.DOTALL)


def refuse_pasted(tree: Tree) -> None:
    """Text in straight quotes is taken as it is."""
    if isinstance(tree, Text):
        if tree.plain and not tree.isascii() and (found := _PASTED.search(tree)):
            raise InputError(f"this value is not what it looks like{lookalikes.hint(found[0])}", tree.where)
    elif tree is not None:
        map_all(refuse_pasted, tree.values() if isinstance(tree, Map) else tree)


def _follows_on_its_line(key: Text, tree: Map) -> bool:
    return next(other for other in tree if other.where == key.where) is not key


def _refuse_mistyped_entry(key: Text, tree: Map) -> None:
    if isinstance(value := tree[key], Text) and value.blank:
        hint = 'write null to remove it, "" for empty text or {} for an empty map'
        if re.match(r"[\w./-]+[:=].", key):
            hint = "between a key and its value go a colon and a space"
        elif _follows_on_its_line(key, tree):
            hint = "inside {...}, put quotes round a value that holds a comma"
        raise InputError(f"'{key}' has no value; {hint}", value.where)
    refuse_mistyped(value)


def _refuse_mistyped_item(item: Tree) -> None:
    if isinstance(item, Text) and item.blank:
        raise InputError("this has no value, and is an item of a list; write null to leave it out", item.where)
    refuse_mistyped(item)


def refuse_mistyped(tree: Tree) -> None:
    """For a role, once its variables are filled in."""
    if isinstance(tree, Map):
        map_all(lambda key: _refuse_mistyped_entry(key, tree), tree)
    elif isinstance(tree, Seq):
        map_all(_refuse_mistyped_item, tree)
    elif tree is not None and tree.plain and _CUT_QUOTATION.match(tree):
        raise InputError(f"{tree} has typographic quotes; use straight ones", tree.where)
