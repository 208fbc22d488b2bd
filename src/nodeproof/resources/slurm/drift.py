"""Whether there is one configuration: the same slurm.conf on every node, and slurmctld running on it."""

from collections.abc import Iterable, Iterator
from functools import cache

from nodeproof.formats import slurm_conf
from nodeproof.formats.hostlist import fold
from nodeproof.formats.slurm_conf import Settings, SlurmConf
from nodeproof.formats.wording import counted
from nodeproof.resources.slurm import sharing
from nodeproof.resources.slurm.cluster import Cluster, Member, flags, select_type
from nodeproof.resources.verdict import Verdict, failed, passed, warned, worst
from nodeproof.results import Status

_COMPARED = (
    "SelectTypeParameters",
    "GresTypes",
    "TaskPlugin",
    "ProctrackType",
    "SchedulerType",
    "MaxJobCount",
    "SlurmctldPort",
    "SlurmdPort",
    "SrunPortRange",
    "PropagateResourceLimitsExcept",
)


def _pairs(texts: Iterable[str]) -> set[tuple[str, str]]:
    return {pair for text in texts for _, line in slurm_conf.meaning(text) for pair in line}


def judge_copies(cluster: Cluster) -> Verdict:
    def texts(member: Member) -> tuple[str, ...]:
        return tuple(member.read(file) or "" for file in (member.conf.files if member.conf else ()))

    @cache
    def means_the_same(own: tuple[str, ...]) -> bool:
        return list(map(slurm_conf.meaning, own)) == list(map(slurm_conf.meaning, reference))

    leader, reference = cluster.leader.node.name, texts(cluster.leader)
    copies = {member.node.name: texts(member) for member in cluster.members if member.has_own_copy}
    different = {name for name, own in copies.items() if own != reference}
    cosmetic = {name for name in different if means_the_same(copies[name])}
    verdicts = [passed(f"the same on {counted(len(copies), 'node')}")]
    fix = "compare them, and copy the right one over"
    if names := fold(different - cosmetic):
        odd = min(different - cosmetic)
        message = f"slurm.conf on {names} is not the one on {leader}"
        if keys := sorted({key for key, _ in _pairs(copies[odd]) ^ _pairs(reference)}):
            message += f"; {odd}'s differs in {', '.join(keys[:5])}{' and more' * (len(keys) > 5)}"
        verdicts.append(failed(f"differs on {names}", message, fix))
    if names := fold(cosmetic):
        message = f"slurm.conf on {names} differs from that on {leader} in comments or spacing alone"
        verdicts.append(warned(f"differs on {names}", message, fix))
    if cluster.unreadable:
        error = next(iter(cluster.unreadable.values()))
        verdicts.append(Verdict(Status.UNKNOWN, "", f"{fold(cluster.unreadable)}: {error}", getattr(error, "fix", "")))
    return worst(*verdicts)


def _memory(settings: Settings) -> str:
    default = sharing.default_memory(settings)
    return f"{default[0]}={default[1].value}" if default else "not set"


def _setting_differences(saved: SlurmConf, running: SlurmConf) -> Iterator[tuple[str, str, str]]:
    yield "the default memory", _memory(saved.settings), _memory(running.settings)
    for key in _COMPARED:
        if saved.get(key) and flags(saved, key) != flags(running, key):
            yield key, saved.get(key), running.get(key, "not set")


def _partition_differences(saved: SlurmConf, running: SlurmConf) -> Iterator[tuple[str, str, str]]:
    for name in saved.partitions | running.partitions:
        old, new = saved.partitions.get(name), running.partitions.get(name)
        if old is None or new is None:
            yield f"the partition {name}", "present" if old else "absent", "present" if new else "absent"
        else:
            yield f"the partition {name}", sharing.declared_policy(old), sharing.declared_policy(new)
            yield f"the default memory of {name}", _memory(old), _memory(new)


def _told(differences: Iterable[tuple[str, str, str]]) -> list[str]:
    return [f"{what} is {old} in the file and {new} in slurmctld" for what, old, new in differences if old != new]


def judge_running(cluster: Cluster) -> Verdict:
    """Never mended: whoever edited the file may not be done, and whoever ran scontrol may have meant it."""
    saved, running = cluster.spokesman.conf or cluster.conf, cluster.running
    partitions = _told(_partition_differences(saved, running))
    # A reconfigure takes the file's hash even where it refuses the new plugin.
    plugins = _told([("SelectType", select_type(saved, cluster.version), select_type(running, cluster.version))])
    if not cluster.file_is_loaded or plugins:
        details = [*plugins, *_told(_setting_differences(saved, running)), *partitions]
        message = "; ".join([f"slurmctld is not running on {saved.files[0]} as it now is", *details[:5]])
        fix = "undo the edit, or run `scontrol reconfigure`"
        if plugins:
            fix = "undo the edit: the next start of slurmctld changes SelectType, which loses every job"
        # With nothing to show for it, the edit may have been to a comment.
        return (failed if details else warned)("differs", message, fix)
    if partitions:
        fix = "put the change in slurm.conf, or the next reconfigure drops it"
        return warned("changed with scontrol", "; ".join(partitions[:5]), fix)
    if not running.get("HASH_VAL"):
        return Verdict(Status.UNKNOWN, message="`scontrol show config` gave no HASH_VAL to compare")
    return passed("as in slurm.conf")
