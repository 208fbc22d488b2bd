"""The `nccl` key of a role."""

import re
from typing import Annotated

from pydantic import AfterValidator

from nodeproof.resources.schema import AbsolutePath, Line, Schema, Versions


def _setting_name(name: str) -> str:
    if not re.fullmatch(r"[A-Z][A-Z0-9_]*", name):
        raise ValueError(f"'{name}' is not a setting's name, such as NCCL_SOCKET_IFNAME")
    return name


class NcclSpec(Schema):
    version: Versions | None = None
    """A version or a range."""
    library: AbsolutePath | None = None
    """Left out, the one that the loader finds, or else the one in NVIDIA's wheel for the node's Python."""
    conf: dict[Annotated[str, AfterValidator(_setting_name)], Line] = {}
    """Lines of /etc/nccl.conf. Other lines are left alone."""
