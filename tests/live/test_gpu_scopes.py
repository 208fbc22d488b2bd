"""Scopes, cases, thresholds and NCCL's log, on the stand-ins for libcuda and libnccl."""

import pytest

from nodeproof.agent.patterns import COLLECTIVES, DTYPES
from nodeproof.history.store import history_of
from nodeproof.live.collective import speed
from support.admin import Admin

pytestmark = pytest.mark.usefixtures("impatient")

CHECK = "live.collective.nccl"
SMALL = ("--size", "4k", "--iterations", "1")
WITH_CARDS = "{gpu: {count: 2}, rdma: {devices: {mlx5_0: {state: active}}}%s}"
PORT = "/lab/sys/class/infiniband/mlx5_0/ports/1/state"


@pytest.fixture
def gpus(nodes):
    return nodes.declare("gpu: {count: 2}", "compute")


@pytest.fixture
def port_down(nodes):
    nodes.lab.run("cn02", f"echo '1: DOWN' > {PORT}")
    yield
    nodes.lab.run("cn02", f"echo '4: ACTIVE' > {PORT}")


def statuses(outcome):
    return [result.status for result in outcome.results if result.check == CHECK]


def test_every_collective_in_every_type_and_size(gpus):
    cases = ("--collective", "all", "--dtype", ",".join(DTYPES), "--size", "1,5003")
    outcome = gpus.collective(*cases, "--scope", "all", "--iterations", "1")
    assert statuses(outcome) == ["pass"] * 2, outcome.stdout
    measured = outcome.json["collectives"]
    assert len(measured) == 2 * len(COLLECTIVES) * len(DTYPES)
    gathered = next(each for each in measured if (each["collective"], each["dtype"]) == ("all-gather", "float16"))
    assert gathered["bytes"] == 5000
    assert gathered["bus_bandwidth_gbs"] == pytest.approx(0.75 * 5000 / gathered["seconds"] / 1e9)


@pytest.mark.parametrize("collective", COLLECTIVES[1:])
def test_a_node_with_wrong_results_fails_by_itself(gpus, collective):
    gpus.lab.run("cn02", "echo STAND_IN_FAULT=wrong:1 >> /lab/stand-in.conf")
    outcome = gpus.collective(*SMALL, "--collective", collective, "--dtype", "bfloat16")
    assert (statuses(outcome), outcome.json["blamed"]["nodes"]) == (["pass", "fail"], ["cn02"])
    assert outcome.result(CHECK, "cn02").actual == "this node fails by itself"
    assert "rank 1 (cn02) failed in warm-up: wrong " in outcome.result(CHECK, "cn02").message


def test_pairs_use_the_ring_and_a_failure_that_they_lack_is_undecided(gpus):
    outcome = gpus.collective(*SMALL, "--env", "STAND_IN_FAULT=wrong-unless-ring:3", "--env", "NCCL_ALGO=Tree")
    assert outcome.result(CHECK, "cn01").actual.endswith("failed over all the nodes, but not in pairs")
    assert (outcome.json["blamed"]["nodes"], outcome.json["blamed"]["undecided"]) == ([], ["cn01", "cn02"])


@pytest.mark.parametrize("scope", ["node,pairs,all", "pairs", "all"])
def test_a_silent_fall_back_to_sockets_fails_that_node_alone(nodes, port_down, scope):
    outcome = nodes.declare(WITH_CARDS % "", "compute").collective(*SMALL, "--scope", scope)
    assert (outcome.status, outcome.json["blamed"]["nodes"]) == (1, ["cn02"])
    assert "fell back from RDMA to sockets (NET/IB : No device found)" in outcome.result(CHECK, "cn02").message
    assert outcome.result(CHECK, "cn01").status != "fail"


@pytest.mark.parametrize(
    ("role", "more"),
    [
        ("gpu: {count: 2}", ()),
        (WITH_CARDS % "", ("--env", "NCCL_IB_DISABLE=1")),
        (WITH_CARDS % ", nccl: {conf: {NCCL_NET: Socket}}", ()),
    ],
    ids=["no-cards", "option", "role"],
)
def test_sockets_that_are_meant_pass(nodes, port_down, role, more):
    outcome = nodes.declare(role, "compute").collective(*SMALL, "--scope", "all", *more)
    assert outcome.status == 0
    assert "Socket" in outcome.json["collectives"][0]["networks"]


