"""Which of Slurm's nodes each host is, in slurm.conf and in the running controller."""

from functools import cached_property

from nodeproof import probe
from nodeproof.formats import scontrol
from nodeproof.formats.slurm_conf import Settings
from nodeproof.resources.kind import Fleet, Rounds
from nodeproof.resources.slurm import retries
from nodeproof.resources.slurm.cluster import Cluster, Member
from nodeproof.slurm.names import Directory, Host, short
from nodeproof.slurm.states import SlurmNode, SlurmNodes


def gres_query(member: Member) -> probe.Probe:
    argv = ("sinfo", "--all", "--noheader", "--exact", f"--format={scontrol.GRES_FORMAT}")
    return probe.run(*argv, env=member.env, timeout=20)


def settling_rounds(member: Member) -> Rounds:
    """A node that has just been resumed, or whose controller has just started, looks silent until it registers."""
    facts = member.node.facts

    def is_settled(query: probe.Probe) -> bool:
        return not any(node.may_be_registering for node in SlurmNodes(facts.stdout(query), "").all)

    return retries.until_settled(member.nodes_query, is_settled)


class Nodes:
    """Slurm's view of its nodes, worked out once."""

    def __init__(self, fleet: Fleet) -> None:
        self.cluster = fleet.once(Cluster)
        conf = self.cluster.conf
        self._directory = Directory.of_conf(conf)
        self._records = conf.nodes_by_name()

    def listed(self, host: Host) -> tuple[str, Settings] | None:
        """The name and record that slurm.conf has for a host."""
        name = self._directory.find(host)
        return (name, self._records[name]) if name else None

    def find(self, member: Member) -> tuple[str, Settings] | None:
        """A compute node's name in Slurm, and its record, which a dynamic node lacks."""
        if found := self.listed(member.host):
            return found
        return (short(member.host.hostname), {}) if member.node.facts.pids("slurmd") else None

    @cached_property
    def running_gres(self) -> dict[str, str]:
        spokesman = self.cluster.spokesman
        return scontrol.gres_by_node(spokesman.node.facts.stdout(gres_query(spokesman)))

    @cached_property
    def _states(self) -> SlurmNodes:
        spokesman = self.cluster.spokesman
        facts = spokesman.node.facts
        return SlurmNodes(facts.stdout(retries.latest(spokesman.nodes_query, facts)), "")

    def state(self, name: str) -> SlurmNode | None:
        """The controller's word on a node, by Slurm's name for it."""
        return self._states.find(Host(name))
