"""The limits that pam_limits gives an ordinary user's SSH login."""

import re
from typing import NamedTuple

from nodeproof import probe
from nodeproof.facts import Facts, NoEvidence
from nodeproof.formats import limits_conf, pam
from nodeproof.formats.limits_conf import SIDES, UNLIMITED, Entry, show
from nodeproof.remembering import by_answers
from nodeproof.resources.drop_ins import winning_drop_in
from nodeproof.resources.image import at_next_boot
from nodeproof.resources.kind import Node, Rounds
from nodeproof.resources.limits import ceilings
from nodeproof.resources.remedy import Edit, Remedy
from nodeproof.resources.verdict import Verdict, failed, passed, warned, worst

_MAIN_FILE = "/etc/security/limits.conf"
_DROP_INS = "/etc/security/limits.d"
_UNCONFIGURED = ("/proc/self/limits", "/proc/1/limits")
_SSHD_SETTINGS = probe.run("sshd", "-T", "-C", "user=root,host=localhost,addr=127.0.0.1")
_FIRST_USER = 1000


class Given(NamedTuple):
    value: float
    how: str
    known: bool = True

    def __str__(self) -> str:
        return show(self.value) if self.known else "not set"


def rounds(node: Node) -> Rounds:
    facts = node.facts
    files = [probe.read(_MAIN_FILE), probe.read_all(f"{_DROP_INS}/*.conf"), *map(probe.value, _UNCONFIGURED)]
    yield [*files, probe.read(f"{pam.DIRECTORY}/sshd"), *([_SSHD_SETTINGS] if facts.is_root else [])]
    yield from facts.needs(lambda: _why_unread(facts))
    if any(entry.domain != "*" for entry in _entries(facts)):
        yield from facts.needs(lambda: ceilings.of_daemon("sshd", "core", node))


@by_answers
def _why_unread(facts: Facts) -> tuple[str, str] | None:
    """Why the limits files have no say in a login, and the fix."""
    settings = facts.output(_SSHD_SETTINGS) if facts.is_root else None
    if settings and "usepam no" in settings.stdout.splitlines():
        return "sshd has UsePAM no", "set UsePAM yes in sshd_config"
    if not facts.file(f"{pam.DIRECTORY}/sshd"):
        return None
    arguments = pam.session_module(
        "pam_limits.so", "sshd", lambda path: file.text if (file := facts.file(path)) else ""
    )
    if arguments is None:
        return f"{pam.DIRECTORY}/sshd does not load pam_limits", "add `session required pam_limits.so` to it"
    if other := next((word for word in arguments if word.startswith("conf=")), None):
        raise NoEvidence(f"pam_limits is given {other}, which nodeproof does not follow", f"remove {other}")
    return None


@by_answers
def _entries(facts: Facts) -> list[Entry]:
    files = [file for file in (facts.file(_MAIN_FILE), *facts.files(f"{_DROP_INS}/*.conf")) if file]
    return [entry for file in files for entry in limits_conf.parse(file.text, file.path)]


@by_answers
def _standing(facts: Facts, item: str) -> dict[tuple[str, str], Entry]:
    """The last entry for each domain and side."""
    return {(entry.domain, side): entry for entry in _entries(facts) if entry.item == item for side in entry.sides}


def _inherited(item: str, side: str, facts: Facts) -> Given:
    """With no entry, a login keeps sshd's limit or is given init's. This session has the one, unless it is special."""
    value = min(limits_conf.of_process(facts.value(path) or "", item)[side] for path in _UNCONFIGURED)
    if not _why_unread(facts) and any(entry_side == side for _, entry_side in _standing(facts, item)):
        return Given(0, f"no PAM limits file sets the {side} limit for everyone", known=False)
    return Given(value, f"no PAM limits file sets the {side} limit, so logins get {show(value)}")


