"""Whether jobs really share nodes under a configuration, and the edits that make them, or stop them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nodeproof.formats import slurm_conf
from nodeproof.formats.scontrol import Shape
from nodeproof.formats.slurm_conf import Setting, SlurmConf, flags, value_of
from nodeproof.resources.slurm.cluster import ConfEdit
from nodeproof.slurm.reconfigure import select_type

_NEW_SPELLING = (26, 5)
_ZERO_FALLS_THROUGH = (25, 5)
EFFECTS = {
    "shared": "Jobs that start from now on get only the CPUs and GPUs they ask for, and may share a node.",
    "per-user": "Jobs that start from now on share a node only with jobs of the same user.",
    "exclusive": "Each job that starts from now on gets, and is charged for, whole nodes.",
}


def memory_effect(megabytes: int) -> str:
    return (
        f"New jobs without --mem get {megabytes} MB for each CPU, and where memory is enforced are killed if they use "
        "more; tell users first. Running jobs keep what they have."
    )


def set_key(conf: SlurmConf, key: str, value: str, partition: str | None = None) -> ConfEdit:
    if partition is not None:
        file = conf.partitions[partition]["partitionname"].file
    else:
        file = conf.settings[key.lower()].file if key.lower() in conf.settings else conf.files[0]
    return ConfEdit(file, lambda text: slurm_conf.with_setting(text, key, value, partition))


def set_default_memory(conf: SlurmConf, megabytes: int, partition: str | None = None) -> list[ConfEdit]:
    edits = [set_key(conf, "DefMemPerCPU", str(megabytes), partition)]
    # Given both, Slurm ignores DefMemPerCPU.
    if not (rival := (conf.settings if partition is None else conf.partitions[partition]).get("defmempernode")):
        return edits
    # Cutting a partition's own value can bare that of PartitionName=DEFAULT, so the default always goes first.
    # It stays where partitions in other files may rest on it.
    if partition is not None and all(
        settings["partitionname"].file == rival.file for settings in conf.partitions.values()
    ):
        edits.append(ConfEdit(rival.file, lambda text: slurm_conf.without_default(text, "DefMemPerNode")))
    return [*edits, ConfEdit(rival.file, lambda text: slurm_conf.without_setting(text, "DefMemPerNode", partition))]


def default_memory(settings: slurm_conf.Settings) -> tuple[str, Setting] | None:
    """Any DefMemPerNode silences DefMemPerCPU, even 0, which itself means no default."""
    key = "DefMemPerNode" if "defmempernode" in settings else "DefMemPerCPU"
    setting = settings.get(key.lower())
    return (key, setting) if setting and setting.value.isdigit() and int(setting.value) else None


def own_default_memory(partition: slurm_conf.Settings, version: tuple[int, ...]) -> tuple[str, Setting] | None:
    """What a partition puts in place of the cluster's default. Through 24.11, DefMemPerCPU=0 puts no limit there."""
    return default_memory(partition) or (_no_limit(partition) if version < _ZERO_FALLS_THROUGH else None)


def _no_limit(settings: slurm_conf.Settings) -> tuple[str, Setting] | None:
    setting = settings.get("defmempercpu")
    is_zero = setting is not None and setting.value.isdigit() and not int(setting.value)
    return ("DefMemPerCPU", setting) if setting and is_zero and "defmempernode" not in settings else None


def jobs_default_memory(conf: SlurmConf, name: str | None, version: tuple[int, ...]) -> tuple[str, Setting] | None:
    """The default that jobs in a partition get; with no name, in one that has none of its own."""
    of_the_partition = own_default_memory(conf.partitions.get(name or "", {}), version)
    return of_the_partition or default_memory(conf.settings) or _no_limit(conf.settings)


def exceeded_maximum(conf: SlurmConf, name: str, megabytes: int) -> str | None:
    """Why jobs in a partition cannot have this default. Its own maximum replaces the cluster's."""
    for settings in (conf.partitions[name], conf.settings):
        key = "MaxMemPerNode" if "maxmempernode" in settings else "MaxMemPerCPU"
        setting = settings.get(key.lower())
        if setting and setting.value.isdecimal() and int(setting.value):
            outcome = "get more CPUs than they ask for" if key == "MaxMemPerCPU" else "be refused"
            exceeded = megabytes > int(setting.value)
            return f"with {_said(key, setting)}, jobs in {name} without --mem would {outcome}" if exceeded else None
    return None


def has_default_per_gpu(conf: SlurmConf, name: str) -> bool:
    return any(
        "defmempergpu" in settings or "DefMemPerGPU" in value_of(settings, "JobDefaults")
        for settings in (conf.partitions[name], conf.settings)
    )


@dataclass(frozen=True)
class Obstacle:
    """Why a partition is not as wanted."""

    actual: str
    cause: str
    fix: str
    changes: dict[str, str] = field(default_factory=dict)
    """Keys to set on the partition."""
    cluster_changes: dict[str, str] = field(default_factory=dict)
    needs_memory: bool = False


def _said(key: str, setting: Setting) -> str:
    return f"{key}={setting.value}" + (f" ({setting.where})" if setting.where else "")


