"""What may be written for a model, which is more than its types say: validators take lists, short forms and aliases.

Where a validator hides what it takes, the shape errs towards accepting. `lint` has the last word.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, PlainValidator, WrapValidator
from pydantic.fields import FieldInfo

from nodeproof.formats.intervals import Intervals
from nodeproof.formats.package_versions import PackageRange
from nodeproof.formats.versions import VersionRange
from nodeproof.reference import docstrings
from nodeproof.resources.schema import Networks, one_or_many

Form = Literal["anything", "values", "text", "flag", "whole number", "number", "choice", "list", "map", "record"]
"""`values` is one value or a list of them. A `map` has keys of the writer's choosing, and a `record` has fixed ones."""

_SIMPLE: dict[Any, Form] = {str: "text", bool: "flag", int: "whole number", float: "number"}
_LABELS = {
    Intervals: "ports",
    VersionRange: "version range",
    PackageRange: "version range",
    get_args(Networks)[0]: "networks",
    tuple[str, ...]: "text or a list",
    date: "date",
}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


@dataclass(frozen=True)
class Key:
    shape: "Shape"
    meaning: str = ""
    default: Any = None
    required: bool = False


@dataclass(frozen=True)
class Shape:
    form: Form
    label: str = ""
    """What the reference calls it, if not by its form."""
    choices: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    bounds: dict[str, float] = field(default_factory=dict)
    """By JSON Schema's names."""
    item: "Shape | None" = None
    """Of a list or a map."""
    keys: dict[str, Key] = field(default_factory=dict)
    open: bool = False
    """A record that takes other keys too."""
    short_form: bool = False
    """A validator may make it from other text, or from a list."""


ANYTHING = Shape("anything")


def _record(model: type[BaseModel], within: tuple[type, ...]) -> Shape:
    model.model_rebuild(raise_errors=False)  # a deferred model has not yet resolved the names in its annotations
    meanings = docstrings.of_fields(model)
    keys = {
        info.alias or name: Key(
            _shape(info.annotation, info.metadata, (*within, model)),
            " ".join((info.description or meanings.get(name, "")).split()),
            None if info.is_required() or info.default_factory else info.default,
            info.is_required(),
        )
        for name, info in model.model_fields.items()
    }
    reshaping = (
        each.info.mode != "after" and not each.func.__module__.startswith("nodeproof.")
        for each in model.__pydantic_decorators__.model_validators.values()
    )
    if any(reshaping):
        return Shape("record", keys=keys, open=True, short_form=True)
    return Shape("record", keys=keys, open=model.model_config.get("extra") != "forbid")


def _of_type(annotation: Any, within: tuple[type, ...]) -> Shape:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return Shape("choice", choices=tuple(map(str, arguments)))
    if origin is dict:
        return Shape("map", item=_shape(arguments[1], (), within))
    if origin in (list, set, frozenset) or (origin is tuple and arguments[1:] == (...,)):
        return Shape("list", item=_shape(arguments[0], (), within))
    if isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation not in within:
        return _record(annotation, within)
    return Shape(_SIMPLE.get(annotation, "anything"))


def _choice(validator: BeforeValidator) -> Shape | None:
    """What `one_of` was given."""
    given = inspect.getclosurevars(validator.func).nonlocals if inspect.isfunction(validator.func) else {}
    if "choices" not in given:
        return None
    return Shape("choice", choices=tuple(given["choices"]), aliases=tuple(given.get("aliases", ())))


def _read_by_hand(shape: Shape, annotation: Any, validator: PlainValidator) -> Shape:
    if not getattr(validator.func, "__module__", "").startswith("nodeproof."):
        return ANYTHING
    if shape.form == "map":
        return Shape("map", item=Shape("values", "value"))
    return Shape("values", _LABELS.get(annotation, "text"))


def _shape(annotation: Any, metadata: Sequence[Any], within: tuple[type, ...]) -> Shape:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _shape(arguments[0], [*arguments[1:], *metadata], within)
    if origin in (Union, UnionType):
        options = [each for each in arguments if each is not NoneType]
        return _shape(options[0], metadata, within) if len(options) == 1 else ANYTHING
    shape = _of_type(annotation, within)
    for each in (part for item in metadata for part in (item.metadata if isinstance(item, FieldInfo) else [item])):
        if isinstance(each, PlainValidator):
            shape = _read_by_hand(shape, annotation, each)
        elif each is one_or_many:
            continue
        elif isinstance(each, BeforeValidator) and (choice := _choice(each)):
            shape = choice
        elif isinstance(each, BeforeValidator | WrapValidator):
            shape = replace(shape, short_form=True)
        elif bounds := {name: getattr(each, key) for key, name in _BOUNDS.items() if hasattr(each, key)}:
            shape = replace(shape, bounds=shape.bounds | bounds)
    return shape


def shape_of(annotation: Any) -> Shape:
    return _shape(annotation, (), ())