def test_rdma_passes_only_if_the_log_shows_it(nodes):
    nodes.declare(WITH_CARDS % "", "compute")
    assert statuses(nodes.collective(*SMALL, "--scope", "all")) == ["pass"] * 2
    assert statuses(nodes.collective(*SMALL, "--scope", "all", "--env", "NCCL_DEBUG=WARN")) == ["unknown"] * 2


@pytest.mark.parametrize(("least", "status"), [("1e-9", "pass"), ("1e6", "fail")])
def test_a_threshold_over_all_nodes_gets_its_own_algorithm_and_a_miss_is_run_again(nodes, least, status):
    threshold = f"{{scope: all, collective: all-reduce, size: 8k, algorithm: tree, min_bus_gbs: {least}}}"
    outcome = nodes.declare(f"{{gpu: {{count: 2}}, bandwidth: [{threshold}]}}", "compute").collective(
        *SMALL, "--scope", "all"
    )
    assert statuses(outcome) == [status] * 2
    ran = [(each["bytes"], each["algorithm"]) for each in outcome.json["collectives"]]
    assert ran == [(4096, "auto"), (8192, "tree")] * (1 if status == "pass" else 2)


def test_a_node_is_compared_with_its_own_past_once_it_has_one(nodes):
    nodes.declare("{}", "compute")
    options = ("--size", "256k", "--iterations", "1", "--scope", "pairs")
    first = nodes.collective(*options)
    history = history_of(nodes.site, None)
    past = history.load(first.json["run"])
    [figures] = past.details["figures"].values()
    figures["cn02"] = 1e6

    def with_one_more(name):
        past.id, past.command = name, "nightly" if name == "two" else "live collective"
        history.save(past)

    with_one_more("one")
    assert nodes.collective(*options).result("live", "cn02").status == "pass"
    for name in ("two", "three"):
        with_one_more(name)
    outcome = nodes.collective(*options)
    assert (outcome.status, outcome.result("live", "cn02").actual) == (0, "slower than it used to be")
    assert len(outcome.json["collectives"]) == 2  # it was confirmed
    assert "cn02" not in next(iter(outcome.json["figures"].values()), {})
    assert nodes.collective(*options, "--env", "OTHER=setting").result("live", "cn02").status == "pass"


def test_a_node_that_is_slow_inside_is_found_by_the_fleets_median(start_lab, tmp_path, monkeypatch):
    # The stand-ins share this machine's cores, so they are judged with a CPU's margin.
    monkeypatch.setattr(speed, "share", lambda plan: 0.1)
    monkeypatch.setattr(speed, "_LARGE_ON_GPUS", 0)
    lab = start_lab(4)
    lab.run("cn03", "echo STAND_IN_FAULT=slow:1 >> /lab/stand-in.conf")
    admin = Admin(tmp_path, lab.inventory).declare("gpu: {count: 2}", "compute")
    outcome = admin.run("live collective", *SMALL, "--scope", "node")
    assert outcome.result(CHECK, "cn03").actual == "this node is slow by itself"
    assert "cn03" in outcome.json["blamed"]["nodes"]


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"algorithm": "tree"}, "pairs take only 'ring'"),
        ({"scope": "all", "algorithm": "tree", "collective": "broadcast"}, "only for all-reduce"),
        ({"scope": "node", "over": "tcp"}, "one rank on a node"),
        ({"size": "1.5G"}, "like 4096, 64M or 1G"),
        ({"min_bus_gbs": "0"}, "min_bus_gbs"),
        ({"algorithm": None}, "algorithm"),
    ],
)
def test_a_threshold_that_cannot_be_run_is_refused(tmp_path, fields, complaint):
    good = {"scope": "pairs", "collective": "all-reduce", "size": "1G", "algorithm": "ring", "min_bus_gbs": "20"}
    text = ", ".join(f"{key}: {value}" for key, value in (good | fields).items() if value)
    outcome = Admin(tmp_path).declare(f"bandwidth: [{{{text}}}]").text("lint")
    assert outcome.status == 2, outcome.stderr
    assert complaint in outcome.stderr, outcome.stderr
