"""Slurm as an inventory: a slurm.conf, or what the running cluster says of itself."""

import ipaddress
import re
from collections.abc import Callable
from pathlib import Path

from nodeproof.errors import InputError, Where
from nodeproof.formats import FormatError, hostlist, scontrol, slurm_conf
from nodeproof.formats.slurm_conf import Setting, Settings
from nodeproof.site.inventory.hosts import Inventory, VariableTrees
from nodeproof.site.inventory.script import output_of, seconds_allowed
from nodeproof.site.yaml.source import Text, read_text
from nodeproof.transport.endpoint import AgentError, Endpoint, TransportError

MAX_INCLUDES = 1000
NODES, CONTROLLERS = "slurm_nodes", "slurm_controllers"
_QUESTIONS = (
    ("scontrol", "show", "config"),
    ("scontrol", "--all", "--oneliner", "show", "node"),
    ("scontrol", "--all", "--oneliner", "show", "partition"),
)
_OLD_CONTROLLER_KEYS = {"controlmachine": "controladdr", "backupcontroller": "backupaddr"}


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address.lower().partition(".")[0] == "localhost"


class _Cluster:
    """Takes in nodes and controllers first, since no group may have a host's name."""

    def __init__(self, inventory: Inventory, source: Where) -> None:
        self._inventory, self._source = inventory, source
        self._nodes: dict[str, None] = {}
        self._by_hostname: dict[str, list[str]] = {}
        self.features: dict[str, list[str]] = {}
        for name in (CONTROLLERS, NODES):
            inventory.group(name, source)

    def where(self, setting: Setting) -> Where:
        return Where(setting.file, setting.line) if setting.file else self._source

    def _add(self, group: str, name: str, addresses: list[str], where: Where) -> None:
        # From here, a loopback address leads to this machine and not to the node.
        address = next((candidate for candidate in addresses if candidate and not _is_loopback(candidate)), name)
        variables: VariableTrees = {}
        if address != name:
            if not re.fullmatch(r"[\w:][\w.:%-]*", address):
                raise InputError(f"'{address}' is not an address", where)
            variables[Text("ansible_host", where)] = Text(address, where)
        self._inventory.add_host(self._inventory.groups[group], name, variables, where)

    def _each_nodes(self, record: Settings, key: str, count: int) -> list[str]:
        if key not in record or not record[key].value:
            return [""] * count
        where = self.where(record[key])
        values = self._inventory.expand(record[key].value, where)
        if len(values) < count and len(values) != 1:
            raise InputError(f"{record[key].value} has {len(values)} names for {count} nodes", where)
        return values[:count] if len(values) >= count else values * count

    def add_nodes(self, record: Settings) -> None:
        where = self.where(record["nodename"])
        listed = (record[key].value for key in ("feature", "features", "availablefeatures") if key in record)
        features = [feature for written in listed for feature in written.split(",") if feature]
        names = self._inventory.expand(record["nodename"].value, where, len(features))
        if not names or "=" in names[0]:
            raise InputError("NodeName has no value", where)
        addresses, hostnames = (self._each_nodes(record, key, len(names)) for key in ("nodeaddr", "nodehostname"))
        for name, address, hostname in zip(names, addresses, hostnames, strict=True):
            if name in self._nodes:
                raise InputError(f"the node {name} is defined twice", where)
            self._nodes[name] = None
            self._by_hostname.setdefault(hostname, []).append(name)
            self._add(NODES, name, [address, hostname], where)
        for feature in features:
            self.features.setdefault(feature, []).extend(names)

    def add_controller(self, written: str, where: Where) -> None:
        """`head`, or `head(10.0.0.1)`. A machine that is also a node stays one host."""
        name, _, address = written.strip().removesuffix(")").partition("(")
        if name not in self._nodes and len(same := self._by_hostname.get(name, [])) == 1:
            name = same[0]
        self._add(CONTROLLERS, name, [] if name in self._nodes else [address], where)

    def nodes_in(self, record: Settings, sets: dict[str, list[str]], absent: Callable[[str], bool]) -> list[str]:
        """`absent` says whether a name that is no node here is still one that Slurm knows."""
        if "nodes" not in record:
            return []
        where, nodes = self.where(record["nodes"]), []
        for item in dict.fromkeys(hostlist.split(record["nodes"].value)):
            if item.upper() == "ALL" or item in sets:
                nodes += self._inventory.counted(sets[item] if item in sets else list(self._nodes), where)
                continue
            names = self._inventory.expand(item, where)
            if unknown := [name for name in names if name not in self._nodes and not absent(name)]:
                raise InputError(f"no NodeName or NodeSet line defines {hostlist.fold(unknown[:100])}", where)
            nodes += (name for name in names if name in self._nodes)
        return nodes

    def add_group(self, name: str, prefix: str, nodes: list[str], where: Where) -> None:
        group = self._inventory.derived_group(
            f"{prefix}_{name}" if name in (NODES, CONTROLLERS) else name, prefix, where
        )
        group.hosts |= dict.fromkeys(nodes)

    def add_features(self) -> None:
        for feature, nodes in self.features.items():
            self.add_group(f"feature_{feature}", "slurm", nodes, self._source)


