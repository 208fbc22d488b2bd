"""Slurm across the fleet: each node's slurm.conf, the running controller, and changing them all together."""

import posixpath
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from nodeproof import probe
from nodeproof.facts import Facts, NoEvidence
from nodeproof.formats import FormatError, scontrol, slurm_conf, versions
from nodeproof.formats.hostlist import fold
from nodeproof.formats.slurm_conf import SlurmConf
from nodeproof.remembering import by_answers
from nodeproof.resources import systemd
from nodeproof.resources.kind import Fleet, Node, Rounds
from nodeproof.resources.remedy import Command, Edit, Guard, Phase, Remedy, Stage, Step
from nodeproof.resources.slurm.shared_files import Writers, identifying
from nodeproof.slurm.names import Host, short

_USUAL_PATHS = (
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/opt/slurm/etc/slurm.conf",
)
_CONFIGLESS_CACHE = "/run/slurm/conf/slurm.conf"
_NEED_A_RESTART = ("SelectType", "SelectTypeParameters")
_RECONFIGURE_RESTARTS = (23, 11)
_QUERIES = (
    ("scontrol", "show", "config"),
    ("scontrol", "--all", "--oneliner", "show", "partition"),
    ("sinfo", "--all", "--noheader", "--exact", f"--format={scontrol.SHAPE_FORMAT}"),
)
_PATIENCE = 120
# Not `scontrol ping`, which a backup that has not taken over answers too.
_AWAIT_CONTROLLER = (
    f"end=$(($(date +%s) + {_PATIENCE})); until scontrol show config >/dev/null 2>&1; do "
    f'[ "$(date +%s)" -lt "$end" ] || '
    f'{{ echo "slurmctld has not answered for {_PATIENCE} s; see its log" >&2; exit 1; }}; '
    "sleep 1; done"
)
_RECONFIGURE_AND_SET_STATES = (
    'scontrol reconfigure && while [ $# -gt 0 ]; do scontrol update "$1" "$2" || exit; shift 2; done'
)


def select_type(conf: SlurmConf, version: tuple[int, ...]) -> str:
    return conf.get("SelectType", "select/cons_tres" if version >= (23, 11) else "select/linear").lower()


def flags(conf: SlurmConf, key: str) -> set[str]:
    """A list's items, however the file or scontrol spells them: `task/cgroup` is `cgroup`."""
    items = (item.strip().rpartition("/")[2].removeprefix("cr_") for item in conf.get(key).lower().split(","))
    return set(items) - {"", "none"}


@dataclass(frozen=True)
class ConfEdit:
    file: str
    """As the controller names it."""
    change: Callable[[str], str]


@by_answers
def _conf_at(facts: Facts, path: str) -> SlurmConf | None:
    """slurm.conf grows with the cluster, so parsing each node's equal copy would be quadratic."""

    def read(path: str) -> str | None:
        return file.text if (file := facts.file(path)) else None

    return None if read(path) is None else slurm_conf.parse(path, read)


def partition_state(partition: slurm_conf.Settings) -> str:
    return partition["state"].value.upper() if "state" in partition else "UP"


