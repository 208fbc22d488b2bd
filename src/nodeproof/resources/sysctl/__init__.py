"""Kernel parameters: the running value, the value after the next boot, and the value after `sysctl --system`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain

from nodeproof import probe
from nodeproof.facts import NoEvidence
from nodeproof.formats.intervals import parse_ports
from nodeproof.formats.sysctl_conf import DIRECTORIES, LEGACY_FILE, key_to_path
from nodeproof.formats.wording import counted
from nodeproof.resources.descriptions import described_in
from nodeproof.resources.image import Outlook, outlook_of
from nodeproof.resources.kind import Kind, Node, Rounds
from nodeproof.resources.remedy import Remedy, SetValue
from nodeproof.resources.sysctl import late_modules, saved, tuned
from nodeproof.resources.sysctl.saved import Saved
from nodeproof.resources.sysctl.spec import PORT_RANGE, RESERVED_PORTS, SysctlSpec, miscounted, proc_path, same
from nodeproof.resources.verdict import Finding, Verdict, attempt, failed, no_evidence, only_later, passed, worst
from nodeproof.results import Status

__all__ = ["PORT_RANGE", "RESERVED_PORTS", "Sysctl", "proc_path"]


class Sysctl(Kind[dict[str, str]]):
    """Kernel parameters, now and at the next boot."""

    key = "sysctl"
    check_descriptions = described_in(__file__, "checks.yml")
    schema = SysctlSpec
    accumulating = ((RESERVED_PORTS,),)

    def collect(self, spec: dict[str, str], node: Node) -> Rounds:
        files = [probe.read(LEGACY_FILE), *(probe.read_all(f"{directory}/*.conf") for directory in DIRECTORIES)]
        of_tuned = tuned.rounds(node.facts)
        yield chain(files, (probe.value(proc_path(key)) for key in spec), late_modules.probes(spec), next(of_tuned))
        yield from of_tuned

    def judge(self, spec: dict[str, str], node: Node) -> Iterator[Finding]:
        files, outlook = saved.of_node(node.facts), outlook_of(node)
        for key, wanted in spec.items():
            try:
                running = node.facts.value(proc_path(key))
            except NoEvidence as error:
                yield Finding(f"sysctl.{key}", wanted, no_evidence(error))
                continue
            finding = _finding(key, wanted, running, files, outlook)
            if running is not None and outlook.files_last and (module := late_modules.module_of(key)):
                late = attempt(late_modules.judge, module, node.facts)
                finding = replace(finding, verdict=worst(finding.verdict, late))
            yield finding


@lru_cache(maxsize=4096)
def _finding(key: str, wanted: str, running: str | None, files: Saved, outlook: Outlook) -> Finding:
    return Finding(f"sysctl.{key}", wanted, attempt(_judge, key, wanted, running, files, outlook))


def _judge(key: str, wanted: str, running: str | None, files: Saved, outlook: Outlook) -> Verdict:
    if running is None:
        module = late_modules.module_of(key)
        fix = f"correct its name, or load {module or 'the module that has it'}"
        return failed("absent", "this kernel has no such parameter", fix)
    shown = " ".join(running.split()) or "empty"
    if key != RESERVED_PORTS and wanted and miscounted(running, wanted):
        message = f"it takes {counted(len(running.split()), 'number')}, and the role gives {len(wanted.split())}"
        return failed(shown, message, "correct the role")
    at_boot, at_reload = (attempt(view, key, wanted, shown, files) for view in (saved.after_boot, saved.after_reload))
    now = passed(shown)
    if not same(key, running, wanted):
        change = Remedy((SetValue(proc_path(key), running, wanted),), _effect(key, running, wanted))
        quoted = wanted.replace("'", "'\\''")
        now = failed(
            shown, f"the kernel has {shown}{_origin(key, running, files)}", f"sysctl -w {key}='{quoted}'", change
        )
    verdict = worst(now, outlook.temper(at_boot), only_later(at_reload))
    if outlook.files_last and at_boot.status is Status.FAIL and not at_boot.remedy:
        return replace(verdict, remedy=Remedy())  # tuned would put its own value back
    return verdict


def _origin(key: str, running: str, files: Saved) -> str:
    setting = files.tuned.setting(key_to_path(key)) if isinstance(files.tuned, tuned.Tuned) else None
    if setting and same(key, setting.value.lstrip("<>"), running):
        return f", from the tuned profile {setting.profile} ({setting.place})"
    return ""


def _effect(key: str, running: str, wanted: str) -> str:
    if key == RESERVED_PORTS and (released := parse_ports(running, lowest=0) - parse_ports(wanted)):
        return f"Ports {released} will no longer be reserved; add them to the role if a service needs them."
    return ""
