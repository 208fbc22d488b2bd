"""What Slurm believes of each node's GPUs, against what the node has, and whether it keeps jobs to their own."""

import re
from collections import defaultdict
from collections.abc import Iterator

from nodeproof import probe
from nodeproof.facts import Facts, NoEvidence
from nodeproof.formats import hostlist, nvidia
from nodeproof.formats.slurm_conf import Setting, Settings, SlurmConf, flags, gpu_count, gpu_types
from nodeproof.formats.wording import counted
from nodeproof.resources.kind import Fleet, Rounds
from nodeproof.resources.slurm.cluster import Cluster, Member
from nodeproof.resources.slurm.nodes import Nodes, gres_query
from nodeproof.resources.slurm.spec import SlurmSpec
from nodeproof.resources.verdict import Finding, Verdict, attempt, failed, passed, warned, worst
from nodeproof.results import Status

# Unlike nvidia-smi, these show every GPU to a login that Slurm has confined.
_DRIVERS_GPUS = "/proc/driver/nvidia/gpus/*"
_INFORMATION = f"{_DRIVERS_GPUS}/information"
_MIG_INSTANCES = "/proc/driver/nvidia/capabilities/gpu*/mig/gi*"
_DEVICES = "/dev/nvidia[0-9]*"
_VENDORS, _CLASSES = "/sys/bus/pci/devices/*/vendor", "/sys/bus/pci/devices/*/class"
_NVIDIA, _AMD, _INTEL = "0x10de", "0x1002", "0x8086"
_YES = ("yes", "true", "up", "1")
_MOST_INDEXED = 8


def _judges_gres(spec: SlurmSpec, conf: SlurmConf) -> bool:
    return "gpu" in flags(conf, "GresTypes") if spec.gres is None else spec.gres


def rounds(spec: SlurmSpec, member: Member) -> Rounds:
    facts = member.node.facts
    if member.conf is None or not (_judges_gres(spec, member.conf) or spec.constrain_devices is not None):
        return
    asks = [gres_query(member)] if member.queries[0] in facts.answers else []
    yield [*asks, probe.values(_INFORMATION), *map(probe.stat_all, (_DRIVERS_GPUS, _MIG_INSTANCES, _DEVICES))]
    yield from facts.needs(lambda: _real_gpus(facts))
    yield from facts.needs(lambda: member.beside("gres.conf"))
    if spec.constrain_devices is not None:
        yield from facts.needs(lambda: member.beside("cgroup.conf"))


def _real_gpus(facts: Facts) -> tuple[int, str] | None:
    """How many, and where they were counted. None where a GRES is not one NVIDIA GPU."""
    if facts.files(_MIG_INSTANCES, probe.stat_all):
        return None
    if listed := facts.files(_DRIVERS_GPUS, probe.stat_all):
        return len(listed), "the driver lists"
    classes = facts.values(_CLASSES)
    cards = [
        (vendor, classes.get(path.removesuffix("vendor") + "class", ""))
        for path, vendor in facts.values(_VENDORS).items()
    ]
    count = sum(vendor == _NVIDIA and kind.startswith(("0x0300", "0x0302")) for vendor, kind in cards)
    others = any(
        (vendor == _AMD and kind.startswith(("0x03", "0x12"))) or (vendor == _INTEL and kind.startswith("0x0380"))
        for vendor, kind in cards
    )
    return None if others and not count else (count, "the PCI bus has")


def _lines_by_node(conf: SlurmConf) -> dict[str, list[Settings]]:
    """gres.conf may have a line for each node of the cluster."""
    lines = defaultdict(list)
    for record in conf.nodes:
        for name in set(hostlist.expand(record["nodename"].value)):
            lines[name].append(record)
    return dict(lines)


def _indexed(fleet: Fleet) -> dict[int, tuple[SlurmConf, dict[str, list[Settings]]]]:
    """The last few gres.conf that were indexed, by their `id`: nodes with equal files are given the same object."""
    return {}


