"""Kernel parameters: the running value, the value after the next boot, and the value after `sysctl --system`."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

from pydantic import PlainValidator

from nodeproof import probe
from nodeproof.facts import Facts, File, NoEvidence
from nodeproof.formats import FormatError, sysctl_conf
from nodeproof.formats.intervals import parse_ports
from nodeproof.formats.lines import comment_out, words
from nodeproof.formats.sysctl_conf import DIRECTORIES, LEGACY_FILE, Assignment
from nodeproof.formats.wording import counted
from nodeproof.resources.drop_ins import winning_drop_in
from nodeproof.resources.image import Outlook, outlook_of
from nodeproof.resources.kind import Kind, Node, Rounds
from nodeproof.resources.remedy import Edit, Remedy, SetValue
from nodeproof.resources.schema import BadKey, one_line, port_list, port_range, scalars
from nodeproof.resources.verdict import Finding, Verdict, attempt, failed, no_evidence, only_later, passed, worst

PORT_RANGE = "net.ipv4.ip_local_port_range"
RESERVED_PORTS = "net.ipv4.ip_local_reserved_ports"
_UNPRIVILEGED_START = "net.ipv4.ip_unprivileged_port_start"
_FLAGS = {"true": "1", "yes": "1", "on": "1", "false": "0", "no": "0", "off": "0"}


def _value(key: str, written: Any) -> str:
    if key == PORT_RANGE:
        return "{} {}".format(*port_range(written))
    if key == RESERVED_PORTS:
        return str(port_list(written))
    value = one_line(" ".join(scalars(written))).replace("\t", " ")
    if value[:1].isdigit() and (size := re.search(r"(?<!\S)[0-9.]+ ?[KMGT](i?B)?(?!\S)", value, re.IGNORECASE)):
        # Some count bytes, some KiB and some pages, so it cannot be converted.
        raise ValueError(
            f"the kernel takes no units, as in '{size[0]}'; write the number that `sysctl {key}` would show"
        )
    return _FLAGS.get(value.lower(), value) if getattr(written, "plain", False) else value


def _settings(written: Any) -> dict[str, str]:
    if not isinstance(written, dict):
        raise ValueError("expected a map like `vm.swappiness: 10`")
    settings: dict[str, str] = {}
    for name, value in written.items():
        path = sysctl_conf.key_to_path(name)
        if not re.fullmatch(r"\w[\w-]*(/\w[\w.@:-]*)+", path, re.ASCII):
            raise BadKey(name, f"'{name}' is not a kernel parameter's name, such as vm.swappiness")
        if (key := sysctl_conf.path_to_key(path)) in settings:
            raise BadKey(name, f"{key} is given twice, in two spellings")
        try:
            settings[key] = _value(key, value)
        except ValueError as error:
            raise BadKey(name, f"{key}: {error}") from None
    if PORT_RANGE in settings and _UNPRIVILEGED_START not in settings and int(settings[PORT_RANGE].split()[0]) < 1024:
        raise BadKey(PORT_RANGE, f"the kernel refuses a {PORT_RANGE} that starts below 1024")
    return settings


def _number(word: str) -> int | str:
    """As the kernel reads it: 0x for hexadecimal, a leading 0 for octal."""
    try:
        return int(word, 8) if re.fullmatch(r"0[0-7]+", word) else int(word, 0)
    except ValueError:
        return word


def _same(key: str, one: str, other: str) -> bool:
    if key == RESERVED_PORTS:
        try:
            return parse_ports(one, lowest=0) == parse_ports(other, lowest=0)
        except FormatError:
            return False
    return list(map(_number, words(one))) == list(map(_number, words(other)))


def _miscounted(running: str, wanted: str) -> bool:
    """The kernel takes too few numbers, or too many, without complaint, and then never shows what was written."""
    has, gets = running.split(), wanted.split()
    return bool(has) and len(has) != len(gets) and all(isinstance(_number(word), int) for word in has + gets)


@lru_cache(maxsize=4096)
def proc_path(key: str) -> str:
    return f"/proc/sys/{sysctl_conf.key_to_path(key)}"


class _Files:
    """Assignments in the order they are applied, arranged so that looking up one key does not go through them all."""

    def __init__(self, files: tuple[tuple[str, str, str], ...]) -> None:
        self._explicit: dict[str, list[Assignment]] = defaultdict(list)
        self._globs: list[Assignment] = []
        self.last_to_name: dict[str, str] = {}
        """For each key's path, the last file that has a say."""
        for name, shown_as, text in files:
            for assignment in sysctl_conf.parse(text, shown_as):
                is_glob = any(sign in assignment.path for sign in "*?[")
                (self._globs if is_glob else self._explicit[assignment.path]).append(assignment)
                self.last_to_name[assignment.path] = name

    def about(self, path: str) -> list[Assignment]:
        return [*self._globs, *self._explicit.get(path, ())]