def read_slurm_conf(inventory: Inventory, text: str, file: str) -> None:
    texts: list[tuple[str, str]] = []

    def read(name: str) -> str | None:
        if len(texts) > MAX_INCLUDES:
            raise FormatError(f"it includes more than {MAX_INCLUDES:,} files")
        if name != file and not Path(name).exists():
            return None
        texts.append((name, text if name == file else read_text(Path(name))))
        return texts[-1][1]

    try:
        conf = slurm_conf.parse(file, read)
    except FormatError as error:
        raise InputError(str(error).removeprefix(f"{file}: "), Where(file)) from None
    if not (conf.nodes or conf.controllers):
        raise InputError("has no NodeName or SlurmctldHost line; give slurm.conf itself", Where(file))
    cluster, future = _Cluster(inventory, Where(file)), set()
    for record in conf.nodes:
        if record.get("state", Setting("")).value.upper() == "FUTURE":
            future.update(inventory.expand(record["nodename"].value, cluster.where(record["nodename"])))
        else:
            cluster.add_nodes(record)
    for name, content in texts:
        for key, value in (pair for _, pairs in slurm_conf.meaning(content) for pair in pairs):
            if key == "slurmctldhost":
                for written in value.split(","):
                    cluster.add_controller(written, Where(name))
    for key, address_key in _OLD_CONTROLLER_KEYS.items():
        for written in filter(None, conf.get(key).split(",")):
            cluster.add_controller(f"{written}({conf.get(address_key)})", cluster.where(conf.settings[key]))
    sets: dict[str, list[str]] = {}
    for record in conf.others:
        if "nodeset" not in record:
            continue
        name, where = record["nodeset"].value, cluster.where(record["nodeset"])
        by_feature = cluster.features.get(record["feature"].value, []) if "feature" in record else []
        sets[name] = [*cluster.nodes_in(record, sets, future.__contains__), *inventory.counted(by_feature, where)]
        cluster.add_group(f"nodeset_{name}" if name in conf.partitions else name, "nodeset", sets[name], where)
    for name, record in conf.partitions.items():
        nodes = cluster.nodes_in(record, sets, future.__contains__)
        cluster.add_group(name, "partition", nodes, cluster.where(record["partitionname"]))
    cluster.add_features()


def read_running_slurm(inventory: Inventory, endpoint: Endpoint | None, where: Where) -> None:
    """Asks scontrol on that host, or else on this machine."""
    config, nodes, partitions = _ask_over_ssh(endpoint, where) if endpoint else _ask_here(where)
    try:
        conf = scontrol.running_conf(config, partitions)
    except FormatError as error:
        raise InputError(str(error), where) from None
    records = scontrol.records(nodes, "NodeName")
    if not records and "No nodes" not in nodes:
        raise InputError(f"`scontrol show node` said '{nodes.strip()[:80]}'", where)
    cluster = _Cluster(inventory, where)
    for record in records.values():
        # DYNAMIC_FUTURE is a node that has since registered.
        if "FUTURE" not in record.get("state", Setting("")).value.split("+"):
            cluster.add_nodes(record)
    for written in re.findall(r"^SlurmctldHost\[\d+\] *= (\S+)", config, re.MULTILINE):
        cluster.add_controller(written, where)
    for name, record in conf.partitions.items():
        cluster.add_group(name, "partition", cluster.nodes_in(record, {}, lambda name: True), where)
    cluster.add_features()


def _ask_here(where: Where) -> list[str]:
    try:
        return [output_of(question, where).decode(errors="replace") for question in _QUESTIONS]
    except OSError as error:
        cause = "is not on the PATH" if isinstance(error, FileNotFoundError) else f"cannot be run ({error.strerror})"
        raise InputError(f"scontrol {cause}; ask a host that has it with -i slurm:HOST", where) from None


def _ask_over_ssh(endpoint: Endpoint, where: Where) -> list[str]:
    from nodeproof.transport.connector import Connector  # slow to load, and other inventories do without it

    seconds = seconds_allowed()
    connector, probes = Connector(1, seconds), [("run", question, "", (), None, None) for question in _QUESTIONS]
    try:
        with connector.session(endpoint, connector.deadline()) as session:
            answers = session.call("probes", "answer_all", connector.deadline() + 5, probes=probes, timeout=seconds)
    except (TransportError, AgentError) as error:
        fix = f"; {error.fix}" if isinstance(error, TransportError) and error.fix else ""
        raise InputError(f"cannot ask {endpoint.name}: {error}{fix}", where) from None
    finally:
        connector.close()
    for question, answer in zip(_QUESTIONS, answers, strict=True):
        if answer.get("error") == "absent":
            raise InputError(f"{endpoint.name} has no scontrol; add its directory to the host's nodeproof_path", where)
        if "error" in answer or answer["status"]:
            reason = answer.get("detail") or (answer["stderr"] or answer["stdout"]).strip().rpartition("\n")[2][:300]
            raise InputError(f"`{' '.join(question)}` failed on {endpoint.name}: {reason}", where)
    return [answer["stdout"] for answer in answers]