def _own_lines(conf: SlurmConf, name: str, fleet: Fleet) -> list[Settings]:
    known = fleet.once(_indexed)
    if conf.nodes and id(conf) not in known:
        if len(known) >= _MOST_INDEXED:
            del known[next(iter(known))]
        known[id(conf)] = conf, _lines_by_node(conf)
    return known[id(conf)][1].get(name, []) if conf.nodes else []


def _gres_lines(name: str, member: Member) -> tuple[list[Settings], str]:
    """The node's lines for GPUs in gres.conf, and how slurmd finds GPUs by itself: `off`, `nvml` and so on."""
    conf = member.beside("gres.conf") or SlurmConf()
    lines = [conf.settings, *conf.others, *_own_lines(conf, name, member.node.fleet)]
    detection = next((line["autodetect"].value for line in reversed(lines) if "autodetect" in line), "off")
    return [line for line in lines if line.get("name", Setting("")).value.lower() == "gpu"], detection.lower()


def _files_of(line: Settings) -> list[str]:
    if several := line.get("multiplefiles"):
        return [several.value.partition(",")[0]]
    return hostlist.expand(line["file"].value) if "file" in line else []


def _device_files(name: str, member: Member) -> list[str] | None:
    """One for each GPU that gres.conf gives the node. None if slurmd finds them by itself."""
    lines, detection = _gres_lines(name, member)
    return [file for line in lines for file in _files_of(line)] if detection == "off" else None


def _judge_types(name: str, gres: Setting, member: Member) -> Verdict:
    """Slurm takes a node whose types do not add up for invalid. It tells h100 from H100 unless it detects them."""
    lines, detection = _gres_lines(name, member)
    if detection == "off":
        source = "gres.conf"
        offered = [line.get("type", Setting("")).value for line in lines for _ in _files_of(line)]
    elif detection in ("nvml", "nvidia"):
        source = "the driver"
        models = (nvidia.information(text).get("Model", "") for text in member.node.facts.values(_INFORMATION).values())
        offered = [model.lower().replace(" ", "_") for model in models if model]
    else:
        return passed("")
    for wanted, count in gpu_types(gres.value).items():
        found = offered.count(wanted) if detection == "off" else sum(wanted.lower() in model for model in offered)
        if wanted and offered and found < count:
            types = ", ".join(sorted({offer or "no type" for offer in offered}))
            message = f"{gres.where} gives the node {count} of type {wanted}, and {source} {found}: it has {types}"
            return failed(f"{found} of {count} {wanted}", message, "make the types agree, and restart slurmd")
    return passed("")


def _suggestion(count: int) -> str:
    return f"`Name=gpu File=/dev/nvidia{f'[0-{count - 1}]' if count > 1 else 0}` or AutoDetect=nvml in gres.conf"


def _judge_files(name: str, declared: int, member: Member) -> Verdict:
    if not declared or (files := _device_files(name, member)) is None:
        return passed("")
    if len(files) < declared:
        message = f"gres.conf gives {name} device files for {len(files)} of its {declared} GPUs"
        return failed(f"{len(files)} in gres.conf", message, f"put {_suggestion(declared)}, and restart slurmd")
    present = {file.path for file in member.node.facts.files(_DEVICES, probe.stat_all)}
    if absent := [file for file in files if re.fullmatch(r"/dev/nvidia\d+", file) and file not in present]:
        message = f"gres.conf names {absent[0]}, which does not exist, and slurmd does not start without it"
        return failed(f"no {absent[0]}", message, "start nvidia-persistenced, which creates it, or correct gres.conf")
    return passed("")


