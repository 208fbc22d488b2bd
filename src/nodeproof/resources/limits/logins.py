"""The limits of an ordinary user's SSH login. A real one has the last word; the files say why, and what to change."""

import re
from contextlib import suppress

from nodeproof import probe
from nodeproof.facts import Facts, NoEvidence
from nodeproof.facts.cache import by_answers
from nodeproof.formats import FormatError, limits_conf
from nodeproof.formats.limits_conf import SIDES, UNLIMITED, Entry, show
from nodeproof.resources import ssh_sessions
from nodeproof.resources.drop_ins import winning_drop_in
from nodeproof.resources.image import at_next_boot
from nodeproof.resources.kind import Node, Rounds
from nodeproof.resources.limits import ceilings, shells
from nodeproof.resources.limits.shells import Given
from nodeproof.resources.live_job import LiveJobSpec
from nodeproof.resources.remedy import Edit, Remedy
from nodeproof.resources.verdict import Verdict, failed, passed, warned, worst

_MAIN_FILE = "/etc/security/limits.conf"
_DROP_INS = "/etc/security/limits.d"
_UNCONFIGURED = ("/proc/self/limits", "/proc/1/limits")
_SSHD_SETTINGS = probe.run("sshd", "-T", "-C", "user=root,host=localhost,addr=127.0.0.1")
_FIRST_USER = 1000
_DOMAINS_OF_NOBODY = (shells.ANYONE, "@nobody", "@nogroup")
_EDIT_THE_SCRIPT = "raise or remove that `ulimit`; no PAM limits file can overrule it"


def _job_user(node: Node) -> str | None:
    user: str | None = node.role.spec("live_job", LiveJobSpec).user
    return user


def rounds(node: Node) -> Rounds:
    facts = node.facts
    files = [probe.read(_MAIN_FILE), probe.read_all(f"{_DROP_INS}/*.conf"), *map(probe.value, _UNCONFIGURED)]
    yield [*files, *ssh_sessions.PROBES, *([_SSHD_SETTINGS] if facts.is_root else [])]
    yield from facts.needs(lambda: _entries(facts))
    with suppress(NoEvidence, FormatError):  # judging meets it again
        yield from shells.rounds(facts, _pam_lines(facts), node.fleet.as_user)
        if user := _job_user(node):
            yield from shells.job_user_rounds(facts, _pam_lines(facts), user)
        if any(entry.domain != "*" for entry in _entries(facts)):
            yield from facts.needs(lambda: ceilings.of_daemon("sshd", "core", node))


@by_answers
def _why_unread(facts: Facts) -> tuple[str, str] | None:
    """Why the limits files have no say in a login, and the fix."""
    settings = facts.output(_SSHD_SETTINGS) if facts.is_root else None
    if settings and "usepam no" in settings.stdout.splitlines():
        return "sshd has UsePAM no", "set UsePAM yes in sshd_config"
    if ssh_sessions.calls(facts, "pam_limits.so") == []:
        return f"{ssh_sessions.STACK} does not load pam_limits", "add `session required pam_limits.so` to it"
    return None


def _calls(facts: Facts) -> list[list[str]]:
    return ssh_sessions.calls(facts, "pam_limits.so") or [[]]


def _pam_lines(facts: Facts) -> list[str]:
    return [] if _why_unread(facts) else [" ".join(arguments) for arguments in _calls(facts)]


def _own_file(arguments: list[str]) -> str | None:
    """With `conf=`, pam_limits reads that file and no other."""
    return next((word.removeprefix("conf=") for word in reversed(arguments) if word.startswith("conf=")), None)


@by_answers
def _entries(facts: Facts) -> list[Entry]:
    files = []
    for own_file in map(_own_file, _calls(facts)):
        files += [facts.file(own_file)] if own_file else [facts.file(_MAIN_FILE), *facts.files(f"{_DROP_INS}/*.conf")]
    return [entry for file in files if file for entry in limits_conf.parse(file.text, file.path)]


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


