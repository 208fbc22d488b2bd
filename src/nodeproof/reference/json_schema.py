"""JSON Schemas for editors, in draft 7, which they all know.

A site's files take more than the models' types: any scalar may be text or null, and in a role a template. Each value
stays one schema with several types, and not an `anyOf`, so that an editor can name the key that is wrong.
"""

import json
import re
from collections.abc import Iterable

from nodeproof.reference import site_files
from nodeproof.reference.models import JsonSchema
from nodeproof.resources import BUILT_IN
from nodeproof.resources.kind import Kinds

_TEMPLATE = r"\{[{%]"
_SCALARS = ["string", "number", "boolean", "null"]
_FLAGS = ("true", "false", "yes", "no", "on", "off")
_NUMBERS = {
    "integer": ("a whole number", r"^\s*[-+]?[0-9_]+(\.0*)?\s*$"),
    "number": ("a number", r"^\s*[-+]?[0-9_.]+([eE][-+]?[0-9]+)?\s*$"),
}
BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")


def _any_spelling(words: Iterable[str]) -> str:
    """JSON Schema's patterns have no flag for letter case."""

    def either(found: re.Match[str]) -> str:
        letter = found[0]
        if letter.isalpha():
            return f"[{letter.lower()}{letter.upper()}]"
        return "[-_]" if letter in "-_" else f"[{letter}]"

    return rf"^\s*({'|'.join(re.sub(r'[^0-9]', either, word) for word in words)})\s*$"


def _taking(types: list[str], expected: str, *patterns: str) -> JsonSchema:
    """Those types, null, and text that fits one of the patterns."""
    if not patterns:
        return {"type": [*types, "null"]}
    message = f"Expected {expected}."
    return {"type": [*types, "string", "null"], "pattern": "|".join(patterns), "patternErrorMessage": message}


def _map(schema: JsonSchema, templates: tuple[str, ...]) -> JsonSchema:
    written = _taking(["object"], "a map", *templates)
    others = schema.get("additionalProperties", True)
    written["additionalProperties"] = _as_written(others, templates) if isinstance(others, dict) else others
    if "properties" in schema:
        written["properties"] = {name: _as_written(key, templates) for name, key in schema["properties"].items()}
        written["patternProperties"] = {template: {} for template in templates}
    return written


def _list(item: JsonSchema, templates: tuple[str, ...]) -> JsonSchema:
    """A lone item is a list of one. It need not be whole: a map may get its other keys from the role it extends."""
    if not (lone := _as_written(item, templates)):
        return {}
    lone["type"] = list(dict.fromkeys([*lone["type"], "array"]))
    return lone | {"items": lone | {"required": item.get("required", [])}}


def _of_its_type(schema: JsonSchema, templates: tuple[str, ...]) -> JsonSchema:
    form = schema.get("type")
    if "takes" in schema:
        return {"type": [*_SCALARS, "array"]}
    if choices := list(map(str, schema.get("enum", ()))):
        spellings = _any_spelling([*choices, *schema.get("aliases", ())])
        return _taking(["boolean", "number"], " or ".join(choices), spellings, *templates) | {"examples": choices}
    if form == "object":
        return _map(schema, templates)
    if form == "array":
        return _list(schema.get("items", {}), templates)
    if form == "boolean":
        spellings = _any_spelling((*_FLAGS, "y", "n", "t", "f", "0", "1"))
        return _taking(["boolean", "integer"], "true or false", spellings, *templates) | {"minimum": 0, "maximum": 1}
    if form in _NUMBERS:
        return _taking([form], *_NUMBERS[form], *templates) | {name: schema[name] for name in BOUNDS if name in schema}
    return {"type": _SCALARS} if form == "string" else {}


def _as_written(schema: JsonSchema, templates: tuple[str, ...]) -> JsonSchema:
    written = _of_its_type(schema, templates)
    if written and schema.get("shortForm"):
        written.pop("pattern", None)
        more = [*_SCALARS, "array"] if "object" in written["type"] else _SCALARS
        written["type"] = list(dict.fromkeys([*written["type"], *more]))
    if "description" in schema:
        written["description"] = schema["description"]
    if isinstance(schema.get("default"), str | int | float) and schema["default"] != "":
        written["default"] = schema["default"]
    return written


def as_text(file: str, kinds: Kinds = BUILT_IN) -> str:
    """`file` is role, playbook, waivers or settings."""
    schema = site_files.schema_of_file(file, kinds)
    written = _as_written(schema, (_TEMPLATE,) if file == "role" else ())
    if schema["type"] == "array":  # a whole file is never a lone item
        written = {"type": ["array", "null"], "items": written["items"]}
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": f"nodeproof {file}"}
    return json.dumps(heading | written, indent=1) + "\n"
