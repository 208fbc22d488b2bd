"""Every key of a role, by its dotted path, and how the manual words what each takes."""

from collections.abc import Iterator

from nodeproof.reference import site_files
from nodeproof.reference.json_schema import BOUNDS
from nodeproof.reference.models import JsonSchema
from nodeproof.resources import BUILT_IN
from nodeproof.resources.kind import Kinds

_BY_PATH = ("files", "mounts")
_BOUND_WORDS = dict(zip(BOUNDS, ("from", "above", "to", "below"), strict=True))
_TYPE_WORDS = {
    "string": "text",
    "boolean": "true or false",
    "integer": "whole number",
    "number": "number",
    "object": "map",
    "array": "list",
}


def item_of(schema: JsonSchema) -> JsonSchema:
    """Of a list, or of a map whose keys the writer chooses."""
    item = schema.get("items", schema.get("additionalProperties"))
    return item if isinstance(item, dict) else {}


def keys_below(path: str, schema: JsonSchema) -> Iterator[tuple[str, JsonSchema]]:
    if "items" in schema:
        yield from keys_below(f"{path}[]", schema["items"])
    elif item := item_of(schema):
        yield from keys_below(f"{path}.PATH" if path in _BY_PATH else f"{path}.NAME", item)
    for name, key in schema.get("properties", {}).items():
        yield f"{path}.{name}", key | {"isRequired": name in schema.get("required", ())}
        yield from keys_below(f"{path}.{name}", key)


def all_keys(kinds: Kinds = BUILT_IN) -> dict[str, JsonSchema]:
    keys: dict[str, JsonSchema] = {}
    for name, key in site_files.role(kinds)["properties"].items():
        keys |= {name: key, **dict(keys_below(name, key))}
    return keys


def takes(key: JsonSchema) -> str:
    if "takes" in key:
        return str(key["takes"])
    if "enum" in key:
        return ", ".join(f"`{word}`" for word in key["enum"])
    if "add" in key.get("properties", ()):
        return "list: text, or a map"
    form = _TYPE_WORDS.get(key.get("type", ""), "anything")
    if (item := item_of(key)) and "properties" not in item:
        return f"{form}: {takes(item)}"
    return form + "".join(f" {word} {key[name]:g}" for name, word in _BOUND_WORDS.items() if name in key)


def default_of(key: JsonSchema) -> str:
    default = key.get("default")
    if key.get("isRequired"):
        return "required"
    if isinstance(default, bool):
        return f"`{str(default).lower()}`"
    return f"`{default}`" if isinstance(default, str | int | float) else ""
