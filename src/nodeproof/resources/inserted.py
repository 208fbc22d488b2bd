"""Values that a template has put into a command or a unit file must stay data there."""

import re
import shlex
from typing import Any, NamedTuple

_PLAIN_WORD = re.compile(r"(?!-)[\w@%+=:,./-]*")
_PLAIN_WORDS = re.compile(r"[\w@%+=:,./ -]*")
_ON_PURPOSE = "`{{ name | safe }}` says that it is meant"


class Inserted(NamedTuple):
    """Kept, as `inserted`, on the text that it went into. Messages never show one: it may come from a secret."""

    text: str
    quoted: bool


def is_one_plain_word(text: str) -> bool:
    return bool(_PLAIN_WORD.fullmatch(text))


def _inserted(written: Any) -> tuple[Inserted, ...]:
    return getattr(written, "inserted", ())


def _refuse_option() -> ValueError:
    return ValueError(f"a variable's value starts with -, and would be read as an option; {_ON_PURPOSE}")


def _is_outside_quotes(before: str) -> bool:
    try:
        shlex.split(before)
    except ValueError:
        return False
    return "<<" not in before and before.count("`") % 2 == 0


def refuse_shell_syntax(written: Any) -> None:
    for text, quoted in _inserted(written):
        if not (text.isprintable() if quoted else _PLAIN_WORDS.fullmatch(text)):
            advice = "it must be a single line" if quoted else f"write `{{{{ name | quote }}}}`, or {_ON_PURPOSE}"
            raise ValueError(f"a variable's value holds shell syntax; {advice}")
        if not quoted and " -" in text:
            raise _refuse_option()
        for found in re.finditer(re.escape(text), written):
            before = written[: found.start()]
            if text.removeprefix("'").startswith("-") and not re.search(r"[\w=:,/.]\Z", before.rstrip("'\"")):
                raise _refuse_option()
            if quoted and not _is_outside_quotes(before):
                raise ValueError("`| quote` protects nothing inside other quotes or after <<; take those away")


def refuse_option(word: Any) -> None:
    """For one word of a command that no shell reads."""
    if any(text.startswith("-") and word.startswith(text) for text, _ in _inserted(word)):
        raise _refuse_option()


def refuse_added_lines(written: Any) -> Any:
    for text, _ in _inserted(written):
        if text != written and re.search(r"[\n\r]|\\\s*\Z", text):
            raise ValueError(f"a variable's value holds a line break or ends in \\; {_ON_PURPOSE}")
    return written
