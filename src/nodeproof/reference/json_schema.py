"""JSON Schemas for editors, in draft 7, which they all know.

Each value is one schema with several types, and not an `anyOf`, so that an editor can name the key that is wrong.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from nodeproof.reference.shapes import Key, Shape
from nodeproof.reference.site_files import shape_of_file
from nodeproof.resources import BUILT_IN
from nodeproof.resources.kind import Kinds

JsonSchema = dict[str, Any]
_TEMPLATE = r"\{[{%]"
_SCALARS = ["string", "number", "boolean", "null"]
_FLAGS = ("true", "false", "yes", "no", "on", "off")
_NUMBERS = {
    "whole number": ("integer", r"^\s*[-+]?[0-9_]+(\.0*)?\s*$"),
    "number": ("number", r"^\s*[-+]?[0-9_.]+([eE][-+]?[0-9]+)?\s*$"),
}


def _any_spelling(words: Iterable[str]) -> str:
    """JSON Schema's patterns have no flag for letter case."""

    def either(found: re.Match[str]) -> str:
        letter = found[0]
        return (
            f"[{letter.lower()}{letter.upper()}]" if letter.isalpha() else "[-_]" if letter in "-_" else f"[{letter}]"
        )

    return rf"^\s*({'|'.join(re.sub(r'[^0-9]', either, word) for word in words)})\s*$"


class _Writer:
    def __init__(self, templates: bool) -> None:
        self._templates = templates

    def _taking(self, types: list[str], expected: str, pattern: str = "") -> JsonSchema:
        """Those types, null, and text that fits the pattern or is a template."""
        if not (patterns := [each for each in (pattern, self._templates and _TEMPLATE) if each]):
            return {"type": [*types, "null"]}
        message = {"patternErrorMessage": f"Expected {expected}."}
        return {"type": [*types, "string", "null"], "pattern": "|".join(patterns)} | message

    def _choice(self, shape: Shape) -> JsonSchema:
        words = (*shape.choices, *shape.aliases)
        types = ["boolean"] * any(word.lower() in _FLAGS for word in words) + ["number"] * any(map(str.isdigit, words))
        return self._taking(types, " or ".join(shape.choices), _any_spelling(words)) | {"examples": list(shape.choices)}

    def _key(self, key: Key) -> JsonSchema:
        default = {"default": key.default} if isinstance(key.default, str | int | float) and key.default != "" else {}
        return ({"description": key.meaning} if key.meaning else {}) | self.schema(key.shape) | default

    def _record(self, shape: Shape) -> JsonSchema:
        properties = {name: self._key(key) for name, key in shape.keys.items()}
        templated: JsonSchema = {"patternProperties": {_TEMPLATE: {}}} if self._templates else {}
        own = {"properties": properties, **templated, "additionalProperties": shape.open}
        return self._taking(["object"], "a map") | own

    def item(self, shape: Shape) -> JsonSchema:
        """Only a list's items must be whole: a map may get its other keys from the role that it extends."""
        required = [name for name, key in shape.keys.items() if key.required]
        return self.schema(shape) | ({"required": required} if required else {})

    def _list(self, shape: Shape) -> JsonSchema:
        """A lone item is a list of one, and lists inside a list are spread."""
        lone, item = self.schema(shape), self.item(shape)
        if not lone:
            return {}
        types = list(dict.fromkeys([*lone["type"], "array"]))
        return lone | {"type": types, "items": item | {"type": types}}

    def _strict(self, shape: Shape) -> JsonSchema:
        if shape.form == "record":
            return self._record(shape)
        if shape.form == "choice":
            return self._choice(shape)
        if shape.form == "flag":
            spellings = _any_spelling((*_FLAGS, "y", "n", "t", "f", "0", "1"))
            return self._taking(["boolean", "integer"], "true or false", spellings) | {"minimum": 0, "maximum": 1}
        if shape.form in _NUMBERS:
            kind, pattern = _NUMBERS[shape.form]
            return self._taking([kind], f"a {shape.form}", pattern) | shape.bounds
        if shape.form == "map" and shape.item:
            return self._taking(["object"], "a map") | {"additionalProperties": self.schema(shape.item)}
        if shape.form == "list" and shape.item:
            return self._list(shape.item)
        return {"text": {"type": _SCALARS}, "values": {"type": [*_SCALARS, "array"]}}.get(shape.form, {})

    def schema(self, shape: Shape) -> JsonSchema:
        strict = self._strict(shape)
        if not shape.short_form or not strict:
            return strict
        more = [*_SCALARS, *(["array"] if shape.form in ("record", "map", "list") else [])]
        loose = {name: value for name, value in strict.items() if not name.startswith("pattern")}
        templated = {name: value for name, value in strict.items() if name == "patternProperties"}
        return loose | templated | {"type": list(dict.fromkeys([*strict["type"], *more]))}


def json_schema(file: str, kinds: Kinds) -> JsonSchema:
    """`file` is role, playbook, waivers or settings."""
    shape, writer = shape_of_file(file, kinds), _Writer(templates=file == "role")
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": f"nodeproof {file}"}
    if shape.form == "list" and shape.item:
        return heading | {"type": ["array", "null"], "items": writer.item(shape.item)}
    return heading | writer.schema(shape)


def as_text(file: str, kinds: Kinds = BUILT_IN) -> str:
    return json.dumps(json_schema(file, kinds), indent=1) + "\n"
