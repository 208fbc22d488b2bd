"""The `nccl` key of a role."""

import re
from typing import Annotated

from pydantic import AfterValidator

from nodeproof.resources.nccl.names import NUMBER_SETTINGS
from nodeproof.resources.schema import AbsolutePath, BadKey, Line, Schema, Versions

_LONGEST_VALUE = 1023


def _setting_name(name: str) -> str:
    if not re.fullmatch(r"[A-Z][A-Z0-9_]*", name):
        raise ValueError(f"'{name}' is not a setting's name, such as NCCL_SOCKET_IFNAME")
    return name


def _numbers(conf: dict[str, str]) -> dict[str, str]:
    for name, value in conf.items():
        if len(value) > _LONGEST_VALUE:
            raise BadKey(name, f"NCCL reads only the first {_LONGEST_VALUE} characters of {name}")
        if name == "NCCL_DEBUG" and not re.fullmatch(r"[A-Za-z]*", value):
            raise BadKey(name, f"NCCL_DEBUG takes a level such as WARN or INFO, and NCCL would ignore '{value}'")
        if name in NUMBER_SETTINGS and not re.fullmatch(r"[-+]?(0[xX][0-9a-fA-F]+|[0-9]+)", value):
            raise BadKey(name, f"NCCL reads {name} as a number, and would not understand '{value}'; 1 is on, and 0 off")
    return conf


class NcclSpec(Schema):
    version: Versions | None = None
    """A version or a range."""
    library: AbsolutePath | None = None
    """The libnccl.so.2 that jobs use. Left out, the loader's, or else that of NVIDIA's wheel in the node's Python."""
    conf: Annotated[dict[Annotated[str, AfterValidator(_setting_name)], Line], AfterValidator(_numbers)] = {}
    """Lines of /etc/nccl.conf. Other lines are left alone."""
