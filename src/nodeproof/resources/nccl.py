"""The NCCL library's version, and /etc/nccl.conf."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import AfterValidator

from nodeproof import probe
from nodeproof.agent.nccl_settings import conf_entries
from nodeproof.facts import Facts
from nodeproof.formats import nvidia
from nodeproof.formats.lines import append_line, split_lines
from nodeproof.resources.kind import Kind, Node, Rounds
from nodeproof.resources.remedy import Edit, Remedy
from nodeproof.resources.schema import AbsolutePath, Line, Schema, Versions
from nodeproof.resources.verdict import Finding, Verdict, attempt, failed, passed

CONF = "/etc/nccl.conf"


def _setting_name(name: str) -> str:
    if not re.fullmatch(r"[A-Z][A-Z0-9_]*", name):
        raise ValueError(f"'{name}' is not a setting's name, such as NCCL_SOCKET_IFNAME")
    return name


class NcclSpec(Schema):
    version: Versions | None = None
    library: AbsolutePath | None = None
    """Left out, the one that the loader finds, or else the one in NVIDIA's wheel for the node's Python."""
    conf: dict[Annotated[str, AfterValidator(_setting_name)], Line] = {}
    """Lines of /etc/nccl.conf. Other lines are left alone."""


def _library_probe(spec: NcclSpec, node: Node) -> probe.Probe:
    return probe.script("cuda", "nccl", *filter(None, [spec.library]), user=node.fleet.as_user)


class Nccl(Kind[NcclSpec]):
    key = "nccl"
    schema = NcclSpec

    def collect(self, spec: NcclSpec, node: Node) -> Rounds:
        yield [probe.read(CONF), *([_library_probe(spec, node)] if spec.version else [])]

    def judge(self, spec: NcclSpec, node: Node) -> Iterator[Finding]:
        if spec.version:
            yield Finding("nccl.version", str(spec.version), attempt(_judge_version, spec, node))
        for name, value in spec.conf.items():
            yield Finding(f"nccl.conf.{name}", value, attempt(_judge_setting, name, value, node.facts))


def _judge_version(spec: NcclSpec, node: Node) -> Verdict:
    assert spec.version
    library = node.facts.json(_library_probe(spec, node))
    fix = f"install NCCL {spec.version}, or name the one that jobs use in nccl.library"
    if "problem" in library:
        return failed("absent", f"NCCL does not load: {library['problem']}", fix)
    version = nvidia.nccl_version(library["version"])
    if version in spec.version:
        return passed(version, library["path"])
    return failed(version, f"{library['path']} is {version}", fix)


def with_setting(text: str, name: str, value: str) -> str:
    """The first line for a name wins, so that is the one to replace. It stays as a comment."""
    lines = split_lines(text)
    for number, found, old in conf_entries(text):
        if found == name:
            if old != value:
                lines[number - 1] = f"# was: {name}={old}\n{name}={value}\n"
            return "".join(lines)
    return append_line(text, f"{name}={value}")


def _judge_setting(name: str, value: str, facts: Facts) -> Verdict:
    file = facts.file(CONF)
    entries = list(conf_entries(file.text if file else ""))
    number, found = next(((number, found) for number, key, found in entries if key == name), (0, None))
    hidden = file is not None and not file.mode & 0o004
    if found == value and not hidden:
        return passed(value, f"{CONF}:{number}")
    actual = "not set" if found is None else found if found == found.strip() else repr(found)
    message = f"{CONF} does not set it" if found is None else f"{CONF}:{number} sets {actual}"
    if found == value:
        message = f"users cannot read {CONF}, so their jobs do not get it"
    elif found is None and (near := [number for number, key, _ in entries if key.split()[-1:] == [name]]):
        message += f" (NCCL does not understand line {near[0]}: it takes NAME=value, with no spaces or `export`)"
    edit = Edit(CONF, lambda text: with_setting(text, name, value), file.mode | 0o044 if file and hidden else None)
    remedy = Remedy((edit,), "New jobs get the NCCL setting, unless their environment overrides it.")
    return failed(actual, message, f"put {name}={value} in {CONF}, readable by everyone", remedy)
