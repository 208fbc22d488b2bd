"""Real login shells' limits, which the start-up files have had their say in."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError

from nodeproof import probe
from nodeproof.facts import USE_SUDO, Facts, NoEvidence
from nodeproof.formats import FormatError, limits_conf
from nodeproof.formats.limits_conf import show
from nodeproof.probe import Probe
from nodeproof.resources.kind import Rounds

ANYONE = "nobody"
"""Stands for an ordinary user: every system has it, and it has no dotfiles."""
_START_UP_FILES = ("/etc/profile", "/etc/profile.d", "/etc/bash.bashrc", "/etc/bashrc")
_MENTIONS = probe.run("grep", "-RHnsE", r"^[^#]*\b(ulimit|prlimit) ", *_START_UP_FILES)
PamLines = Sequence[str]
"""The arguments of each pam_limits line that a login goes through."""


class Given(NamedTuple):
    value: float
    how: str
    known: bool = True

    def __str__(self) -> str:
        return show(self.value) if self.known else "not set"


class _Login(BaseModel):
    pam_worked: bool
    before: str
    """/proc/PID/limits as the shell starts."""
    after: str
    calls: list[tuple[str, str]]
    """The place and the words of each `ulimit`."""

    def soft_limit(self, item: str) -> float:
        return limits_conf.of_process(self.after, item)["soft"]

    def changes(self, item: str) -> bool:
        return limits_conf.of_process(self.before, item) != limits_conf.of_process(self.after, item)

    def by_the_shell(self, item: str) -> Given:
        value = self.soft_limit(item)
        culprit = "a shell start-up file"
        for place, command in self.calls:
            if limits_conf.sets(command, item):
                culprit = f"`{command}` at {place}"
        return Given(value, f"{culprit} leaves logins {show(value)}")


_ANSWER: TypeAdapter[_Login | None] = TypeAdapter(_Login | None)


def _parsed(text: str) -> _Login | None:
    try:
        return _ANSWER.validate_json(text)
    except ValidationError:
        raise FormatError("what a login shell said of its limits") from None


def _probe(user: str | None, pam_lines: PamLines) -> Probe:
    return probe.script("login", user or ANYONE, "own" if user else "system", *pam_lines)


_FROM_THE_HIGHEST = probe.script("login", ANYONE, "highest")


def _login(facts: Facts, query: Probe) -> _Login | None:
    """None without root, or if the account is not an ordinary one."""
    return _parsed(facts.stdout(query)) if facts.is_root else None


def _touches_limits(login: _Login) -> bool:
    return bool(login.calls) or login.before != login.after


def rounds(facts: Facts, pam_lines: PamLines, user: str | None) -> Rounds:
    if facts.is_root:
        yield [_probe(None, pam_lines), _probe(user, pam_lines)]
    with suppress(NoEvidence, FormatError):  # judging meets it again
        if not (login := _login(facts, _probe(None, pam_lines))):
            yield [_MENTIONS]
        elif _touches_limits(login):
            yield [_FROM_THE_HIGHEST]


def job_user_rounds(facts: Facts, pam_lines: PamLines, user: str) -> Rounds:
    """A start-up file may set limits for a range of uids that ANYONE is outside."""
    if facts.is_root:
        yield [_MENTIONS]
        if _is_mentioned(facts):
            yield [probe.script("login", user, "system", *pam_lines)]


def _is_mentioned(facts: Facts) -> bool:
    output = facts.output(_MENTIONS)
    return bool(output and output.stdout)


def of_job_user(item: str, facts: Facts, pam_lines: PamLines, user: str) -> Given | None:
    """What the system's start-up files leave a real account, if they touch the limit."""
    if not (facts.is_root and _is_mentioned(facts)):
        return None
    login = _login(facts, probe.script("login", user, "system", *pam_lines))
    return login.by_the_shell(item) if login and login.changes(item) else None


def measured(item: str, facts: Facts, pam_lines: PamLines, user: str | None = None) -> Given | None:
    """The soft limit of a user's login, or of anyone's. None if none could be made."""
    login = _login(facts, _probe(user, pam_lines))
    if not login or not login.pam_worked:
        return None
    if login.changes(item):
        return login.by_the_shell(item)
    return Given(login.soft_limit(item), f"pam_limits gives a real login {show(login.soft_limit(item))}")


def cap(item: str, facts: Facts, pam_lines: PamLines) -> Given | None:
    """What the system's start-up files leave of a limit, however high PAM sets it."""
    if not (login := _login(facts, _probe(None, pam_lines))):
        _require_no_mention(item, facts)
        return None
    highest = _login(facts, _FROM_THE_HIGHEST) if _touches_limits(login) else None
    return highest.by_the_shell(item) if highest and highest.changes(item) else None


def _require_no_mention(item: str, facts: Facts) -> None:
    """Where no shell could be started, the files can only be searched."""
    if not (output := facts.output(_MENTIONS)):
        return
    for line in output.stdout.splitlines():
        place = ":".join(line.split(":", 2)[:2])
        if limits_conf.sets(line.removeprefix(place), item):
            fix = f"create the account {ANYONE}" if facts.is_root else USE_SUDO
            raise NoEvidence(f"{place} may change {item}, and no login shell could be started to see", fix)
