"""Variables that a login gets from /etc/environment, pam_env.conf and shell profiles."""

import re
from collections.abc import Iterator

Assignment = tuple[int, str, str | None]
"""Line number, name and value. None is a value that only running the file would tell."""

_LITERAL = r"""(?:'([^']*)'|"([^"$`\\]*)"|([^\s"'$`\\;&|<>()~]*))"""
_PLAIN_EXPORT = re.compile(rf"export\s+(\w+)={_LITERAL}\s*(?:;\s*)?(?:\s#.*)?")
_OPENS = re.compile(r"(?:^|[;&|]|\bthen|\bdo|\belse)\s*(?:if|case|for|while|until)\s|\{\s*$")
_CLOSES = re.compile(r"(?:^|;)\s*(?:fi|esac|done|\})(?![\w=])")


def etc_environment(text: str) -> Iterator[Assignment]:
    """As pam_env reads it: `export` and enclosing quotes are dropped, a `#` ends the line, nothing is expanded."""
    for number, line in enumerate(text.split("\n"), 1):
        if match := re.match(r"[ \t]*(?:export )?(\w+)=([^#]*)", line):
            value = match[2]
            if value.startswith(("'", '"')):
                value = value[1:-1] if value[1:].endswith(("'", '"')) else value[1:]
            yield number, match[1], value


def pam_env_conf(text: str) -> Iterator[Assignment]:
    for number, line in enumerate(text.split("\n"), 1):
        if match := re.match(r"(\w+)\s+((?:DEFAULT|OVERRIDE)=.*)", line):
            plain = re.fullmatch(r'\w+=(?:"([^"$@\\]+)"|([^\s"$@\\]+))\s*', match[2])
            yield number, match[1], (plain[1] or plain[2]) if plain else None


def shell_profile(text: str, prefix: str) -> Iterator[Assignment]:
    """The names with this prefix. Only an `export` of a literal, outside any block, has a known value."""
    if prefix not in text:
        return
    depth, may_have_ended = 0, False
    for number, line in enumerate(text.split("\n"), 1):
        code = re.sub(r"(?:^|\s)#.*", "", line).strip()
        plain = _PLAIN_EXPORT.fullmatch(line.strip())
        if plain and not depth and not may_have_ended:
            if plain[1].startswith(prefix):
                yield number, plain[1], plain[2] or plain[3] or plain[4] or ""
        else:
            unset = re.findall(rf"\b{prefix}\w+", code) if re.search(r"\bunset\s", code) else []
            for name in re.findall(rf"\b({prefix}\w+):?=", code) + unset:
                yield number, name, None
        depth = max(0, depth + len(_OPENS.findall(code)) - len(_CLOSES.findall(code)))
        may_have_ended = may_have_ended or bool(re.search(r"\breturn\b", code))
