"""Slurm's daemons on a node: that they answer, that their versions agree, and the hardware that slurmd finds."""

import re
from collections.abc import Iterator
from math import prod

from nodeproof import probe
from nodeproof.facts import NoEvidence
from nodeproof.formats import FormatError, scontrol
from nodeproof.formats.slurm_conf import Setting, Settings, SlurmConf, flags
from nodeproof.formats.slurm_versions import oldest_served, release_of, shown, version_in
from nodeproof.resources.kind import Rounds
from nodeproof.resources.slurm import retries
from nodeproof.resources.slurm.cluster import Cluster, Member
from nodeproof.resources.slurm.nodes import Nodes
from nodeproof.resources.verdict import Verdict, failed, only_later, passed, warned, worst
from nodeproof.results import Status
from nodeproof.slurm.states import SlurmNode

RUNNING_SLURMDBD = probe.processes("slurmdbd")
_COMMANDS_VERSION = probe.run("scontrol", "--version")
_DAEMONS = ("slurmctld", "slurmd", "slurmdbd")
_CLOUD_MEMORY_PERCENT = 90


def _status_query(member: Member) -> probe.Probe:
    return probe.run("scontrol", "show", "slurmd", env=member.env, timeout=15)


def _installed_query(daemon: str) -> probe.Probe:
    return probe.run(daemon, "-V")


def _running(member: Member) -> list[str]:
    return [daemon for daemon in _DAEMONS if member.node.facts.pids(daemon)]


def probes(member: Member) -> list[probe.Probe]:
    running = _running(member)
    status = [_status_query(member)] if "slurmd" in running else []
    return [_COMMANDS_VERSION, *map(_installed_query, running), *status]


def settling_rounds(member: Member) -> Rounds:
    """slurmd refuses connections for a moment after it has started."""

    def is_settled(query: probe.Probe) -> bool:
        output = member.node.facts.output(query)
        return output is None or "connect" not in output.stderr.lower()

    return retries.until_settled(_status_query(member), is_settled)


def _status(member: Member) -> scontrol.SlurmdStatus:
    facts = member.node.facts
    return scontrol.slurmd_status(facts.stdout(retries.latest(_status_query(member), facts)))


def judge_slurmctld(cluster: Cluster) -> Verdict:
    """On the primary controller. Without this, a dead controller would only make every other check unknown."""
    if cluster.leader.node.facts.pids("slurmctld"):
        return passed(f"running {cluster.running.get('SLURM_VERSION')}")
    fix = "start slurmctld; if it does not stay up, see its log"
    if cluster.answers:
        return warned("not running", "no slurmctld runs here, and another controller has taken over", fix)
    return failed("not running", "no slurmctld runs here, so no job starts", fix)


def _takes_jobs(name: str, record: Settings, nodes: Nodes) -> bool:
    if record.get("state", Setting("")).value.upper() == "FUTURE":
        return False
    try:
        node = nodes.state(name)
    except (NoEvidence, FormatError):
        return True
    return node is None or bool(node.partitions)


def judge_slurmd(name: str, record: Settings, member: Member, nodes: Nodes) -> Verdict:
    """The controller takes minutes to notice a slurmd that has died or hangs."""
    facts = member.node.facts
    if not facts.pids("slurmd"):
        message = "slurm.conf lists this node, but no slurmd runs here, so it gets no jobs"
        report = failed if _takes_jobs(name, record, nodes) else warned
        return report("not running", message, "start slurmd; if it does not stay up, see its log")
    query = retries.latest(_status_query(member), facts)
    fix = "see slurm.auth and slurmd's log, and restart slurmd"
    if facts.answers.get(query, {}).get("error") == "timeout":
        return failed("does not answer", "slurmd runs, but `scontrol show slurmd` gets no answer", fix)
    if (output := facts.output(query)) and output.status:
        return failed("does not answer", f"slurmd runs, but `scontrol show slurmd` says: {output.complaint}", fix)
    _status(member)
    return passed("running")


def _against_the_controller(what: str, version: str, controller: str) -> Verdict:
    local, served = release_of(version), release_of(controller)
    if what.endswith("slurmdbd"):
        if oldest_served(local) <= served <= local:
            return passed("")
        message = f"{what} is {version}, and serves {shown(oldest_served(local))} to {shown(local)}"
        return failed(version, f"{message}, not slurmctld's {controller}", "upgrade slurmdbd first, then slurmctld")
    if oldest_served(served) <= local <= served:
        return passed("")
    message = (
        f"{what} is {version}, and slurmctld {controller} serves {shown(oldest_served(served))} to {shown(served)}"
    )
    fix = "upgrade slurmdbd and slurmctld before the nodes" if local > served else "upgrade Slurm on this node"
    return failed(version, message, fix)


