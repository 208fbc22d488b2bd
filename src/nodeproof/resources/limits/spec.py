"""The `limits` key: each item's least value, in limits.conf's units."""

import re
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from nodeproof.errors import did_you_mean
from nodeproof.formats.limits_conf import RESOURCES, UNLIMITED, show
from nodeproof.resources.schema import BadKey, scalar

_KIB_IN = {"": 1, "k": 1, "m": 1 << 10, "g": 1 << 20, "t": 1 << 30}
_SIZE = "KiB as in `limits.conf`, a size such as `64M` or `2G`, or `unlimited`."
_COUNTS = {
    "nproc": "A number of processes, or `unlimited`.",
    "nofile": "A number of open files. Above 1048576, also set `fs.nr_open` under `sysctl`.",
}


def _limit(item: str, written: Any) -> float:
    text = scalar(written).lower()
    if text in ("unlimited", "infinity", "-1"):
        if item == "nofile":
            raise ValueError("the kernel has no unlimited for open files; give a number, such as 1048576")
        return UNLIMITED
    size = re.fullmatch(r"([0-9]{1,15})\s*(?:([kmgt])(?:i?b)?)?", text)
    if not size or (size[2] and RESOURCES[item].unit == 1):
        raise ValueError(f"'{written}' is not a number or `unlimited`")
    limit = int(size[1]) * _KIB_IN[size[2] or ""]
    if limit * RESOURCES[item].unit >= 1 << 63:
        raise ValueError(f"'{written}' is more than the kernel can count; write `unlimited`")
    return limit


def _limits(written: Any) -> dict[str, float]:
    if not isinstance(written, dict):
        raise ValueError("expected a map like `memlock: unlimited`")
    limits = {}
    for item, value in written.items():
        if item not in RESOURCES:
            raise BadKey(item, f"unknown limit '{item}'{did_you_mean(item, RESOURCES)}")
        try:
            limits[str(item)] = _limit(item, value)
        except ValueError as error:
            raise BadKey(item, f"{item}: {error}") from None
    return limits


_KEYS = {item: {"takes": "value", "description": _COUNTS.get(item, _SIZE)} for item in RESOURCES}
LimitsSpec = Annotated[
    dict[str, float],
    PlainValidator(_limits),
    WithJsonSchema({"type": "object", "properties": _KEYS, "additionalProperties": False}),
]


def at_least(least: float) -> str:
    return "unlimited" if least == UNLIMITED else f"at least {show(least)}"
