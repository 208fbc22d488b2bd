import os
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeproof.errors import InputError
from nodeproof.site.inventory.files import load_inventory
from nodeproof.site.inventory.hosts import Inventory
from nodeproof.site.inventory.slurm import read_slurm_conf
from support import needs, slurm
from support.admin import Admin, nodeproof

CONF = """
    ClusterName=Lab
    SlurmctldHost=head(192.0.2.1)
    SlurmctldHost=spare
    Include %c/nodes.conf
    NodeSet=fast Feature=ib
    NodeSet=gpu Nodes=big
    PartitionName=DEFAULT Nodes=cn[1-2]
    PartitionName=short
    PartitionName=gpu Nodes=gpu,cn1,later1
    PartitionName=all Nodes=fast
    partitionname=big nodes=all
    PartitionName=empty Nodes=""
"""
NODES = """
    NodeName=DEFAULT Features=ib
    NodeName=cn[1-2] NodeAddr=192.0.2.[11-12] \\
        NodeHostname=r1n[1-2]  # a comment
    NodeName=big NodeHostname=big.example Features=a100
    NodeName=aux NodeHostname=spare NodeAddr=127.0.0.1 Features=none
    NodeName=later[1-9] State=FUTURE
"""


def groups(inventory):
    return {name: " ".join(hosts) for name, hosts in inventory.members.items() if name not in ("all", "ungrouped")}


@pytest.mark.parametrize(("name", "source"), [("slurm.conf", "i/slurm.conf"), ("copy", "i/copy"), ("slurm.conf", "i")])
def test_a_slurm_conf(bench, name, source):
    bench.write({f"i/{name}": CONF, "i/lab/nodes.conf": NODES, "i/cgroup.conf": "CgroupPlugin=autodetect"})
    bench.write({"i/group_vars/short.yml": "limit: 1"})
    inventory = load_inventory([Path(source)])
    assert groups(inventory) == {
        "slurm_controllers": "head aux",
        "slurm_nodes": "cn1 cn2 big aux",
        "fast": "cn1 cn2",
        "nodeset_gpu": "big",
        "short": "cn1 cn2",
        "gpu": "big cn1",
        "partition_all": "cn1 cn2",
        "partition_big": "cn1 cn2 big aux",
        "empty": "",
        "feature_ib": "cn1 cn2",
        "feature_a100": "big",
        "feature_none": "aux",
    }
    assert inventory.listing()["_meta"]["hostvars"] == {
        "cn1": {"ansible_host": "192.0.2.11", "limit": 1},
        "cn2": {"ansible_host": "192.0.2.12", "limit": 1},
        "big": {"ansible_host": "big.example"},
        "aux": {"ansible_host": "spare"},
        "head": {"ansible_host": "192.0.2.1"},
    }


def test_an_ini_file_may_build_on_partitions(bench):
    bench.write({"i/a": "[compute:children]\nshort\n[gpu:vars]\nx=1", "i/slurm.conf": CONF, "i/lab/nodes.conf": NODES})
    inventory = load_inventory([Path("i")])
    assert inventory.members["compute"] == ["cn1", "cn2"]
    assert inventory.listing()["_meta"]["hostvars"]["big"]["x"] == 1


def test_a_program_beside_slurm_conf_is_never_run(bench):
    bench.write({"i/slurm.conf": "NodeName=a", "i/epilog.d/clean": "#!/bin/sh\ntouch ran"})
    Path("i/epilog.d/clean").chmod(0o755)
    with pytest.raises(InputError, match=r"-i i/slurm\.conf"):
        load_inventory([Path("i")])
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("NodeName=a\nPartitionName=p Nodes=a,b[1-2]", "slurm.conf:2: no NodeName or NodeSet line defines b[1-2]"),
        ("NodeName=a[1-3] NodeAddr=b[1-2]", "slurm.conf:1: b[1-2] has 2 names for 3 nodes"),
        ("NodeName=a[1-2]\nNodeName=a2", "slurm.conf:2: the node a2 is defined twice"),
        ("NodeName=a NodeAddr=-v", "slurm.conf:1: '-v' is not an address"),
        ("NodeName=a\nwhat", "slurm.conf: line 2 is not Key=Value"),
        ("SlurmctldHost=head\nNodeName=", "slurm.conf:2: NodeName has no value"),
        ("Include absent.conf", "slurm.conf: absent.conf is missing"),
        ("Include slurm.conf", "includes itself"),
        ("", "no NodeName or SlurmctldHost"),
    ],
)
def test_refusal(bench, text, message):
    bench.write({"slurm.conf": text})
    with pytest.raises(InputError) as raised:
        load_inventory([Path("slurm.conf")])
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("centos7/slurm.conf", {"slurm_controllers": 1, "all": 4, "normal": 2, "debug": 2}),
        ("docker-cluster/slurm.conf", {"all": 1, "cpu": 0, "gpu_nodes": 0}),
        ("hpc-toolset/slurm.conf", {"all": 3, "compute": 2, "debug": 2}),
        ("upstream-example/slurm.conf", {"all": 33, "debug": 32}),
        ("upstream-test-1/slurm.conf", {"all": 11, "slurm_nodes": 10}),
        ("parallelcluster/pcluster/slurm_parallelcluster_gpu_partition.conf", {"gpu": 15, "feature_dynamic": 14}),
    ],
)
def test_real_files(name, sizes):
    inventory = load_inventory([needs.shared(f"samples/slurm-conf/{name}")])
    assert {group: len(inventory.members[group]) for group in sizes} == sizes
    assert not {"127.0.0.1", "localhost"} & {value for own in inventory.hosts.values() for value in own.values()}