# Nodes with the same files get the same object, by which their findings are remembered.
_files = lru_cache(maxsize=64)(_Files)


class _Saved(NamedTuple):
    """systemd never reads /etc/sysctl.conf, but for a symlink to it; procps reads it last. So the two can differ."""

    drop_ins: _Files | NoEvidence
    lasting: _Files | NoEvidence
    """Without those in /run. A boot empties it, though a program may write them again."""
    legacy: _Files | NoEvidence


def _is_in_run(file: File) -> bool:
    return file.path.startswith("/run/") or file.target.startswith("/run/")


def _saved(facts: Facts) -> _Saved:
    def drop_ins(lasting: bool) -> Iterator[tuple[str, str, str]]:
        found = (file for directory in DIRECTORIES for file in facts.files(f"{directory}/*.conf"))
        files = {file.path: file for file in found if not (lasting and _is_in_run(file))}
        yield from ((path, files[path].target, files[path].text) for path in sysctl_conf.boot_order(files))

    def legacy() -> Iterator[tuple[str, str, str]]:
        if file := facts.file(LEGACY_FILE):
            yield LEGACY_FILE, LEGACY_FILE, file.text

    def read(files: Iterator[tuple[str, str, str]]) -> _Files | NoEvidence:
        try:
            return _files(tuple(files))
        except NoEvidence as error:
            return NoEvidence(str(error), error.fix)  # without its traceback, which holds the node's facts

    return _Saved(read(drop_ins(lasting=False)), read(drop_ins(lasting=True)), read(legacy()))


def _known(files: _Files | NoEvidence) -> _Files:
    if isinstance(files, NoEvidence):
        raise NoEvidence(str(files), files.fix)
    return files


class Sysctl(Kind[dict[str, str]]):
    key = "sysctl"
    schema = Annotated[dict[str, str], PlainValidator(_settings)]
    accumulating = ((RESERVED_PORTS,),)

    def collect(self, spec: dict[str, str], node: Node) -> Rounds:
        saved = [probe.read(LEGACY_FILE), *(probe.read_all(f"{directory}/*.conf") for directory in DIRECTORIES)]
        yield saved + [probe.value(proc_path(key)) for key in spec]

    def judge(self, spec: dict[str, str], node: Node) -> Iterator[Finding]:
        saved, outlook = _saved(node.facts), outlook_of(node)
        for key, wanted in spec.items():
            try:
                running = node.facts.value(proc_path(key))
            except NoEvidence as error:
                yield Finding(f"sysctl.{key}", wanted, no_evidence(error))
            else:
                yield _finding(key, wanted, running, saved, outlook)


@lru_cache(maxsize=4096)
def _finding(key: str, wanted: str, running: str | None, saved: _Saved, outlook: Outlook) -> Finding:
    return Finding(f"sysctl.{key}", wanted, attempt(_judge, key, wanted, running, saved, outlook))


