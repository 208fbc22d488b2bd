import pytest

from nodeproof.formats import FormatError, scontrol
from nodeproof.formats.scontrol import Shape
from support import needs

CONFIG = "SelectType              = select/cons_tres\n"


def sample(name):
    return needs.shared(f"samples/slurm-output/scontrol-show-{name}.txt").read_text()


def test_a_real_running_configuration():
    conf = scontrol.running_conf(sample("config"), sample("partition-oneliner"))
    assert (conf.get("SelectTypeParameters"), conf.get("DefMemPerNode")) == ("CR_CPU", "61440")
    assert not {"srunportrange", "priorityflags", "accountingstoragebackuphost"} & conf.settings.keys()
    assert conf.controllers == ["h4slurm", "h4slurmdb"]
    assert [record["oversubscribe"].value for record in conf.partitions.values()] == ["NO"] * 3
    assert "defmempernode" not in conf.partitions["partition1"]


@pytest.mark.parametrize("name", ["nodes", "nodes-24.11", "nodes-26.05"])
def test_real_nodes(name):
    nodes = scontrol.records(sample(name), "NodeName")
    assert len(nodes) == len(sample(name).splitlines())
    assert all(node["cputot"].value.isdigit() and node["cfgtres"].value.startswith("cpu=") for node in nodes.values())


def test_records_over_several_lines_with_spaces_in_values():
    nodes = scontrol.records("NodeName=a CPUTot=4\n   Reason=bad fan, CPUTot=9\n\nNodeName=b Gres=(null)\n", "NodeName")
    assert (nodes["a"]["reason"].value, nodes["a"]["cputot"].value) == ("bad fan,", "4")
    assert list(nodes["b"]) == ["nodename"]


def test_a_cluster_without_partitions():
    assert scontrol.running_conf(CONFIG, "No partitions in the system\n").partitions == {}


@pytest.mark.parametrize(("config", "partitions"), [("error: timed out", ""), (CONFIG, "error: timed out")])
def test_other_output_is_refused(config, partitions):
    with pytest.raises(FormatError):
        scontrol.running_conf(config, partitions)


def test_shapes():
    text = "gpu|1000|8|2\ngpu|500+|4+|1\nempty|0|0|0\n\n"
    assert scontrol.shapes(text) == {"gpu": [Shape(1000, 8, 2), Shape(500, 4, 1)]}
    with pytest.raises(FormatError):
        scontrol.shapes("gpu|1000")
