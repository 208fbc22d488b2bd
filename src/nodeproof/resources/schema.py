"""Building blocks for the schemas of roles. Every scalar arrives as the text that was typed."""

import ipaddress
import posixpath
import re
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from nodeproof.errors import did_you_mean
from nodeproof.formats import lookalikes
from nodeproof.formats.intervals import Intervals, Network, parse_ports
from nodeproof.formats.versions import VersionRange

MAX_LINE = 2000
"""Programs that read into a fixed buffer take the rest of a longer line for a new one."""
_MIB_IN = {"m": 1, "g": 1 << 10, "t": 1 << 20}


class BadKey(ValueError):
    """An error to be shown at one key of the map being validated."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(cause)
        self.key = key


def with_distinct_keys(written: Any, validate: Callable[[Any], Any]) -> Any:
    """Of `/etc/motd` and `/etc//motd`, the second would replace the first."""
    value = validate(written)
    if isinstance(written, dict) and isinstance(value, dict) and len(value) < len(written):
        spellings: dict[Any, str] = {}
        for key, item in written.items():
            for meant in validate({key: item}):
                if spellings.setdefault(meant, key) is not key:
                    raise BadKey(key, f"{meant} is given twice, as '{spellings[meant]}' and '{key}'")
    return value


class Schema(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(data, dict):
            for key in data:
                if key not in known:
                    raise BadKey(key, f"unknown key '{key}'{did_you_mean(key, known)}")
        return data

    @field_validator("*", mode="wrap")
    @classmethod
    def _refuse_two_readings(cls, written: Any, validate: Callable[[Any], Any], info: ValidationInfo) -> Any:
        if get_origin(cls.model_fields[str(info.field_name)].annotation) is dict:
            return with_distinct_keys(written, validate)
        value = validate(written)
        if type(value) is int and isinstance(written, str) and re.fullmatch(r"[0-9]{1,3}\.000", written):
            raise ValueError(f"'{written}' could be {value} or {value}000; write it that way")
        return value


def scalar(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("expected a single value")
    return str(value).strip()


def scalars(value: Any) -> list[str]:
    """One value or a list; lists that variables put inside it are flattened."""
    return [item for part in value for item in scalars(part)] if isinstance(value, list) else [scalar(value)]


def one_of(*choices: str, **aliases: str) -> BeforeValidator:
    def convert(value: Any) -> str:
        spelled = scalar(value).lower()
        by_spelling = {choice.replace("_", "-"): choice for choice in choices} | aliases
        if choice := by_spelling.get(re.sub("[_ ]", "-", spelled)):
            return choice
        raise ValueError(f"'{value}' is not allowed{did_you_mean(spelled, choices)}")

    return BeforeValidator(convert, Annotated[str, WithJsonSchema({"enum": list(choices), "aliases": list(aliases)})])


def read_by(reader: Callable[..., Any], takes: str = "text") -> PlainValidator:
    """A value, or a list of them, that `reader` converts. `takes` is what the role reference calls it."""
    return PlainValidator(reader, Annotated[Any, WithJsonSchema({"takes": takes})])


def _listed(value: Any) -> list[Any]:
    return [item for part in value for item in _listed(part)] if isinstance(value, list) else [value]


one_or_many = BeforeValidator(_listed)


def _unbroken(text: str) -> str:
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]", text):
        raise ValueError("must be a single line with no control characters")
    if unseen := re.search(f"[{lookalikes.UNSEEN}]", text):
        raise ValueError(f"this value is not what it looks like{lookalikes.hint(unseen[0])}")
    return text


def one_line(text: str) -> str:
    if len(text) > MAX_LINE:
        raise ValueError(f"must be at most {MAX_LINE} characters long")
    return _unbroken(text)


def filled(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text


def without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


def refuse_split_at_comma(items: Any) -> None:
    """YAML reads `[isolcpus=2,3]` as two items."""
    items = items if isinstance(items, list) else []
    is_spaced = not all(getattr(item, "glued", False) for item in items[1:])
    for before, item in pairwise(items):
        if getattr(item, "glued", False) and (is_spaced or "=" in before):
            raise ValueError(f"inside [...], '{before},{item}' is two items; put quotes round it, or a space in it")


def _absolute_path(text: str) -> str:
    if not one_line(text).startswith("/") or text.endswith("/") or ".." in text.split("/"):
        raise ValueError(f"'{text}' must be an absolute path with no '..' and no / at the end")
    if re.search(r",\s*/", text):
        raise ValueError(f"'{text}' is several paths; where several are allowed, write them as a list")
    return "/" + posixpath.normpath(text).lstrip("/")


def _ports(value: Any) -> Intervals:
    if not (ports := port_list(value)):
        raise ValueError("names no port")
    return ports


def port_list(value: Any) -> Intervals:
    text = ",".join(scalars(value))
    if grouped := re.search(r"\b[0-9]{1,2},0[0-9]{2}\b", text):
        raise ValueError(f"'{grouped[0]}' would be two ports; write a port without a comma")
    return parse_ports(text)


def port_range(value: Any) -> tuple[int, int]:
    """Where only a range can be meant, two numbers are its ends."""
    text = " ".join(scalars(value))
    ends = re.fullmatch(r"([0-9]{1,9})\s*[-:,\s]\s*([0-9]{1,9})", _unbroken(text))
    if not ends or not 0 < int(ends[1]) <= int(ends[2]) <= 65535:
        raise ValueError(f"'{text}' is not a port range; write the low and high port, like 2048 65000")
    return int(ends[1]), int(ends[2])


def _mebibytes(value: Any) -> Any:
    size = re.fullmatch(r"([0-9]{1,9}) ?([mgt])(?:i?b)?", value.lower()) if isinstance(value, str) else None
    return int(size[1]) * _MIB_IN[size[2]] if size else value


def _networks(value: Any) -> tuple[Network, ...]:
    networks = []
    for text in (word for item in scalars(value) for word in item.replace(",", " ").split()):
        try:
            network = ipaddress.ip_network(text.replace("%", " "), strict=False)  # a zone may hold any text
        except ValueError:
            raise ValueError(f"'{text}' is not an address or a network like 10.10.0.0/16") from None
        if network.network_address != ipaddress.ip_interface(text).ip:
            raise ValueError(f"'{text}' is an address inside a network; did you mean '{network}'?")
        networks.append(network)
    if not networks:
        raise ValueError("names no network")
    return tuple(sorted(set(networks), key=lambda network: (network.version, network)))


def _version_range(value: Any) -> VersionRange:
    return VersionRange.parse(",".join(scalars(value)))


Line = Annotated[str, AfterValidator(one_line)]
FilledLine = Annotated[Line, AfterValidator(filled)]
Mebibytes = Annotated[int, Field(ge=1, json_schema_extra={"shortForm": True}), BeforeValidator(_mebibytes)]
AbsolutePath = Annotated[str, AfterValidator(_absolute_path)]
Count = Annotated[int, Field(ge=0)]
Ports = Annotated[Intervals, read_by(_ports, "ports")]
Networks = Annotated[tuple[Network, ...], read_by(_networks, "networks")]
Versions = Annotated[VersionRange, read_by(_version_range, "version range")]