class Member:
    """One node's part in the cluster."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self._paths = (named,) if (named := getattr(node.role.specs.get("slurm"), "conf_path", None)) else _USUAL_PATHS

    def conf_rounds(self, also: Sequence[probe.Probe] = ()) -> Rounds:
        """Enough for `conf` and `is_controller`."""
        daemons = map(probe.processes, ("slurmctld", "slurmd"))
        yield [*map(probe.read, (*self._paths, _CONFIGLESS_CACHE)), *daemons, probe.stat(systemd.RUNNING), *also]
        yield from self.node.facts.needs(lambda: self.conf)

    def probes(self) -> list[probe.Probe]:
        """What follows `conf_rounds`."""
        try:
            files = identifying(self.conf.files) if self.conf else []
        except (NoEvidence, FormatError):
            files = []
        return [*files, *(self.queries if self.asks_the_controller() else ())]

    def rounds(self) -> Rounds:
        yield from self.conf_rounds()
        yield self.probes()

    def read(self, path: str) -> str | None:
        file = self.node.facts.file(path)
        return file.text if file else None

    @cached_property
    def path(self) -> str | None:
        return next((path for path in (*self._paths, _CONFIGLESS_CACHE) if self.node.facts.file(path)), None)

    @cached_property
    def conf(self) -> SlurmConf | None:
        return _conf_at(self.node.facts, self.path) if self.path else None

    def beside(self, name: str) -> SlurmConf | None:
        """gres.conf or cgroup.conf, which Slurm looks for next to slurm.conf."""
        path = posixpath.join(posixpath.dirname(self.path or _USUAL_PATHS[0]), name)
        return _conf_at(self.node.facts, path)

    def keeps(self, path: str) -> bool:
        """Whether a file is the node's own, and not what a configless slurmd has cached."""
        file = self.node.facts.file(path)
        cached = path.startswith(posixpath.dirname(_CONFIGLESS_CACHE) + "/")
        return file is not None and not cached and "/conf-cache/" not in file.target

    @property
    def has_own_copy(self) -> bool:
        return self.path is not None and self.keeps(self.path)

    @property
    def host(self) -> Host:
        return replace(self.node.fleet.host(self.node.name), hostname=str(self.node.facts.identity["hostname"]))

    @property
    def names(self) -> set[str]:
        return {short(self.node.name), short(str(self.node.facts.identity["hostname"]))}

    @property
    def is_controller(self) -> bool:
        named = self.conf is not None and bool(self.names & set(map(short, self.conf.controllers)))
        return named or bool(self.node.facts.pids("slurmctld"))

    def asks_the_controller(self) -> bool:
        """Not every node: slurmctld has better things to do than answer 10,000 times."""
        try:
            selected = self.node.fleet.selected
            listed = set(map(short, self.conf.controllers if self.conf else ()))
            return self.is_controller or (self.node.name in selected[:3] and listed.isdisjoint(map(short, selected)))
        except (NoEvidence, FormatError):
            return False

    @property
    def env(self) -> dict[str, str]:
        return {"SLURM_CONF": self.path} if self.path else {}

    @property
    def queries(self) -> list[probe.Probe]:
        return [probe.run(*query, env=self.env, timeout=20) for query in _QUERIES]

    def restart(self, daemon: str, stage: Stage, phase: Phase = Phase.RESTART) -> Command:
        has_systemd = self.node.facts.file(systemd.RUNNING, probe.stat)
        argv = ("systemctl", "restart", daemon) if has_systemd else ("service", daemon, "restart")
        return Command(argv, phase=phase, timeout=300, undo=argv, host=self.node.name, stage=stage)

    def own_path(self, file: str, main_file: str) -> str:
        """Where this node keeps what the controller, whose slurm.conf is `main_file`, has in `file`."""
        assert self.path and self.conf
        if file == main_file or file in self.conf.files:
            return self.path if file == main_file else file
        relative = posixpath.relpath(file, posixpath.dirname(main_file))
        return posixpath.normpath(posixpath.join(posixpath.dirname(self.path), relative))


