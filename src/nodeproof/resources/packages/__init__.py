"""Packages: present, absent or in a range, and held. All that is wrong on a node is fixed in one transaction."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, cmp_to_key, partial

from nodeproof import probe
from nodeproof.facts import NoEvidence, NotCollected
from nodeproof.formats import FormatError
from nodeproof.formats.package_tools import Move
from nodeproof.formats.package_versions import compare
from nodeproof.resources.descriptions import described_in
from nodeproof.resources.image import is_stateless
from nodeproof.resources.kind import Kind, Node, Rounds, matches_any
from nodeproof.resources.packages.apt import Apt
from nodeproof.resources.packages.dnf import Dnf
from nodeproof.resources.packages.dnf5 import Dnf5
from nodeproof.resources.packages.manager import Manager, Unsolvable
from nodeproof.resources.packages.spec import DISRUPTIONS, PackageSpec, PackagesSchema, usual_disruption
from nodeproof.resources.remedy import Command, Guard, Reboot, Remedy
from nodeproof.resources.verdict import Finding, Verdict, attempt, failed, passed
from nodeproof.results import Status
from nodeproof.transport.answers import Disruption

_OS_RELEASE = "/etc/os-release"
_DNF = "/usr/bin/dnf"
_MANAGERS: dict[str, type[Manager]] = {"debian": Apt, "ubuntu": Apt, "rhel": Dnf, "fedora": Dnf, "centos": Dnf}
_MANAGERS |= {"rocky": Dnf, "almalinux": Dnf, "ol": Dnf, "amzn": Dnf}
_WAY_IN = ("openssh-server", "sudo", "python3", "platform-python")


class _Packages:
    def __init__(self, spec: dict[str, PackageSpec], node: Node) -> None:
        self.spec, self.node = spec, node

    def _has_dnf5(self) -> bool:
        try:
            program = self.node.facts.file(_DNF, probe.stat)
        except NotCollected:
            return False  # a run from before dnf 5 was told apart
        return program is not None and program.target.endswith("/dnf5")

    @cached_property
    def manager(self) -> Manager:
        release = self.node.facts.value(_OS_RELEASE) or ""
        systems = re.findall(r"[\w-]+", " ".join(re.findall(r"^ID(?:_LIKE)?=(.*)", release, re.MULTILINE)))
        for system in systems:
            if system in _MANAGERS:
                kind = Dnf5 if _MANAGERS[system] is Dnf and self._has_dnf5() else _MANAGERS[system]
                return kind(sorted(self.spec), self.node.facts)
        raise NoEvidence(f"{_OS_RELEASE} names no system with apt or dnf", "judge its packages with `commands`")

    def _fits(self, name: str, version: str | None) -> bool:
        wanted = self.spec[name]
        if version is None or wanted.state == "absent":
            return version is None and wanted.state == "absent"
        return not wanted.version or wanted.version.admits(version, self.manager.order)

    def _newest(self, versions: Sequence[str]) -> str:
        return max(versions, key=cmp_to_key(partial(compare, order=self.manager.order)))

    def _is_right(self, name: str) -> bool:
        installed = self.manager.installed[name]
        for package in installed:
            if not package.flaw and self._fits(name, package.version):
                return True
        return not installed and self._fits(name, None)

    @cached_property
    def _to_fix(self) -> list[str]:
        """A package that apply must leave alone may not ride along with the others."""
        wrong = (name for name in sorted(self.spec) if not self._is_right(name))
        free = (name for name in wrong if not matches_any(f"packages.{name}", self.node.role.check_only))
        return [name for name in free if self.node.fleet.wants(f"packages.{name}")]

    def _unconfigured(self, name: str) -> str | None:
        """The right version, if it is unpacked already."""
        whole = (package.version for package in self.manager.installed[name] if package.flaw != "half-installed")
        return next((version for version in whole if self._fits(name, version)), None)

    def _sought(self) -> list[str]:
        return [name for name in self._to_fix if self.spec[name].state == "present" and not self._unconfigured(name)]

    def _choose(self, fresh: bool) -> dict[str, str | None]:
        sought = self._sought()
        targets = {name: self._unconfigured(name) for name in self._to_fix if name not in sought}
        for name, offers in (self.manager.offers(sought, fresh) if sought else {}).items():
            fitting = {v: rank for v, rank in offers.items() if name in sought and rank >= 0 and self._fits(name, v)}
            # Without a range it is the manager's own choice. With one, backports come last.
            floor = 101 if self.spec.get(name, PackageSpec()).version else max(fitting.values(), default=0)
            if fitting:
                targets[name] = self._newest([v for v, rank in fitting.items() if rank >= floor] or list(fitting))
        return dict(sorted(targets.items()))

    @cached_property
    def _fresh(self) -> bool:
        """Repositories are contacted only if the node's own lists fall short."""
        return len(self._choose(fresh=False)) < len(self._to_fix)

    @cached_property
    def targets(self) -> dict[str, str | None]:
        return self._choose(self._fresh)

    def _refuse_side_effects(self, moves: Sequence[Move]) -> None:
        for name, version in self.targets.items():
            if not any((move.name, move.new) == (name, version) for move in moves):
                raise Unsolvable(f"the package manager would not {'install' if version else 'remove'} {name}")
        for move in moves:
            if move.name in self.targets or move.old == move.new:
                continue
            what = f"it would {'change' if move.old and move.new else 'remove' if move.old else 'install'} {move}"
            if move.name in self.spec and move.name not in self._to_fix and not self._fits(move.name, move.new):
                raise Unsolvable(f"{what}, which the role wants {self.spec[move.name]}")
            if move.name in self.spec and matches_any(f"packages.{move.name}", self.node.role.check_only):
                raise Unsolvable(f"{what}, which is check_only")
            if move.old and self.manager.holds_back(move.name):
                raise Unsolvable(f"{what}, which is held")
        running = self.node.facts.identity["kernel"]
        for move in moves:
            if move.new is not None or usual_disruption(move.name) != "reboot":
                continue
            if move.name == f"linux-image-{running}" or running.startswith(f"{move.old}."):
                raise Unsolvable(f"it would remove {move.name}, the running kernel")

    def _guards(self, moves: Sequence[Move]) -> Iterator[Guard]:
        removed = [move.name for move in moves if move.new is None]
        if unnamed := [name for name in removed if name not in self.spec]:
            yield Guard(
                "package-removal", f"{', '.join(unnamed)} would be removed too, which the role does not ask for"
            )
        if needed := [name for name in removed if name in _WAY_IN]:
            yield Guard("lock-out", f"without {', '.join(needed)}, nodeproof may not reach the node again")

    @cached_property
    def transaction(self) -> Remedy:
        moves = self.manager.simulate(self.targets, self._fresh)
        self._refuse_side_effects(moves)
        costs = (self.spec.get(move.name, PackageSpec()).disruption or usual_disruption(move.name) for move in moves)
        disruption: Disruption = max(costs, key=DISRUPTIONS.index, default="live")
        if disruption == "reboot" and is_stateless(self.node):
            raise Unsolvable("it takes a reboot, which this node's packages do not outlast; change its image")
        steps = self.manager.transaction(self.targets, moves, self._fresh)
        others = [move for move in moves if move.name not in self.targets]
        groups = {
            "installs": [str(move) for move in others if not move.old],
            "changes": [str(move) for move in others if move.old and move.new and move.old != move.new],
            "finishes installing": [move.name for move in others if move.old == move.new],
            "removes": [str(move) for move in others if not move.new],
        }
        effect = " ".join(f"Also {verb} {', '.join(group)}." for verb, group in groups.items() if group)
        reboot = (Reboot(),) if disruption == "reboot" else ()
        return Remedy((*steps, *reboot), effect, disruption, tuple(self._guards(moves)))

    def _withheld(self, name: str) -> str:
        return self.manager.withheld(name, self._sought(), partial(self._fits, name))

    def _fixing(self, name: str) -> tuple[str, Remedy | None]:
        wanted, manager = self.spec[name], self.manager
        if name not in self._to_fix:
            return "remove it" if wanted.state == "absent" else f"install {name} {wanted.version or ''}".strip(), None
        if name not in self.targets:
            if advice := self._withheld(name):
                return advice, None
            offered = ", ".join(list(manager.offers(self._sought(), True).get(name, {}))[:8])
            has = f"the repositories have only {offered}" if offered else f"no repository has {name}"
            return f"{has}: add one that has what the role wants, or correct the role", None
        target, remedy = self.targets[name], self.transaction
        # A kernel, a driver or the way in is removed only by a role that says so.
        if target and not manager.installed[name] and name not in _WAY_IN and usual_disruption(name) != "reboot":
            whole = next(step for step in reversed(remedy.steps) if isinstance(step, Command))
            command = replace(whole, argv=manager.installation(name, target), undo=manager.removal(name))
            remedy += Remedy(shares=((whole, command),))
        hold = manager.holds_back(name) if wanted.hold is None else wanted.hold
        if target and hold and not manager.cannot_hold(name):
            remedy += Remedy((manager.hold(name, target),))
        elif manager.holds_back(name):
            remedy += Remedy((manager.hold(name, None),))
        return f"install {name} {target}" if target else "remove it", remedy

    def judge(self, name: str) -> Verdict:
        installed = self.manager.installed[name]
        actual = ", ".join(
            f"{package.version} ({package.flaw})" if package.flaw else package.version for package in installed
        )
        if len({package.arch for package in installed}) < len(installed) and not self.manager.keeps_several(name):
            return failed(actual, "an interrupted upgrade left two versions", "dnf remove --duplicates")
        if self._is_right(name):
            return self._judge_hold(name, actual) if installed else passed("absent")
        wrong = failed(actual or "absent", f"{name} {actual} is installed" if actual else f"{name} is missing", "")
        if flaws := [package.flaw for package in installed if package.flaw]:
            wrong = replace(wrong, message=f"an installation of {name} did not finish: it is {flaws[0]}")
        return wrong

    def _judge_hold(self, name: str, actual: str) -> Verdict:
        wanted, manager = self.spec[name].hold, self.manager
        if wanted and not manager.is_held(name):
            message = f"the next upgrade may replace {name}"
            if advice := manager.cannot_hold(name):
                return failed(f"{actual}, not held", message, advice)
            version = self._newest(
                [package.version for package in manager.installed[name] if self._fits(name, package.version)]
            )
            return failed(f"{actual}, not held", message, "hold it", Remedy((manager.hold(name, version),)))
        if wanted is False and manager.holds_back(name):
            if advice := manager.cannot_release(name):
                return failed(f"{actual}, held", f"{name} is held", advice)
            return failed(f"{actual}, held", f"{name} is held", "release it", Remedy((manager.hold(name, None),)))
        if wanted is False and manager.is_held(name):
            return failed(f"{actual}, held", f"a lock for several packages holds {name}", "take it out of that lock")
        return passed(f"{actual}, held" if wanted else actual)

    def with_remedy(self, name: str) -> Verdict:
        """What is wrong stays a failure, whether or not a way to fix it can be worked out."""
        verdict = self.judge(name)
        if verdict.status is Status.PASS or verdict.fix:
            return verdict
        try:
            fix, remedy = self._fixing(name)
        except Unsolvable as error:
            fix, remedy = f"apply cannot fix it: {error}", None
        except (NoEvidence, FormatError) as error:
            fix, remedy = "; ".join(filter(None, (f"apply cannot tell how: {error}", getattr(error, "fix", "")))), None
        return replace(verdict, fix=fix, remedy=remedy or Remedy())

    def work_out(self) -> None:
        """Touches every fact that the remedies rest on."""
        for name in self._to_fix:
            if name not in self.targets:
                self._withheld(name)
        with contextlib.suppress(Unsolvable):
            if self.targets:
                _ = self.transaction


def will_install(node: Node) -> bool:
    """Whether this apply brings packages, and with them perhaps a unit or a kernel that is missing now."""
    if not (spec := node.fleet.specs_of(node.name).get("packages")):
        return False
    packages = _Packages(spec, node)
    try:
        return any(packages.targets.values()) and bool(packages.transaction)
    except (Unsolvable, NoEvidence, FormatError):
        return False


class Packages(Kind[dict[str, PackageSpec]]):
    """Packages, their versions and holds, through apt or dnf."""

    key = "packages"
    check_descriptions = described_in(__file__, "checks.yml")
    schema = PackagesSchema

    def collect(self, spec: dict[str, PackageSpec], node: Node) -> Rounds:
        if spec:
            packages = _Packages(spec, node)
            yield [probe.value(_OS_RELEASE), probe.stat(_DNF)]
            yield packages.manager.probes()
            yield from node.facts.needs(packages.work_out)

    def judge(self, spec: dict[str, PackageSpec], node: Node) -> Iterator[Finding]:
        packages = _Packages(spec, node)
        for name, wanted in spec.items():
            yield Finding(f"packages.{name}", str(wanted), attempt(packages.with_remedy, name))
