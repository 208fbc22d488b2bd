"""Which hosts run jobs, and which they are submitted on."""

from contextlib import suppress
from functools import cached_property

from nodeproof import probe
from nodeproof.facts import NoEvidence
from nodeproof.formats import FormatError, hostlist
from nodeproof.formats.slurm_conf import Settings, SlurmConf
from nodeproof.resources.kind import Fleet, Node, Rounds
from nodeproof.resources.limits import slurmd
from nodeproof.resources.slurm.cluster import Cluster, Member
from nodeproof.resources.slurm.nodes import Nodes
from nodeproof.resources.verdict import Verdict, passed

_SBATCH = probe.run("sh", "-c", "command -v sbatch")


def rounds(node: Node) -> Rounds:
    member = Member(node)
    yield from member.rounds()
    with suppress(NoEvidence, FormatError):  # judging meets it again
        if not member.conf:
            yield [_SBATCH, probe.processes("munged")]


def is_configless(conf: SlurmConf) -> bool:
    return "enable_configless" in conf.get("SlurmctldParameters").lower()


class Hosts:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._cluster = fleet.once(Cluster)

    def _in_slurm(self, node: Node) -> tuple[str, Settings] | None:
        return self._fleet.once(Nodes).find(Member(node)) if self._cluster.members else None

    def is_listed(self, node: Node) -> bool:
        found = self._in_slurm(node)
        return bool(found and found[1])

    @cached_property
    def _in_partitions(self) -> set[str] | None:
        """None if any node may be in one. The controller has resolved ALL, node sets and dynamic nodes."""
        try:
            partitions = self._cluster.running.partitions
        except NoEvidence:
            if not self._cluster.members or any("nodeset" in record for record in self._cluster.conf.others):
                return None
            partitions = self._cluster.conf.partitions
        lists = (record["nodes"].value for record in partitions.values() if "nodes" in record)
        names = {name for listed in lists for name in hostlist.expand(listed)}
        return None if "ALL" in names else names

    def takes_jobs(self, node: Node) -> bool:
        if not (found := self._in_slurm(node)):
            return False
        return self._in_partitions is None or found[0] in self._in_partitions

    def _asks_the_controller_for_its_conf(self, node: Node) -> bool:
        """With no slurm.conf of its own. sbatch may come from an environment module, but munged has to run."""
        found = node.facts.output(_SBATCH)
        if found and found.status == 0:
            return True
        return is_configless(self._cluster.conf) and bool(node.facts.pids("munged"))

    @cached_property
    def submitters(self) -> list[Member]:
        found = [member for member in self._cluster.members if member.is_controller or not self.takes_jobs(member.node)]
        known = {member.node.name for member in self._cluster.members} | self._cluster.unreadable.keys()
        for name, node in self._fleet.nodes.items():
            if name not in known and not self.takes_jobs(node) and self._asks_the_controller_for_its_conf(node):
                found.append(Member(node))
        return found


def judge_slurmd_is_found(node: Node) -> Verdict:
    """Jobs inherit slurmd's limits, so where one should run and none is found, nothing is known of theirs."""
    if node.facts.pids("slurmd"):
        return passed("")
    if slurmd.runs_jobs(node.facts):
        why = "its unit is enabled"
    elif node.fleet.once(Hosts).is_listed(node):
        why = "slurm.conf lists this node"
    else:
        return passed("")
    raise NoEvidence(f"no running slurmd was found, though {why}, so jobs' limits are not known", "start slurmd")