class Cluster:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.members: list[Member] = []
        self.unreadable: dict[str, Exception] = {}
        for member in map(Member, fleet.nodes.values()):
            try:
                if member.conf:
                    self.members.append(member)
                elif member.node.facts.pids("slurmd") or member.is_controller:
                    raise NoEvidence("Slurm runs here, but its slurm.conf was not found", "set slurm.conf_path")
            except (NoEvidence, FormatError) as error:
                self.unreadable[member.node.name] = error
        # The primary controller leads: it is first in the list, or else the only one running.
        self.members.sort(key=lambda member: (not member.is_controller, not self.is_primary(member)))

    @staticmethod
    def is_primary(member: Member) -> bool:
        return member.conf is not None and bool(member.names & set(map(short, member.conf.controllers[:1])))

    @property
    def leader(self) -> Member:
        """The controller or, if that is not in this run, the node whose slurm.conf stands in for its own."""
        if not self.members:
            missing = NoEvidence(
                "no node has a slurm.conf", "set slurm.conf_path, or add the controller to the playbook"
            )
            raise next(iter(self.unreadable.values()), missing)
        return self.members[0]

    @property
    def conf(self) -> SlurmConf:
        assert self.leader.conf
        return self.leader.conf

    @cached_property
    def reported_on(self) -> str:
        if not self.members:
            return next(iter(self.unreadable or self.fleet.nodes))
        selected = set(self.fleet.selected)
        left_out = [name for name in self.fleet.roles if name not in selected]
        controllers = [name for name in left_out if short(name) in map(short, self.conf.controllers)]
        return self.leader.node.name if self.leader.is_controller or not controllers else controllers[0]

    @cached_property
    def spokesman(self) -> Member:
        """The node that put the questions to slurmctld."""
        asked = [member for member in self.members if member.queries[0] in member.node.facts.answers]
        answered = [member for member in asked if member.node.facts.answers[member.queries[0]].get("status") == 0]
        if asked:
            return (answered or asked)[0]
        raise NoEvidence(f"the Slurm controller {', '.join(self.conf.controllers[:1])} was not reached")

    @cached_property
    def _answers(self) -> list[str]:
        return [self.spokesman.node.facts.stdout(query) for query in self.spokesman.queries]

    @property
    def answers(self) -> bool:
        """Whether slurmctld answered any node."""
        try:
            return bool(self.running)
        except (NoEvidence, FormatError):
            return False

    @property
    def file_is_loaded(self) -> bool:
        """scontrol compares a hash of slurm.conf, comments included, with slurmctld's."""
        return not self.running.get("HASH_VAL").startswith("Different")

    @cached_property
    def running(self) -> SlurmConf:
        return scontrol.running_conf(*self._answers[:2])

    @cached_property
    def shapes(self) -> dict[str, list[scontrol.Shape]]:
        return scontrol.shapes(self._answers[2])

    @property
    def version(self) -> tuple[int, ...]:
        return versions.components(self.running.get("SLURM_VERSION"))

    def edited(self, edits: Sequence[ConfEdit]) -> SlurmConf:
        def read(path: str) -> str | None:
            text = self.leader.read(path)
            for edit in edits:
                text = edit.change(text) if text is not None and edit.file == path else text
            return text

        return slurm_conf.parse(self.conf.files[0], read)

    def remedy(self, edits: Sequence[ConfEdit], effect: str) -> Remedy:
        """Make `edits` on every copy of slurm.conf, then have the daemons take the file up."""
        new = self.edited(edits)
        restart = self.version < _RECONFIGURE_RESTARTS and any(self._differs(new, key) for key in _NEED_A_RESTART)
        steps = [*self._file_steps(edits), *self._daemon_steps(new, restart)]
        if restart:
            effect += " slurmctld and slurmd are restarted."
        if not self.file_is_loaded:
            effect += " slurmctld also takes up every edit made to slurm.conf since it last read it."
        if "keeppartinfo" not in self.running.get("ReconfigFlags").lower():
            effect += " Partition settings made with `scontrol update` return to slurm.conf's, but for State."
        guards = (*self._split_guards(edits), *self._job_loss_guards(new))
        return Remedy(tuple(steps), effect.strip(), "restart" if restart else "live", guards)

    def _differs(self, new: SlurmConf, key: str) -> bool:
        if key == "SelectType":
            return select_type(new, self.version) != select_type(self.running, self.version)
        return bool(new.get(key)) and flags(new, key) != flags(self.running, key)

    def _file_steps(self, edits: Sequence[ConfEdit]) -> Iterator[Step]:
        for file in dict.fromkeys(edit.file for edit in edits):
            writers = Writers()
            paths = {member: member.own_path(file, self.conf.files[0]) for member in self.members}
            for member, path in paths.items():
                if member.conf and path in member.conf.files and member.keeps(path):
                    writers.offer(member.node, path, member.conf.files)
            chosen = writers.chosen()
            for member in (member for member in self.members if member.node.name in chosen):
                stage = Stage.CONTROLLER_FILES if member is self.leader else Stage.CLUSTER_FILES
                for edit in (edit for edit in edits if edit.file == file):
                    yield Edit(paths[member], edit.change, host=member.node.name, stage=stage)

    def _on_controller(self, phase: Phase, *argv: str) -> Command:
        """Each of these is its own undo, since a rollback restores the files first."""
        env, host = tuple(self.leader.env.items()), self.leader.node.name
        return Command(argv, phase=phase, env=env, timeout=3 * _PATIENCE, undo=argv, host=host, stage=Stage.CONTROLLER)

    def _daemon_steps(self, new: SlurmConf, restart: bool) -> Iterator[Step]:
        """The phases keep this order when several remedies meet: reconfiguring fails while a restart is due."""
        for member in self.members if restart else ():
            if member.node.facts.pids("slurmctld"):
                yield member.restart("slurmctld", Stage.CONTROLLER, Phase.RUNNING)
            if member.node.facts.pids("slurmd"):
                yield member.restart("slurmd", Stage.CLUSTER)
        if restart:
            yield self._on_controller(Phase.RUNNING, "sh", "-c", _AWAIT_CONTROLLER)
        # Reconfiguring forgets that somebody closed or opened a partition with scontrol.
        states = [
            word
            for name, running in self.running.partitions.items()
            if name in new.partitions and partition_state(running) != partition_state(new.partitions[name])
            for word in (f"PartitionName={name}", f"State={partition_state(running)}")
        ]
        argv = ("sh", "-c", _RECONFIGURE_AND_SET_STATES, "sh", *states) if states else ("scontrol", "reconfigure")
        # A file that has killed slurmctld leaves nothing to reconfigure when it is put back.
        revive = shlex.join(self.leader.restart("slurmctld", Stage.CONTROLLER).argv)
        undo = ("sh", "-c", f'"$@" || {{ {revive} && {{ {_AWAIT_CONTROLLER}; }} && "$@"; }}', "sh", *argv)
        yield replace(self._on_controller(Phase.RELOAD, *argv), undo=undo)
        yield self._on_controller(Phase.RESTART, "sh", "-c", _AWAIT_CONTROLLER)

    def _split_guards(self, edits: Sequence[ConfEdit]) -> Iterator[Guard]:
        if not self.leader.is_controller:
            controller = ", ".join(self.conf.controllers[:1])
            yield Guard(None, f"a Slurm change needs the controller, {controller}, and this run does not have it")
            return
        if not edits:
            return
        # slurmctld hands out only the files that lie beside slurm.conf.
        handed_out = {posixpath.dirname(edit.file) for edit in edits} == {posixpath.dirname(self.conf.files[0])}
        configless = handed_out and "enable_configless" in flags(self.running, "SlurmctldParameters")
        expected = {*map(short, self.conf.controllers), *(() if configless else map(short, self.conf.hosts()))}
        reached = {name for member in self.members for name in member.names}
        absent = [name for name in self.fleet.roles if name not in self.fleet.nodes]
        absent = [name for name in absent if not configless or short(name) in expected]
        if left_out := set(absent).difference(self.fleet.selected):
            yield Guard(None, f"-l leaves out {fold(left_out)}, which would split slurm.conf; run without -l")
        missing = {*absent, *self.unreadable, *(expected - reached - set(map(short, absent)))} - left_out
        if missing:
            yield Guard("missing-nodes", f"{fold(missing)} cannot be given the new slurm.conf, which would split it")

    def _job_loss_guards(self, new: SlurmConf) -> Iterator[Guard]:
        old_type, new_type = (select_type(conf, self.version) for conf in (self.running, new))
        if old_type != new_type and (old_type, new_type) != ("select/cons_res", "select/cons_tres"):
            reason = f"changing SelectType from {old_type} to {new_type} loses every running and pending job"
            yield Guard("job-loss", reason)
        if dropped := sorted(set(self.running.partitions) - set(new.partitions)):
            yield Guard("job-loss", f"the partition {dropped[0]} is not in slurm.conf, and would vanish with its jobs")
