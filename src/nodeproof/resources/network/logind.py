"""logind's RemoveIPC, which deletes a user's shared memory, that of running jobs too, when their last login ends."""

import re
from typing import NamedTuple

from nodeproof import probe
from nodeproof.facts import Facts, File
from nodeproof.formats import modprobe
from nodeproof.formats.lines import split_lines
from nodeproof.resources import ssh_sessions
from nodeproof.resources.kind import Rounds
from nodeproof.resources.verdict import Verdict, passed, warned
from nodeproof.results import Status

_DAEMON = "systemd-logind"
_DIRECTORIES = ("/etc/systemd", "/run/systemd", "/usr/local/lib/systemd", "/usr/lib/systemd")
_MAIN_FILES = [f"{directory}/logind.conf" for directory in _DIRECTORIES]
_DROP_INS = [f"{path}.d/*.conf" for path in _MAIN_FILES]
_PROPERTY = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager", "RemoveIPC")
_RUNNING_VALUE = probe.run("busctl", "--auto-start=no", "get-property", *_PROPERTY, timeout=10)
_BOOLEANS = dict.fromkeys(("1", "yes", "y", "true", "t", "on"), True) | dict.fromkeys(
    ("0", "no", "n", "false", "f", "off"), False
)
_FIX = "set RemoveIPC=no under [Login] in /etc/systemd/logind.conf.d/zz-jobs.conf, and restart systemd-logind"
PROBES = (probe.processes(_DAEMON),)


class _Setting(NamedTuple):
    removes: bool
    place: str


def rounds(facts: Facts) -> Rounds:
    """Once PROBES are answered."""
    if facts.pids(_DAEMON):
        yield [_RUNNING_VALUE, *map(probe.read, _MAIN_FILES), *map(probe.read_all, _DROP_INS), *ssh_sessions.PROBES]
        yield from facts.needs(lambda: ssh_sessions.calls(facts, "pam_systemd.so"))


def _main_file(facts: Facts) -> File | None:
    return next(filter(None, map(facts.file, _MAIN_FILES)), None)


def _saved(facts: Facts) -> _Setting | None:
    drop_ins = {file.path: file for pattern in _DROP_INS for file in facts.files(pattern)}
    files = [_main_file(facts), *(drop_ins[path] for path in modprobe.reading_order(drop_ins))]
    found = None
    for file in filter(None, files):
        section = ""
        for number, line in enumerate(map(str.strip, split_lines(file.text)), 1):
            name, _, value = (part.strip() for part in line.partition("="))
            if line.startswith("["):
                section = line
            elif section == "[Login]" and name == "RemoveIPC" and value.lower() in _BOOLEANS:
                found = _Setting(_BOOLEANS[value.lower()], f"{file.path}:{number}")
    return found


def _removes_by_default(facts: Facts) -> bool:
    """Distributions differ, and each shows its default as a comment in the file that it ships."""
    file = _main_file(facts)
    return not (file and re.search(r"^#RemoveIPC=no$", file.text, re.MULTILINE))


def _running_value(facts: Facts) -> bool | None:
    """Older versions do not tell."""
    output = facts.output(_RUNNING_VALUE)
    return {"b true": True, "b false": False}.get(output.stdout.strip()) if output else None


def judge(facts: Facts) -> Verdict:
    if not facts.pids(_DAEMON):
        return Verdict(Status.SKIP, message="logind is not running")
    if ssh_sessions.calls(facts, "pam_systemd.so") == []:
        return passed("kept", f"{ssh_sessions.STACK} does not load pam_systemd, so logind never sees a login end")
    saved, running = _saved(facts), _running_value(facts)
    if running is None:
        running = saved.removes if saved else _removes_by_default(facts)
    harm = "logind deletes a user's files in /dev/shm, also a running job's, when their last login here ends"
    if saved and saved.removes:
        return warned("yes" if running else "yes at its next start", f"{harm} ({saved.place})", _FIX)
    if running and saved:
        return warned("yes", f"{harm}; it has not read {saved.place}", "systemctl restart systemd-logind")
    if running:
        return warned("yes", f"{harm} (its default)", _FIX)
    return passed("no")