@by_answers
def _given(facts: Facts, item: str) -> dict[str, Given]:
    standing = {} if _why_unread(facts) else _standing(facts, item)
    return {
        side: Given(entry.value, f"{entry.file}:{entry.line} gives logins {show(entry.value)}")
        if (entry := standing.get(("*", side)))
        else _inherited(item, side, facts)
        for side in SIDES
    }


def _refused(item: str, node: Node, ceiling: ceilings.Ceiling) -> Entry | None:
    """An entry that the kernel will not take. pam_limits reads an unlimited nofile as fs.nr_open."""
    entry = None if _why_unread(node.facts) else _standing(node.facts, item).get(("*", "hard"))
    if entry and item == "nofile" and entry.value == UNLIMITED:
        entry = entry._replace(value=ceilings.running_nr_open(node))
    return entry if entry and entry.value > ceiling.value else None


def soft_limit(item: str, node: Node) -> Given:
    """What a shell on this node has, for a job to take along."""
    ceiling = ceilings.ceiling(item, "sshd", node)
    if entry := _refused(item, node, ceiling):
        return Given(0, f"{entry.file}:{entry.line} asks for {show(entry.value)} in vain, as {ceiling.cause}", False)
    lowest = min(_given(node.facts, item).values(), key=lambda given: given.value)
    return lowest if lowest.value <= ceiling.value else Given(ceiling.value, ceiling.cause)


def _raise_for_everyone(item: str, side: str, least: float, known: bool, node: Node) -> Edit:
    def same_setting(line: str) -> bool:
        entry = limits_conf.parse_line(line)
        return entry is not None and (entry.domain, entry.sides, entry.item) == ("*", (side,), item)

    if not known and (inherited := ceilings.of_daemon("sshd", item, node)):
        least = max(least, inherited[side])  # so that the new entry lowers nothing
    rival = _standing(node.facts, item).get(("*", side))
    rival_file = rival.file if rival and rival.file != _MAIN_FILE else None
    return winning_drop_in(_DROP_INS, rival_file, same_setting, f"* {side} {item} {show(least)}")


def judge(item: str, least: float, node: Node) -> Verdict:
    now = soft_limit(item, node)
    if now.value >= least:
        return worst(passed(show(now.value), now.how), at_next_boot(node, passed("")))
    actual = f"{now} at login"
    if unread := _why_unread(node.facts):
        return failed(actual, f"{unread[0]}, so logins get {show(now.value)}", unread[1])
    ceiling = ceilings.ceiling(item, "sshd", node, after_apply=True)
    if least > ceiling.value:
        return failed(actual, now.how if ceiling.cause in now.how else f"{now.how}, and {ceiling.cause}", ceiling.fix)
    if entry := _refused(item, node, ceiling):
        return failed(actual, now.how, f"lower {entry.file}:{entry.line}, or {ceiling.fix}")
    given = _given(node.facts, item)
    short = [side for side in SIDES if given[side].value < least]
    edits = tuple(_raise_for_everyone(item, side, least, given[side].known, node) for side in short)
    room = ceilings.make_room(item, max(least, min(given["hard"].value, ceiling.value)), node)
    remedy = room + Remedy(edits, "Users get the new limits at their next login.")
    return failed(actual, now.how, f"set it in {edits[0].path}" if edits else ceiling.fix, remedy)


def judge_exceptions(item: str, least: float, node: Node) -> Verdict:
    """An entry for a user, a group or a range of ids beats `*` wherever it stands."""
    verdicts = [passed("")]
    for (domain, _), entry in _standing(node.facts, item).items():
        if domain not in ("*", "root") and entry.value < least:
            open_range = re.fullmatch(r"([0-9]+):", domain)
            judged = failed if open_range and int(open_range[1]) <= _FIRST_USER else warned
            message = f"{entry.file}:{entry.line} gives {domain} only {show(entry.value)}, whatever `*` gets"
            fix = f"remove {entry.file}:{entry.line}, unless it is meant"
            verdicts.append(judged(f"{show(entry.value)} for {domain}", message, fix))
    return worst(*verdicts)