def _by_the_files(item: str, node: Node) -> Given:
    ceiling = ceilings.ceiling(item, "sshd", node)
    if entry := _refused(item, node, ceiling):
        return Given(0, f"{entry.file}:{entry.line} asks for {show(entry.value)} in vain, as {ceiling.cause}", False)
    lowest = min(_given(node.facts, item).values(), key=lambda given: given.value)
    return lowest if lowest.value <= ceiling.value else Given(ceiling.value, ceiling.cause)


@by_answers
def _measured(facts: Facts, item: str) -> Given | None:
    pam_lines = _pam_lines(facts)
    is_special = any(domain in _DOMAINS_OF_NOBODY for domain, _ in _standing(facts, item))
    real = None if is_special else shells.measured(item, facts, pam_lines)
    return real or shells.cap(item, facts, pam_lines)


def soft_limit(item: str, node: Node) -> Given:
    """What a shell on this node has, for a job to take along.

    The lower of the two: a command that SSH runs skips the start-up files, and so is not raised by them.
    """
    by_files, real = _by_the_files(item, node), _measured(node.facts, item)
    return real if real and real.value < by_files.value else by_files


def of_named_user(item: str, node: Node) -> Given | None:
    """What the login of `--as-user` has, by their own entries and dotfiles."""
    user = node.fleet.as_user
    return shells.measured(item, node.facts, _pam_lines(node.facts), user) if user else None


def _raise_for_everyone(item: str, side: str, least: float, known: bool, node: Node) -> Edit:
    def same_setting(line: str) -> bool:
        entry = limits_conf.parse_line(line)
        return entry is not None and (entry.domain, entry.sides, entry.item) == ("*", (side,), item)

    if not known and (inherited := ceilings.of_daemon("sshd", item, node)):
        least = max(least, inherited[side])  # so that the new entry lowers nothing
    rival = _standing(node.facts, item).get(("*", side))
    rival_file = rival.file if rival and rival.file.startswith(f"{_DROP_INS}/") else None
    return winning_drop_in(_DROP_INS, rival_file, same_setting, f"* {side} {item} {show(least)}")


def judge(item: str, least: float, node: Node) -> Verdict:
    by_files = _by_the_files(item, node)
    if by_files.value >= least:
        return worst(_judge_real_login(item, least, node), at_next_boot(node, passed("")))
    with suppress(NoEvidence, FormatError):  # the files are wrong either way
        if (cap := shells.cap(item, node.facts, _pam_lines(node.facts))) and cap.value < least:
            return failed(f"{soft_limit(item, node)} at login", f"{cap.how}; {by_files.how}", _EDIT_THE_SCRIPT)
    return _judge_short_files(item, least, by_files, node)


def _judge_real_login(item: str, least: float, node: Node) -> Verdict:
    now = soft_limit(item, node)
    if now.value >= least:
        user = _job_user(node)
        given = shells.of_job_user(item, node.facts, _pam_lines(node.facts), user) if user else None
        if given and given.value < least:
            return failed(f"{given} at login", f"for {user}, {given.how}", _EDIT_THE_SCRIPT)
        return passed(show(now.value), now.how)
    by_script = shells.cap(item, node.facts, _pam_lines(node.facts))
    fix = _EDIT_THE_SCRIPT if by_script else f"look at each pam_limits line of {ssh_sessions.STACK}, and at its files"
    return failed(f"{now} at login", now.how, fix)


def judge_named_user(item: str, least: float, node: Node) -> Verdict:
    """A warning, since one user's dotfiles must not drain a node."""
    given, user = of_named_user(item, node), node.fleet.as_user
    if not given or given.value >= min(least, soft_limit(item, node).value):
        return passed("")
    return warned(f"{given} for {user}", f"for {user}, {given.how}", "change that, unless it is meant")


def _judge_short_files(item: str, least: float, now: Given, node: Node) -> Verdict:
    actual = f"{now} at login"
    if unread := _why_unread(node.facts):
        return failed(actual, f"{unread[0]}, so logins get {show(now.value)}", unread[1])
    if own_file := _own_file(_calls(node.facts)[-1]):
        return failed(actual, now.how, f"set it in {own_file}, which {ssh_sessions.STACK} has pam_limits read last")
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
