"""The stacks in /etc/pam.d."""

import posixpath
import re
from collections.abc import Callable

from nodeproof.formats import FormatError
from nodeproof.formats.lines import split_lines

DIRECTORY = "/etc/pam.d"
_MAX_DEPTH = 16


def session_module(module: str, service: str, read: Callable[[str], str], depth: int = 0) -> list[str] | None:
    """The arguments of a module in a service's session stack, through includes; None if it is not there."""
    path = posixpath.join(DIRECTORY, service)
    if depth > _MAX_DEPTH:
        raise FormatError(f"{path} includes itself")
    included = []
    for line in split_lines(read(path).replace("\\\n", " ")):
        match re.findall(r"\[[^]]*\]|\S+", line.partition("#")[0]):
            case ["@include", name]:
                included.append(name)
            case [group, control, name, *arguments] if group.lower().lstrip("-") == "session":
                if control.lower() in ("include", "substack"):
                    included.append(name)
                elif posixpath.basename(name) == module:
                    return list(arguments)
    found = (session_module(module, name, read, depth + 1) for name in included)
    return next((arguments for arguments in found if arguments is not None), None)
