"""Resource limits, as a login gets them through PAM and as a job gets them from slurmd."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import PlainValidator

from nodeproof import probe
from nodeproof.errors import did_you_mean
from nodeproof.facts import Facts
from nodeproof.formats import limits_conf
from nodeproof.formats.limits_conf import RESOURCES, UNLIMITED, Entry, show
from nodeproof.resources.drop_ins import winning_drop_in
from nodeproof.resources.kind import Kind, Node, Rounds
from nodeproof.resources.remedy import Edit, Remedy
from nodeproof.resources.schema import BadKey, scalar
from nodeproof.resources.verdict import Finding, Verdict, attempt, failed, passed, warned, worst

_MAIN_FILE = "/etc/security/limits.conf"
_DROP_INS = "/etc/security/limits.d"
_MOST_FILES = "/proc/sys/fs/nr_open"
_KIB_IN = {"": 1, "k": 1, "m": 1 << 10, "g": 1 << 20, "t": 1 << 30}


def _limit(item: str, written: Any) -> float:
    text = scalar(written).lower()
    if text in ("unlimited", "infinity", "-1"):
        if item == "nofile":
            raise ValueError("the kernel has no unlimited for open files; give a number, such as 1048576")
        return UNLIMITED
    size = re.fullmatch(r"([0-9]{1,15})\s*(?:([kmgt])(?:i?b)?)?", text)
    if not size or (size[2] and RESOURCES[item].unit == 1):
        raise ValueError(f"'{written}' is not a number or `unlimited`")
    return int(size[1]) * _KIB_IN[size[2] or ""]


def _limits(written: Any) -> dict[str, float]:
    if not isinstance(written, dict):
        raise ValueError("expected a map like `memlock: unlimited`")
    limits = {}
    for item, value in written.items():
        if item not in RESOURCES:
            raise BadKey(item, f"unknown limit '{item}'{did_you_mean(item, RESOURCES)}")
        try:
            limits[str(item)] = _limit(item, value)
        except ValueError as error:
            raise BadKey(item, f"{item}: {error}") from None
    return limits


class Limits(Kind[dict[str, float]]):
    key = "limits"
    schema = Annotated[dict[str, float], PlainValidator(_limits)]

    def collect(self, spec: dict[str, float], node: Node) -> Rounds:
        files = [probe.read(_MAIN_FILE), probe.read_all(f"{_DROP_INS}/*.conf"), probe.value(_MOST_FILES)]
        yield [*files, probe.processes("slurmd")]
        yield [probe.value(f"/proc/{pid}/limits") for pid in node.facts.pids("slurmd")[:1]]

    def judge(self, spec: dict[str, float], node: Node) -> Iterator[Finding]:
        for item, least in spec.items():
            views = (attempt(view, item, least, node) for view in (_at_login, _for_some_accounts, _under_slurmd))
            expected = "unlimited" if least == UNLIMITED else f"at least {show(least)}"
            yield Finding(f"limits.{item}", expected, worst(*views))


def _standing(facts: Facts, item: str) -> dict[tuple[str, str], Entry]:
    """The last entry for each domain and side."""
    files = [file for file in (facts.file(_MAIN_FILE), *facts.files(f"{_DROP_INS}/*.conf")) if file]
    entries = (entry for file in files for entry in limits_conf.parse(file.text, file.path) if entry.item == item)
    return {(entry.domain, side): entry for entry in entries for side in entry.sides}


def _raise_for_everyone(item: str, side: str, least: float, rival: Entry | None) -> Edit:
    def same_setting(line: str) -> bool:
        entry = limits_conf.parse_line(line)
        return entry is not None and (entry.domain, entry.sides, entry.item) == ("*", (side,), item)

    rival_file = rival.file if rival and rival.file != _MAIN_FILE else None
    return winning_drop_in(_DROP_INS, rival_file, same_setting, f"* {side} {item} {show(least)}")


def _at_login(item: str, least: float, node: Node) -> Verdict:
    standing = _standing(node.facts, item)
    entries = {side: standing.get(("*", side)) for side in ("soft", "hard")}
    short = {side: entry for side, entry in entries.items() if not entry or entry.value < least}
    found = [entry for entry in entries.values() if entry]
    if not short:
        return passed(show(min(entry.value for entry in found)), f"set by {found[0].file}:{found[0].line}")
    lowest = min((entry for entry in short.values() if entry), key=lambda entry: entry.value, default=None)
    actual = show(lowest.value) if lowest else "not set"
    message = f"no PAM limits file sets the {' or '.join(short)} limit for everyone"
    if lowest:
        message = f"{lowest.file}:{lowest.line} gives logins {actual}"
    if item == "nofile" and least > (most := int(node.facts.value(_MOST_FILES) or 1 << 20)):
        # pam_limits would fail the session, and nobody could log in.
        return failed(actual, f"{message}, and fs.nr_open allows only {most}", "raise sysctl fs.nr_open first")
    edits = tuple(_raise_for_everyone(item, side, least, entry) for side, entry in short.items())
    return failed(
        actual, message, f"set it in {edits[0].path}", Remedy(edits, "Users get the new limits at their next login.")
    )


def _for_some_accounts(item: str, least: float, node: Node) -> Verdict:
    for (domain, _), entry in _standing(node.facts, item).items():
        if domain not in ("*", "root") and entry.value < least:
            message = f"{entry.file}:{entry.line} gives {domain} only {show(entry.value)}, whatever `*` gets"
            return warned(f"{show(entry.value)} for {domain}", message, "remove that line, unless it is meant")
    return passed("")


def _under_slurmd(item: str, least: float, node: Node) -> Verdict:
    for pid in node.facts.pids("slurmd")[:1]:
        hard = limits_conf.of_process(node.facts.value(f"/proc/{pid}/limits") or "", item)["hard"]
        if hard < least:
            return failed(
                f"{show(hard)} in jobs",
                f"the running slurmd has a hard limit of {show(hard)}, and no job can have more",
                f"set Limit{item.upper()} in slurmd's systemd unit, and restart slurmd",
            )
    return passed("")
