"""The stacks in /etc/pam.d."""

import posixpath
import re
from collections.abc import Callable

from nodeproof.formats import FormatError
from nodeproof.formats.lines import split_lines

DIRECTORY = "/etc/pam.d"
_MAX_DEPTH = 16


def session_calls(module: str, service: str, read: Callable[[str], str], depth: int = 0) -> list[list[str]]:
    """The arguments of each of a module's lines in a service's session stack, in order and through includes."""
    path = posixpath.join(DIRECTORY, service)
    if depth > _MAX_DEPTH:
        raise FormatError(f"{path} includes itself")
    calls = []
    for line in split_lines(read(path).replace("\\\n", " ")):
        match re.findall(r"\[[^]]*\]|\S+", line.partition("#")[0]):
            case ["@include", name]:
                calls += session_calls(module, name, read, depth + 1)
            case [group, control, name, *arguments] if group.lower().lstrip("-") == "session":
                if control.lower() in ("include", "substack"):
                    calls += session_calls(module, name, read, depth + 1)
                elif posixpath.basename(name) == module:
                    calls.append(list(arguments))
    return calls
