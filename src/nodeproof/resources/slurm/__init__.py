"""Slurm's policy for the whole cluster, judged in the running slurmctld and in slurm.conf."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from nodeproof.formats.hostlist import fold
from nodeproof.formats.slurm_conf import SlurmConf
from nodeproof.resources.kind import Kind, Node, Rounds
from nodeproof.resources.schema import AbsolutePath, Line, Schema, one_of
from nodeproof.resources.slurm import sharing
from nodeproof.resources.slurm.cluster import Cluster, ConfEdit, Member
from nodeproof.resources.verdict import Finding, Verdict, attempt, failed, passed, worst
from nodeproof.results import Status


class Policy(Schema):
    sharing: Annotated[str, one_of("shared", "per-user", "exclusive")] | None = None
    default_mem_per_cpu_mb: Annotated[int, Field(ge=1)] | None = None


class SlurmSpec(Policy):
    partitions: dict[Line, Policy] = {}
    conf_path: AbsolutePath | None = None
    """Left out, the usual places are tried."""


class Slurm(Kind[SlurmSpec]):
    key = "slurm"
    schema = SlurmSpec
    cluster_wide = True

    def collect(self, spec: SlurmSpec, node: Node) -> Rounds:
        return Member(node).rounds()

    def judge(self, spec: SlurmSpec, node: Node) -> Iterator[Finding]:
        cluster = node.fleet.once(Cluster)
        for partition, policy in [(None, spec), *spec.partitions.items()]:
            prefix = "slurm" if partition is None else f"slurm.partitions.{partition}"
            if policy.sharing:
                verdict = attempt(_judge_sharing, policy.sharing, partition, spec, cluster)
                yield Finding(f"{prefix}.sharing", policy.sharing, verdict, cluster.reported_on)
            if megabytes := policy.default_mem_per_cpu_mb:
                verdict = attempt(_judge_default_memory, megabytes, partition, cluster)
                yield Finding(f"{prefix}.default_mem_per_cpu_mb", str(megabytes), verdict, cluster.reported_on)
        yield Finding("slurm.conf", "the same on every node", attempt(_judge_copies, cluster), cluster.reported_on)


def _no_such_partition(partition: str | None, cluster: Cluster) -> Verdict | None:
    if partition is None or partition in cluster.conf.partitions:
        return None
    message = f"slurm.conf has no partition {partition}, only {', '.join(cluster.conf.partitions)}"
    return failed("absent", message, "correct the role")


def _too_much_memory(megabytes: int, partition: str | None, cluster: Cluster) -> str | None:
    for name, shapes in cluster.shapes.items():
        applies = name == partition or not (partition or sharing.default_memory(cluster.conf.partitions.get(name, {})))
        if applies and (smallest := min(shape.memory_mb for shape in shapes)) < megabytes:
            return f"nodes in {name} have RealMemory={smallest} and would refuse every job: correct that or the role"
    return None


def _judge_sharing(wanted: str, partition: str | None, spec: SlurmSpec, cluster: Cluster) -> Verdict:
    def found(conf: SlurmConf) -> list[tuple[str, sharing.Obstacle]]:
        own_policy = {name for name, policy in spec.partitions.items() if policy.sharing}
        names = [name for name in conf.partitions if (name == partition if partition else name not in own_policy)]
        shapes, version = cluster.shapes, cluster.version
        return [
            (name, each)
            for name in names
            for each in sharing.obstacles(conf, name, wanted, shapes.get(name, []), version)
        ]

    if missing := _no_such_partition(partition, cluster):
        return missing
    now, saved = found(cluster.running), found(cluster.conf)
    if not now and not saved:
        return passed(wanted)
    message = "; ".join(dict.fromkeys(obstacle.cause for _, obstacle in saved or now))
    if not saved:
        message += " (slurm.conf is right, but slurmctld has not taken it up)"
    elif not now:
        message = f"once Slurm next reads slurm.conf, {message}"
    edits: list[ConfEdit] = []
    effect = sharing.EFFECTS[wanted]
    for _ in range(2):  # mending one obstacle can bare another: memory counts only once nodes are shared
        conf = cluster.edited(edits)
        for name, obstacle in found(conf):
            edits += [sharing.set_key(conf, key, value, name) for key, value in obstacle.changes.items()]
            edits += [sharing.set_key(conf, key, value) for key, value in obstacle.cluster_changes.items()]
            own = spec.partitions.get(name, Policy()).default_mem_per_cpu_mb
            scope = name if own or sharing.default_memory(conf.partitions[name]) else None
            megabytes = own or spec.default_mem_per_cpu_mb
            if obstacle.needs_memory and megabytes and not _too_much_memory(megabytes, scope, cluster):
                edits += sharing.set_default_memory(conf, megabytes, scope)
                effect = f"{sharing.EFFECTS[wanted]} {sharing.memory_effect(megabytes)}"
    actual = (now or saved)[0][1].actual
    if left := found(cluster.edited(edits)):
        return failed(actual, message, "; ".join(dict.fromkeys(obstacle.fix for _, obstacle in left)))
    fix = "change slurm.conf on every node, then reconfigure" if edits else "scontrol reconfigure"
    return failed(actual, message, fix, cluster.remedy(edits, effect))


def _judge_default_memory(megabytes: int, partition: str | None, cluster: Cluster) -> Verdict:
    def found(conf: SlurmConf) -> str:
        default = sharing.default_memory(conf.partitions.get(partition or "", {})) or sharing.default_memory(
            conf.settings
        )
        if default is None:
            return "not set"
        return default[1].value if default[0] == "DefMemPerCPU" else f"{default[1].value} for each node"

    if missing := _no_such_partition(partition, cluster):
        return missing
    now, saved, wanted = found(cluster.running), found(cluster.conf), str(megabytes)
    if now == saved == wanted:
        return passed(wanted)
    actual = now if now != wanted else f"{saved} in slurm.conf"
    message = f"the default memory is {now}" + (f" in slurmctld, and {saved} in slurm.conf" if now != saved else "")
    if reason := _too_much_memory(megabytes, partition, cluster):
        return failed(actual, message, reason)
    edits = [] if saved == wanted else sharing.set_default_memory(cluster.conf, megabytes, partition)
    if found(cluster.edited(edits)) != wanted:
        return failed(actual, message, "remove the DefMemPerNode that overrides it")
    fix = f"set DefMemPerCPU={megabytes} in slurm.conf on every node, then reconfigure"
    return failed(actual, message, fix, cluster.remedy(edits, sharing.memory_effect(megabytes)))


def _judge_copies(cluster: Cluster) -> Verdict:
    def texts(member: Member) -> list[str | None]:
        return list(map(member.read, member.conf.files if member.conf else ()))

    leader, reference = cluster.leader.node.name, texts(cluster.leader)
    copies = [member for member in cluster.members if member.has_own_copy]
    verdicts = [passed(f"the same on {len(copies)} node{'s' * (len(copies) != 1)}")]
    if different := [member.node.name for member in copies if texts(member) != reference]:
        message = f"slurm.conf on {fold(different)} is not the one on {leader}"
        verdicts.append(failed(f"differs on {fold(different)}", message, "compare them, and copy the right one over"))
    if cluster.unreadable:
        error = next(iter(cluster.unreadable.values()))
        verdicts.append(Verdict(Status.UNKNOWN, "", f"{fold(cluster.unreadable)}: {error}", getattr(error, "fix", "")))
    return worst(*verdicts)