def _judge_gres(name: str, record: Settings, member: Member, nodes: Nodes, demanded: bool) -> Verdict:
    gres = record.get("gres", Setting(""))
    views = {gres.where or "slurm.conf": gres.value} if record else {}
    # sinfo knows only nodes that are in a partition.
    views |= {"slurmctld": nodes.running_gres[name]} if name in nodes.running_gres else {}
    if not views:
        raise NoEvidence(f"slurmd runs here, but neither slurm.conf nor a partition has a node {name}")
    if (real := _real_gpus(member.node.facts)) is None:
        return Verdict(Status.SKIP, message="MIG instances and other makers' GPUs are not counted")
    count, counter = real
    verdicts = [passed(counted(count, "GPU"))]
    for source, value in views.items():
        if (declared := gpu_count(value)) == count:
            continue
        message = f"{source} gives the node {counted(declared, 'GPU')}, and {counter} {count}"
        fix = f"set Gres=gpu:{count} on its NodeName line, with GresTypes=gpu, and restart the daemons"
        if declared > count:
            verdicts.append(failed(f"{declared} of {count}", message, f"look for a lost GPU, or {fix}"))
        else:  # a GPU may be kept back on purpose, for a display
            verdicts.append((failed if demanded else warned)(f"{declared} of {count}", message, fix))
        break
    if gpu_count(gres.value) and "gpu" not in flags(nodes.cluster.conf, "GresTypes"):
        verdicts.append(failed("no GresTypes=gpu", "GresTypes does not name gpu", "add it, and restart the daemons"))
    verdicts.append(_judge_files(name, max(map(gpu_count, views.values())), member))
    if all(verdict.status is not Status.FAIL for verdict in verdicts):
        verdicts.append(_judge_types(name, gres, member))
    return worst(*verdicts)


def _judge_confinement(wanted: bool, name: str, record: Settings, member: Member, nodes: Nodes) -> Verdict:
    cluster = nodes.cluster
    declared = gpu_count(record["gres"].value if "gres" in record else nodes.running_gres.get(name, ""))
    if not declared and _real_gpus(member.node.facts) == (0, "the PCI bus has"):
        return Verdict(Status.SKIP, message="the node has no GPUs")
    gaps = {}
    setting = (member.beside("cgroup.conf") or SlurmConf()).settings.get("constraindevices")
    if not setting or setting.value.lower() not in _YES:
        found = f"{setting.where} has ConstrainDevices={setting.value}" if setting else "ConstrainDevices is not set"
        gaps[found] = "set ConstrainDevices=yes in cgroup.conf"
    if any("cgroup" not in flags(conf, "TaskPlugin") for conf in (member.conf or cluster.conf, cluster.running)):
        gaps["TaskPlugin lacks task/cgroup, which does the confining"] = "add task/cgroup to TaskPlugin"
    if not declared or _device_files(name, member) == []:
        gaps["Slurm confines only GRES with device files, and knows of none here"] = "declare the GPUs as GRES"
    actual = "not confined" if gaps else "confined"
    if wanted == (not gaps):
        return passed(actual)
    if not wanted:
        return failed(actual, "jobs see only their own GPUs", "set ConstrainDevices=no in cgroup.conf; restart slurmd")
    message = f"a job can use other jobs' GPUs: {'; '.join(gaps)}"
    return failed(actual, message, f"{', '.join(gaps.values())}; then restart the daemons on drained nodes")


def findings(spec: SlurmSpec, cluster: Cluster) -> Iterator[Finding]:
    """Reported on each compute node, and never fixed: a changed GRES or task plugin can end running jobs."""
    if not cluster.members or not ((gres := _judges_gres(spec, cluster.conf)) or spec.constrain_devices is not None):
        return
    nodes = cluster.fleet.once(Nodes)
    for member in cluster.members:
        if (found := nodes.find(member)) is None:
            continue
        if gres:
            verdict = attempt(_judge_gres, *found, member, nodes, bool(spec.gres))
            yield Finding("slurm.gres", "as many GPUs as the node has", verdict, member.node.name)
        if (wanted := spec.constrain_devices) is not None:
            verdict = attempt(_judge_confinement, wanted, *found, member, nodes)
            yield Finding(
                "slurm.constrain_devices", "confined" if wanted else "not confined", verdict, member.node.name
            )
