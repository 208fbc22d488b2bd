"""Building blocks for the schemas of roles. Every scalar arrives as the text that was typed."""

import ipaddress
import posixpath
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator

from nodeproof.errors import did_you_mean
from nodeproof.formats.intervals import Intervals, Network, parse_ports
from nodeproof.formats.versions import VersionRange


class BadKey(ValueError):
    """An error to be shown at one key of the map being validated."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(cause)
        self.key = key


class Schema(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in known:
                raise BadKey(key, f"unknown key '{key}'{did_you_mean(key, known)}")
        return data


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
        if choice := by_spelling.get(spelled.replace("_", "-")):
            return choice
        raise ValueError(f"'{value}' is not allowed{did_you_mean(spelled, choices)}")

    return BeforeValidator(convert)


def _listed(value: Any) -> list[Any]:
    return [item for part in value for item in _listed(part)] if isinstance(value, list) else [value]


one_or_many = BeforeValidator(_listed)


def one_line(text: str) -> str:
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]", text):
        raise ValueError("must be a single line with no control characters")
    return text


def _absolute_path(text: str) -> str:
    if not one_line(text).startswith("/") or text.endswith("/") or ".." in text.split("/"):
        raise ValueError(f"'{text}' must be an absolute path with no '..' and no / at the end")
    return "/" + posixpath.normpath(text).lstrip("/")


def _ports(value: Any) -> Intervals:
    if not (ports := parse_ports(",".join(scalars(value)))):
        raise ValueError("names no port")
    return ports


def _networks(value: Any) -> tuple[Network, ...]:
    networks = []
    for text in (word for item in scalars(value) for word in item.replace(",", " ").split()):
        try:
            network = ipaddress.ip_network(text, strict=False)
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
AbsolutePath = Annotated[str, AfterValidator(_absolute_path)]
Count = Annotated[int, Field(ge=0)]
Ports = Annotated[Intervals, PlainValidator(_ports)]
Networks = Annotated[tuple[Network, ...], PlainValidator(_networks)]
Versions = Annotated[VersionRange, PlainValidator(_version_range)]