def _exclusivity(record: slurm_conf.Settings) -> list[tuple[str, str, Setting]]:
    """Each setting of a partition that limits sharing, with the policy that it amounts to; the strongest first."""
    meanings = [
        ("exclusive", "OverSubscribe", ("EXCLUSIVE",)),
        ("exclusive", "Shared", ("EXCLUSIVE",)),
        ("exclusive", "Exclusive", ("NODE", "TOPO")),
        ("exclusive", "ExclusiveTopo", ("YES", "TRUE", "1")),
        ("per-user", "Exclusive", ("USER",)),
        ("per-user", "ExclusiveUser", ("YES", "TRUE", "1")),
    ]
    # OverSubscribe overrides Shared. Exclusive overrides all the older keys, but that USER leaves whole nodes whole.
    silenced = {"Shared"} if "oversubscribe" in record else set()
    if newest := record.get("exclusive"):
        silenced |= {"ExclusiveUser", "ExclusiveTopo"}
        silenced |= set() if newest.value.upper() == "USER" else {"OverSubscribe", "Shared"}
    found = ((policy, key, record.get(key.lower()), values) for policy, key, values in meanings if key not in silenced)
    return [
        (policy, key, setting) for policy, key, setting, values in found if setting and setting.value.upper() in values
    ]


def declared_policy(record: slurm_conf.Settings) -> str:
    """What a partition's own keys say, whatever the selection plugin and memory make of it."""
    return next((policy for policy, _, _ in _exclusivity(record)), "shared")


def _kept_apart_by(conf: SlurmConf) -> str | None:
    """What jobs must have in common to share a node, under MCS: user, group, account or label."""
    parameters = set(conf.get("MCSParameters").partition(":")[0].lower().split(","))
    return next(iter(flags(conf, "MCSPlugin")), None) if {"enforced", "select"} <= parameters else None


def obstacles(
    conf: SlurmConf, name: str, wanted: str, shapes: Sequence[Shape], version: tuple[int, ...]
) -> Iterator[Obstacle]:
    record = conf.partitions[name]
    limits = _exclusivity(record)
    linear = select_type(conf, version) == "select/linear"
    oversubscribed = record.get("oversubscribe", Setting("NO")).value.upper().startswith(("YES", "FORCE"))
    actual = declared_policy(record)
    new_spelling = version >= _NEW_SPELLING
    if wanted == "exclusive":
        if actual != "exclusive" and (oversubscribed or not linear):
            changes = {"Exclusive": "NODE"} if new_spelling else {"OverSubscribe": "EXCLUSIVE"}
            yield Obstacle(actual, f"jobs in {name} share nodes", f"make {name} exclusive", changes)
        return
    if linear:
        setting = conf.settings.get("selecttype", Setting("select/linear"))
        unit = "CR_Core_Memory" if "MEMORY" in conf.get("SelectTypeParameters").upper() else "CR_Core"
        changes = {"SelectType": "select/cons_tres", "SelectTypeParameters": unit}
        cause = f"{_said('SelectType', setting)} gives every job whole nodes"
        yield Obstacle("exclusive", cause, "use select/cons_tres", cluster_changes=changes)
    for policy, key, setting in limits:
        if policy != wanted:
            cause = f"{_said(key, setting)} makes {name} {policy}"
            yield Obstacle(policy, cause, f"set {key}=NO on {name}", {key: "NO"})
    label = _kept_apart_by(conf)
    if label and wanted == "shared":
        cause = f"{_said('MCSPlugin', conf.settings['mcsplugin'])} with enforced,select keeps each {label}'s jobs apart"
        yield Obstacle(f"per-{label}", cause, "take select out of MCSParameters, or correct the role")
    if wanted == "per-user" and label != "user" and not any(policy == wanted for policy, _, _ in limits):
        changes = {"Exclusive": "USER"} if new_spelling else {"ExclusiveUser": "YES"}
        yield Obstacle(actual, f"different users' jobs in {name} share nodes", f"make {name} per-user", changes)
    if not linear:
        yield from _whole_node_by_default(conf, name, shapes, version)


def _whole_node_by_default(
    conf: SlurmConf, name: str, shapes: Sequence[Shape], version: tuple[int, ...]
) -> Iterator[Obstacle]:
    record = conf.partitions[name]
    setting = record.get("selecttypeparameters") or conf.settings.get("selecttypeparameters")
    unit = setting.value.upper() if setting else "CR_CORE_MEMORY"
    if setting and "CR_SOCKET" in unit and any(shape.sockets == 1 for shape in shapes):
        cause = f"{_said('SelectTypeParameters', setting)} gives any job in {name} a one-socket node's only socket"
        yield Obstacle("whole nodes", cause, "use CR_Core or CR_Core_Memory")
    if "MEMORY" not in unit:
        return
    default = jobs_default_memory(conf, name, version)
    fair = min((shape.memory_mb // shape.cpus for shape in shapes), default=0)
    fix = "set slurm.default_mem_per_cpu_mb" + (f" ({fair} would divide the memory evenly)" if fair else "")
    if default is None:
        per_gpu = has_default_per_gpu(conf, name)
        job = "a job with neither --mem nor a GPU" if per_gpu else "a job without --mem"
        zero = record.get("defmempernode") or conf.settings.get("defmempernode")
        lack = _said("DefMemPerNode", zero) if zero else "no DefMemPerCPU"
        cause = f"memory is allocated ({unit}) with {lack}, so {job} in {name} takes all of a node's memory"
        yield Obstacle("whole nodes", cause, fix, needs_memory=True)
    elif any(2 * int(default[1].value) > shape.memory_mb for shape in shapes if shape.cpus > 1):
        cause = f"with {_said(*default)}, no two jobs in {name} without --mem fit on one node"
        yield Obstacle("whole nodes", cause, fix, needs_memory=True)
