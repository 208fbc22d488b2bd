"""Converting a source tree by a schema, with errors that point at the line."""

from functools import cache
from typing import Annotated, Any, get_origin

from pydantic import TypeAdapter, ValidationError, WrapValidator

from nodeproof.errors import InputError, Where
from nodeproof.formats import lookalikes
from nodeproof.resources.schema import with_distinct_keys
from nodeproof.site.yaml.source import Map, Seq, Text, Tree, not_a_map

_LONGEST_SHOWN = 5000

_PLAIN_WORDS = {
    "dict_type": "expected a map of `key: value` lines",
    "model_type": "expected a map of `key: value` lines",
    "list_type": "expected a list",
    "tuple_type": "expected a list",
    "string_type": "expected a single value",
    "int_type": "expected a whole number",
    "int_parsing": "expected a whole number",
    "float_type": "expected a number",
    "float_parsing": "expected a number",
    "bool_type": "expected true or false",
    "bool_parsing": "expected true or false",
    "missing": "this is required",
}


@cache
def _adapter(schema: Any) -> TypeAdapter[Any]:
    return TypeAdapter(Annotated[schema, WrapValidator(with_distinct_keys)] if get_origin(schema) is dict else schema)


def _flattened(tree: Tree) -> list[Tree]:
    """As schemas count items: a lone one is a list, and lists inside a list are spread."""
    return [item for part in tree for item in _flattened(part)] if isinstance(tree, Seq) else [tree]


def _locate(tree: Tree, steps: tuple[int | str, ...], where: Where) -> Where:
    for step in steps:
        if isinstance(tree, Map) and (key := next((key for key in tree if key == step), None)) is not None:
            where, tree = key.where, tree[key]
        elif isinstance(step, int) and step < len(items := _flattened(tree)):
            tree = items[step]
        else:
            break
        # A value that came from a variable is fixed where the variable is set.
        if tree is not None and (isinstance(step, int) or not isinstance(tree, Map | Seq)):
            where = tree.where
    return where


def convert(schema: Any, tree: Tree, name: str, where: Where, context: object = None) -> Any:
    try:
        return _adapter(schema).validate_python(tree, context=context)
    except ValidationError as failure:
        error = failure.errors()[0]
    steps = tuple(step for step in error["loc"] if step != "[key]")
    raised = error.get("ctx", {}).get("error")
    cause = str(raised) if raised else _PLAIN_WORDS.get(error["type"], error["msg"].replace("Input should", "must"))
    if not raised and isinstance(error["input"], str):
        cause += f", not '{error['input']}'"
    if len(cause) > _LONGEST_SHOWN:  # not cut short, since half of a secret would no longer be hidden
        cause = "this very long value is not allowed here"
    elif cause.startswith("expected a map") and isinstance(error["input"], Text | Seq):
        cause += not_a_map(error["input"])
    else:
        cause += lookalikes.hint(cause)
    path = ".".join([name, *(step for step in steps if isinstance(step, str))]).lstrip(".")
    at_key = (key,) if (key := getattr(raised, "key", None)) else ()
    raise InputError(f"{path}: {cause}" if path else cause, _locate(tree, (*steps, *at_key), where))
