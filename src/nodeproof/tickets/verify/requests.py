"""Whether any nodes could ever meet a job script's requests, busy or not."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from nodeproof.errors import did_you_mean
from nodeproof.formats import FormatError, scontrol
from nodeproof.formats.slurm_conf import Settings
from nodeproof.formats.wording import counted
from nodeproof.tickets.script import JobScript, Problem, Requests, minutes_of

_GPU_OPTIONS = ("gres", "gpus-per-node", "gpus-per-task", "gpus")
_Unmet = tuple[tuple[str, ...], str]
"""The options to blame, of which the first that the script has is shown, and why."""


@dataclass(frozen=True)
class Machine:
    name: str
    cpus: int
    memory_mb: int
    gpus: Mapping[str, int]
    """By type."""

    def gpus_of(self, kind: str | None) -> int:
        return self.gpus.get(kind.lower(), 0) if kind else sum(self.gpus.values())


@dataclass(frozen=True)
class Partition:
    machines: list[Machine]
    is_default: bool
    most_minutes: int | None
    most_nodes: int | None


def _value(record: Settings, key: str) -> str:
    return record[key].value if key in record else ""


def _machine(name: str, record: Settings) -> Machine:
    cpus, memory = _value(record, "cputot"), _value(record, "realmemory")
    if not cpus.isdigit() or not memory.isdigit():
        raise FormatError(f"scontrol gives no size for {name}")
    gpus: dict[str, int] = {}
    for kind, count in re.findall(r"(?:^|,)gpu:(?:([^:,(]+):)?(\d+)(?=$|[,(])", _value(record, "gres")):
        gpus[kind.lower()] = gpus.get(kind.lower(), 0) + int(count)
    return Machine(name, int(cpus), int(memory), gpus)


def partitions_of(shown_partitions: str, shown_nodes: str) -> dict[str, Partition]:
    partitions = {}
    for name, record in scontrol.records(shown_partitions, "PartitionName").items():
        most = _value(record, "maxnodes")
        limits = minutes_of(_value(record, "maxtime")), int(most) if most.isdigit() else None
        partitions[name] = Partition([], _value(record, "default") == "YES", *limits)
    for name, record in scontrol.records(shown_nodes, "NodeName").items():
        for partition in partitions.keys() & _value(record, "partitions").split(","):
            partitions[partition].machines.append(_machine(name, record))
    return partitions


def asked_partitions(requests: Requests, partitions: Mapping[str, Partition]) -> list[str]:
    return requests.partitions or [name for name, partition in partitions.items() if partition.is_default]


def _unmet(requests: Requests, name: str, partition: Partition) -> Iterator[_Unmet]:
    if requests.minutes and partition.most_minutes and requests.minutes > partition.most_minutes:
        yield ("time",), f"it asks for {requests.minutes} minutes, and {name} allows {partition.most_minutes}"
    tasks = requests.tasks_per_node if requests.tasks_per_node and not requests.tasks else 1
    cpus = tasks * (requests.cpus_per_task or 1)
    gpus = requests.gpus_per_node or tasks * (requests.gpus_per_task or 0) or min(1, requests.gpus or 0)
    memory = requests.memory_mb or cpus * (requests.memory_per_cpu_mb or 0) or gpus * (requests.memory_per_gpu_mb or 0)
    gpu_unit = f"{requests.gpu_type} GPU" if requests.gpu_type else "GPU"
    sizes = {
        machine.name: (machine.cpus, machine.memory_mb, machine.gpus_of(requests.gpu_type))
        for machine in partition.machines
    }
    wanted = (
        (("cpus-per-task", "ntasks-per-node"), cpus, counted(cpus, "CPU")),
        (("mem", "mem-per-cpu", "mem-per-gpu"), memory, f"{memory} MB"),
        (_GPU_OPTIONS, gpus, counted(gpus, gpu_unit)),
    )
    for place, (options, amount, phrase) in enumerate(wanted):
        if amount > (most := max((size[place] for size in sizes.values()), default=0)):
            yield options, f"it asks for {phrase} on a node, and those in {name} that could serve have {most}"
            return
        sizes = {host: size for host, size in sizes.items() if size[place] >= amount}
    usable = int(min(len(sizes), partition.most_nodes or math.inf))
    if (requests.nodes or 1) > usable:
        yield ("nodes",), f"it asks for {counted(requests.nodes or 1, 'node')}, and {name} can give it {usable}"
        return
    totals = (
        (("ntasks",), (requests.tasks or 1) * (requests.cpus_per_task or 1), "CPU", 0),
        (
            ("gpus", "gpus-per-task"),
            requests.gpus or (requests.tasks or 1) * (requests.gpus_per_task or 0),
            gpu_unit,
            2,
        ),
    )
    count = min(usable, requests.most_nodes or usable)
    for blamed, amount, unit, place in totals:
        if amount > (most := sum(sorted((size[place] for size in sizes.values()), reverse=True)[:count])):
            offer = f"{counted(count, 'node')} of {name} can give it {most}"
            yield blamed, f"it asks for {counted(amount, unit)} in all, and {offer}"


def unmet_requests(script: JobScript, partitions: Mapping[str, Partition]) -> list[Problem]:
    def problem(options: tuple[str, ...], message: str, fix: str) -> Problem:
        line = next((script.options[option].line for option in (*options, "partition") if option in script.options), 1)
        return script.problem("request", line, message, fix)

    names = asked_partitions(script.requests, partitions)
    if unknown := [name for name in names if name not in partitions]:
        message = f"there is no partition '{unknown[0]}'{did_you_mean(unknown[0], partitions)}"
        return [problem((), message, "name one that sinfo lists")]
    unmet = [list(_unmet(script.requests, name, partitions[name])) for name in names]
    if not all(unmet):
        return []
    return [
        problem(options, why, "ask for less, or use another partition") for misses in unmet for options, why in misses
    ]