def _version_verdicts(member: Member, controller: str) -> Iterator[Verdict]:
    facts = member.node.facts
    commands = version_in(facts.stdout(_COMMANDS_VERSION))
    yield passed(commands)
    yield _against_the_controller("scontrol", commands, controller)
    for daemon in _running(member):
        if facts.output(_installed_query(daemon)) is None:
            continue
        installed = version_in(facts.stdout(_installed_query(daemon)))
        if daemon == "slurmctld" and release_of(installed) != release_of(controller):
            message = f"slurmctld runs as {controller}, but {installed} is installed, and takes over at its next start"
            yield warned(installed, message, "finish the upgrade: slurmdbd first, then slurmctld")
        elif daemon == "slurmdbd":
            yield _against_the_controller("the installed slurmdbd", installed, controller)
        elif daemon == "slurmd":
            yield from _slurmd_version_verdicts(member, installed, controller)


def _slurmd_version_verdicts(member: Member, installed: str, controller: str) -> Iterator[Verdict]:
    yield _against_the_controller("the installed slurmd", installed, controller)
    try:
        running = version_in(_status(member).version)
    except (NoEvidence, FormatError):
        return  # slurm.slurmd says why
    if running != installed:
        yield _against_the_controller("slurmd", running, controller)
        message = f"slurmd runs as {running}, but starts jobs with the slurmstepd and plugins of {installed}"
        report = warned if release_of(running) == release_of(installed) else failed
        yield report(running, message, "restart slurmd")


def judge_versions(member: Member, cluster: Cluster) -> Verdict:
    return worst(*_version_verdicts(member, version_in(cluster.running.get("SLURM_VERSION"))))


def _number(record: Settings, *keys: str) -> int:
    """The first of `keys` that the record has; Slurm's default for each is 1."""
    value = next((record[key].value for key in keys if key in record), "1")
    if not value.isdecimal():
        raise FormatError(f"{record['nodename'].where}: '{value}' is not a number")
    return int(value)


def _claims(record: Settings) -> tuple[int, int, int]:
    """CPUs, and megabytes of memory and of temporary disk."""
    sockets = _number(record, "sockets")
    if "socketsperboard" in record:
        sockets = _number(record, "boards") * _number(record, "socketsperboard")
    threads = prod([sockets, _number(record, "corespersocket"), _number(record, "threadspercore")])
    disk = _number(record, "tmpdisk") if "tmpdisk" in record else 0
    return max(threads, _number(record, "cpus", "procs")), _number(record, "realmemory"), disk


def _memory_percent(conf: SlurmConf, node: SlurmNode | None) -> float:
    """How much of RealMemory a node must have."""
    if given := re.search(r"node_reg_mem_percent=([0-9]+(?:\.[0-9]+)?)", conf.get("SlurmctldParameters").lower()):
        return float(given[1])
    return _CLOUD_MEMORY_PERCENT if node and "CLOUD" in node.flags else 100


def judge_hardware(name: str, record: Settings, member: Member, nodes: Nodes) -> Verdict:
    """A NodeName line against what slurmd found, as the controller compares them when the node next registers."""
    conf = nodes.cluster.conf
    if not record:
        return Verdict(Status.SKIP, message="a dynamic node has no NodeName line")
    if "config_overrides" in flags(conf, "SlurmdParameters") or conf.get("FastSchedule") == "2":
        return Verdict(Status.SKIP, message="with config_overrides, Slurm does not compare a node with slurm.conf")
    if not member.node.facts.pids("slurmd"):
        return Verdict(Status.SKIP, message="see slurm.slurmd")
    found, node = _status(member), nodes.state(name)
    cpus, memory, disk = _claims(record)
    short = []
    if found.cpus < cpus:
        short.append(f"{cpus} CPUs, and it has {found.cpus}")
    if 100 * found.memory_mb < _memory_percent(conf, node) * memory:
        short.append(f"RealMemory={memory}, and it has {found.memory_mb} MB")
    if found.disk_mb < disk:
        short.append(f"TmpDisk={disk}, and it has {found.disk_mb} MB")
    actual = f"{found.cpus} CPUs, {found.memory_mb} MB"
    if not short:
        return passed(actual)
    message = f"{record['nodename'].where} gives the node {'; '.join(short)}"
    fix = "look for lost hardware or a changed BIOS setting, or correct the line; `slurmd -C` prints one that fits"
    if node and not node.is_invalid and not nodes.cluster.file_is_loaded:
        return only_later(failed(actual, f"after a reload of slurm.conf, Slurm drains it: {message}", fix))
    return failed(actual, message, fix)