def _judge(key: str, wanted: str, running: str | None, saved: _Saved, outlook: Outlook) -> Verdict:
    if running is None:
        return failed("absent", "this kernel has no such parameter", "correct its name, or load the module that has it")
    shown = " ".join(running.split()) or "empty"
    if key != RESERVED_PORTS and wanted and _miscounted(running, wanted):
        message = f"it takes {counted(len(running.split()), 'number')}, and the role gives {len(wanted.split())}"
        return failed(shown, message, "correct the role")
    now = passed(shown)
    if not _same(key, running, wanted):
        change = Remedy((SetValue(proc_path(key), running, wanted),), _effect(key, running, wanted))
        quoted = wanted.replace("'", "'\\''")
        now = failed(shown, f"the kernel has {shown}", f"sysctl -w {key}='{quoted}'", change)
    at_boot, at_reload = (attempt(view, key, wanted, shown, saved) for view in (_after_boot, _after_reload))
    return worst(now, outlook.temper(at_boot), only_later(at_reload))


def _effect(key: str, running: str, wanted: str) -> str:
    if key == RESERVED_PORTS and (released := parse_ports(running, lowest=0) - parse_ports(wanted)):
        return f"Ports {released} will no longer be reserved; add them to the role if a service needs them."
    return ""


def _assigns(line: str, key: str) -> str | None:
    assignment = sysctl_conf.parse_line(line)
    return assignment.value if assignment and assignment.path == sysctl_conf.key_to_path(key) else None


def _winner(path: str, *in_order: _Files) -> Assignment | None:
    return sysctl_conf.winner(path, {"": [assignment for files in in_order for assignment in files.about(path)]})


def _after_boot(key: str, wanted: str, running: str, saved: _Saved) -> Verdict:
    path, views = sysctl_conf.key_to_path(key), (_known(saved.drop_ins), _known(saved.lasting))
    winners = [_winner(path, files) for files in views]
    wrong = [each for each in winners if not (each and _same(key, each.value or "", wanted))]
    winner = wrong[0] if wrong else winners[-1]
    if winner and not wrong:
        return passed(running, f"set at boot by {winner.file}:{winner.line}")
    rival = max((files.last_to_name.get(path, "") for files in views), key=posixpath.basename)
    edit = winning_drop_in(DIRECTORIES[0], rival, lambda line: _assigns(line, key) is not None, f"{key} = {wanted}")
    if winner:
        actual = f"{winner.value} after the next boot"
        message = f"{winner.file}:{winner.line} sets {winner.value} at the next boot"
    else:
        actual, message = "not set after the next boot", "no file sets it at the next boot"
        if fleeting := winners[0]:
            message += f" ({fleeting.file} does not outlast one)"
        elif unread := _winner(path, _known(saved.legacy)):
            message += f" (systemd does not read {unread.file}:{unread.line})"
    return failed(actual, message, f"set it in {edit.path}", Remedy((edit,)))


def _after_reload(key: str, wanted: str, running: str, saved: _Saved) -> Verdict:
    path, drop_ins, legacy = sysctl_conf.key_to_path(key), _known(saved.drop_ins), _known(saved.legacy)
    winner = _winner(path, drop_ins, legacy)
    if not winner or winner not in legacy.about(path) or _same(key, winner.value or "", wanted):
        return passed(running)
    if winner.path != path:
        return passed(running)  # a glob, which yields to the explicit line that _after_boot asks for

    def contradicts(line: str) -> bool:
        return (value := _assigns(line, key)) is not None and not _same(key, value, wanted)

    return failed(
        f"{winner.value} after `sysctl --system`",
        f"{winner.file}:{winner.line} wins under `sysctl --system`",
        f"comment out {winner.file}:{winner.line}",
        Remedy((Edit(LEGACY_FILE, lambda text: comment_out(text, contradicts)),)),
    )