@given(
    st.lists(st.integers(1, 3), min_size=1, max_size=4), st.lists(st.sets(st.integers(0, 3), min_size=1), max_size=3)
)
def test_partitions_and_addresses_follow_their_lines(sizes, partitions):
    ranges = [f"r{rack}n[1-{size}]" for rack, size in enumerate(sizes)]
    lines = [f"NodeName={each} NodeAddr=ib-{each}\nNodeSet=s{rack} Nodes={each}" for rack, each in enumerate(ranges)]
    partitions = [{rack % len(sizes) for rack in racks} for racks in partitions]
    for number, racks in enumerate(partitions):
        lines.append(f"PartitionName=p{number} Nodes={','.join(ranges[r] if r % 2 else f's{r}' for r in racks)}")
    inventory = Inventory()
    read_slurm_conf(inventory, "\n".join(lines), "slurm.conf")
    assert [own["ansible_host"] for own in inventory.hosts.values()] == [f"ib-{host}" for host in inventory.hosts]
    for number, racks in enumerate(partitions):
        assert set(inventory.members[f"p{number}"]) == {f"r{r}n{n + 1}" for r in racks for n in range(sizes[r])}


def test_a_future_node_counts_once_it_has_registered(bench, monkeypatch):
    states = {"cn1": "IDLE+DYNAMIC_FUTURE", "cn2": "ALLOCATED+POWER_DOWN", "later": "FUTURE"}
    answers = {
        "config": "ClusterName = lab\nSelectType = select/cons_tres\nSlurmctldHost[0] = head",
        "node": "\n".join(f"NodeName={name} State={state}" for name, state in states.items()),
        "partition": "PartitionName=gpu Nodes=cn[1-2] State=UP",
    }
    bench.write({f"bin/{name}": text + "\n" for name, text in answers.items()})
    bench.write({"bin/scontrol": '#!/bin/sh\nfor last; do :; done\ncat "${0%/*}/$last"\n'})
    Path("bin/scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join([str(Path("bin").absolute()), os.environ["PATH"]]))
    assert nodeproof("inventory", "--list", "-i", "slurm:").json["slurm_nodes"] == {"hosts": ["cn1", "cn2"]}


def test_without_scontrol(bench, monkeypatch):
    monkeypatch.setenv("PATH", str(Path.cwd()))
    assert "scontrol is not on the PATH; ask a host" in nodeproof("inventory", "-i", "slurm:").stderr
    assert "did you mean 'slurm:'" in nodeproof("inventory", "-i", "slurm").stderr


def test_the_running_slurm_agrees_with_its_slurm_conf(bench, start_lab, monkeypatch):
    lab = start_lab(2, slurm=True)
    more = "NodeName=later State=FUTURE\nPartitionName=all Nodes=cn02 Hidden=YES\nPartitionName=none\nPartitionName=gpu"
    slurm.configure(lab, ("CPUs=40", "Features=ib,h100 CPUs=40"), ("PartitionName=gpu", more), restart=True)
    bench.write({"slurm.conf": slurm.conf(lab)})
    expected = nodeproof("inventory", "--list", "-i", "slurm.conf").json
    assert (expected["gpu"], expected["partition_all"]) == ({"hosts": ["cn01", "cn02"]}, {"hosts": ["cn02"]})
    assert expected["slurm_controllers"] == {"hosts": ["head"]}

    def assert_same(outcome):
        for listing in (found := outcome.json, expected):
            listing["all"]["children"].sort()
        assert found == expected

    assert_same(nodeproof("inventory", "--list", "-i", "slurm:head", "-F", lab.ssh_config))
    admin = Admin(Path("site"), lab.inventory).declare("sysctl: {net.ipv4.tcp_syncookies: 1}", hosts="partition_all")
    assert {result.host for result in admin.check("-i", "slurm:head").results} == {"cn02"}
    alone = nodeproof("check", "--site", "site", "-i", "slurm:head", "-F", lab.ssh_config, "--format", "json")
    assert {result.host for result in alone.results} == {"cn02"}

    # This machine's scontrol is the head node's.
    ssh = shlex.join(["exec", needs.program("ssh"), "-F", str(lab.ssh_config), "head", "scontrol"])
    bench.write({"bin/scontrol": f'#!/bin/sh\n{ssh} "$@"\n'})
    Path("bin/scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join([str(Path("bin").absolute()), os.environ["PATH"]]))
    assert_same(nodeproof("inventory", "--list", "-i", "slurm:"))

    lab.run("cn01", "echo Nonsense=1 >> /etc/slurm/slurm.conf")
    broken = nodeproof("inventory", "-i", "slurm:cn01", "-F", lab.ssh_config)
    assert (broken.status, broken.stdout) == (2, "")
    assert "`scontrol show config` failed on cn01" in broken.stderr
