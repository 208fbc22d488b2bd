"""Reading the options that several live tests take."""

import math
import re

from nodeproof.errors import InputError


def environment(given: list[str] | None, prefix: str = "") -> dict[str, str]:
    """From --env, whose names must start with `prefix`."""
    pattern = rf"{prefix}\w+=" if prefix else r"[A-Za-z_]\w*="
    if wrong := [item for item in given or () if not re.match(pattern, item)]:
        raise InputError(f"--env takes {prefix}NAME=VALUE, not '{wrong[0]}'")
    return {name: value for name, _, value in (item.partition("=") for item in given or ())}


def require_seconds(flag: str, seconds: float) -> None:
    """typer's ranges let `nan` through."""
    if math.isnan(seconds):
        raise InputError(f"{flag} takes a number of seconds")
