"""A model's JSON Schema as pydantic gives it, with its fields' docstrings, and with no references left in it."""

from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from nodeproof.formats.intervals import Intervals
from nodeproof.reference import docstrings
from nodeproof.resources import schema as building_blocks

JsonSchema = dict[str, Any]


class _Generator(GenerateJsonSchema):
    """Where a validator hides what it takes, the schema errs towards accepting. `lint` has the last word."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchema:
        return {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def encode_default(self, dft: Any) -> Any:
        return str(dft) if isinstance(dft, Intervals) else super().encode_default(dft)

    def sort(self, value: JsonSchema, parent_key: str | None = None) -> JsonSchema:
        return value

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchema:
        return self.generate_inner(schema["schema"])

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchema:
        model, written = schema["cls"], super().model_schema(schema)
        for name, meaning in docstrings.of_fields(model).items():
            if field := model.model_fields.get(name):
                key = written.get("properties", {}).get(field.alias or name, {})
                key.setdefault("description", " ".join(meaning.split()))
        if written.pop("shortForm", False):  # a validator of the whole model may take any key
            written |= {"shortForm": True, "additionalProperties": True}
        return {name: value for name, value in written.items() if name not in ("title", "description")}

    def function_before_schema(self, schema: Any) -> JsonSchema:
        written = super().function_before_schema(schema)
        if getattr(schema["function"]["function"], "__module__", "") == building_blocks.__name__:
            return written  # those say what they take
        return written | {"shortForm": True}

    function_wrap_schema = function_before_schema


def _inlined(part: Any, definitions: JsonSchema, within: tuple[str, ...] = ()) -> Any:
    if not isinstance(part, dict):
        return part
    inlined = {name: _inlined(value, definitions, within) for name, value in part.items() if name != "$ref"}
    name = part.get("$ref", "").rpartition("/")[2]
    if not name or name in within:  # a model inside itself may be anything
        return inlined
    return _inlined(definitions[name], definitions, (*within, name)) | inlined


def schema_of(annotation: Any) -> JsonSchema:
    """`shortForm` marks what a validator may also make from text or a list, and `takes` names a kind of value."""
    written = _Generator().generate(TypeAdapter(annotation).core_schema)
    definitions = written.pop("$defs", {})
    inlined: JsonSchema = _inlined(written, definitions)
    return inlined
