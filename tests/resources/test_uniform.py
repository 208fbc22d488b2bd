import pytest

from nodeproof.check.judge import judge_kind
from nodeproof.facts import Facts
from nodeproof.resources import BUILT_IN
from nodeproof.resources.kind import Fleet, Node, Role
from nodeproof.resources.uniform import Uniform, UniformSpec
from support.admin import Admin
from support.gpus import Gpus

CARD = "/lab/sys/class/infiniband/mlx5_0"
ROLE = "sysctl: {net.ipv4.ip_local_port_range: 2048 65000}\n"


def fleet_with(*kernels, roles=lambda number: ("compute",)):
    names = tuple(f"cn{number}" for number in range(len(kernels)))
    fleet = Fleet(
        {name: Role(roles(number), {"uniform": UniformSpec()}) for number, name in enumerate(names)},
        names,
        kinds=BUILT_IN,
    )
    for name, kernel in zip(names, kernels, strict=True):
        fleet.nodes[name] = Node(name, fleet.roles[name], Facts({"kernel": kernel}), fleet)
    return fleet


def findings(fleet):
    results = (judged.result for node in fleet.nodes.values() for judged in judge_kind("uniform", node))
    return [(result.host, result.status, result.expected, result.actual) for result in results]


def test_the_minority_is_warned_and_missing_facts_give_no_unknown():
    assert findings(fleet_with("6.1", "6.2", "6.1")) == [("cn1", "warn", "6.1", "6.2")]


def test_with_no_majority_all_are_warned():
    assert [host for host, *_ in findings(fleet_with("6.1", "6.2"))] == ["cn0", "cn1"]


def test_other_roles_may_differ():
    assert findings(fleet_with("5.14", "6.1", "6.1", roles=lambda number: ("compute" if number else "head",))) == []


def test_a_lone_node_is_asked_nothing_and_told_nothing():
    fleet = fleet_with("6.1")
    assert (list(Uniform().collect(UniformSpec(), fleet.nodes["cn0"])), findings(fleet)) == ([], [])


def test_a_node_with_no_gpu_starts_no_program():
    node, asked = fleet_with("6.1", "6.1").nodes["cn0"], []
    for batch in Uniform().collect(UniformSpec(), node):
        asked.append({each[0] for each in batch})
        node.facts.answers.update({each: {"error": "absent"} for each in batch})
    assert asked == [{"one", "glob"}]


def test_a_mistyped_subject_is_refused(tmp_path):
    outcome = Admin(tmp_path).declare("uniform: {ignore: kernal}").check()
    assert outcome.status == 2
    assert "kernel" in outcome.stderr


@pytest.fixture
def three(start_lab):
    lab = start_lab(3)
    nodes = [Gpus(lab, name) for name in ("cn01", "cn02", "cn03")]
    for node in nodes:
        node.write(f"{CARD}/fw_ver", "28.39.1002\n")
        node.write(f"{CARD}/board_id", "MT_0000000838\n")
    return nodes


def test_odd_nodes_are_found_though_the_role_names_no_version(three, tmp_path):
    first, second, third = three
    admin = Admin(tmp_path / "site", first.lab.inventory).declare(ROLE)
    assert admin.check().wrong == []
    first.load_driver("550.54.15")
    second.write(f"{CARD}/fw_ver", "28.36.1010\n")
    second.run("sed -i s/96.00.74/96.00.61/ /lab/proc/driver/nvidia/gpus/0000:1b:00.0/information")
    third.run("echo STAND_IN_NCCL_VERSION=21805 >>/lab/stand-in.conf")
    outcome = admin.check()
    assert outcome.status == 0
    assert [(each.host, each.check, each.status, each.actual) for each in outcome.wrong] == [
        ("cn01", "uniform.driver", "warn", "550.54.15"),
        ("cn02", "uniform.firmware", "warn", "28.36.1010"),
        ("cn02", "uniform.vbios", "warn", "96.00.61.00.0d and 96.00.74.00.0d"),
        ("cn03", "uniform.nccl", "warn", "2.18.5"),
    ]
    second.write(f"{CARD}/board_id", "MT_0000000223\n")  # another model of card has firmware of its own
    quiet = admin.declare(ROLE + "uniform: {ignore: [driver, vbios]}").check()
    assert [each.check for each in quiet.wrong] == ["uniform.nccl"]
