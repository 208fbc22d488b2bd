"""The nccl backend on this machine's GPUs. One is enough, and traffic stays on loopback."""

import os
import shutil

import pytest

from nodeproof.agent.patterns import COLLECTIVES, DTYPES
from nodeproof.live.collective import Settings, run
from nodeproof.live.readiness import Participant
from nodeproof.transport.connector import Connector
from nodeproof.transport.endpoint import Endpoint

pytestmark = pytest.mark.gpu

LOOPBACK = {"NCCL_SOCKET_IFNAME": "=lo", "NCCL_NET": "Socket", "NCCL_IB_DISABLE": "1"}
FIRST_GPU = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
AS_IF_APART = {"NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1", "NCCL_NVLS_ENABLE": "0", "NCCL_MNNVL_ENABLE": "0"}


def node(name, library, **env):
    return Participant(Endpoint(name, local=True), has_gpus=True, library=library, env=LOOPBACK | env)


def measure(nodes, **settings):
    """What was measured, in a run that has to pass."""
    outcome = run(nodes, Settings(force=True, deadline=300, **settings), Connector(timeout=300))
    print(f"\n{outcome.results[0].actual}: {outcome.results[0].message}")
    assert all(result.status == "pass" for result in outcome.results), outcome.results
    assert {result.check for result in outcome.results} == {"live.collective.nccl"}
    return outcome.details["collectives"]


def all_reduce(nodes, **settings):
    return measure(nodes, scopes=("all",), **settings)[0]


def two_nodes(library):
    # NCCL refuses two ranks on one GPU of one host, and knows a host by NCCL_HOSTID.
    return [node(name, library, NCCL_HOSTID=name, **FIRST_GPU, **AS_IF_APART) for name in ("one", "other")]


def test_a_single_rank_copies_and_reports_no_bandwidth(library):
    measured = all_reduce([node("here", library, **FIRST_GPU)])
    assert (measured["ranks"], measured["bus_bandwidth_gbs"]) == (1, None)


def test_one_rank_on_every_gpu(library, devices):
    measured = all_reduce([node("here", library)])
    assert (measured["ranks"], measured["devices"]) == (len(devices), sorted(set(devices)))


@pytest.mark.parametrize(("size", "blocking"), [(4, "1"), (1_000_004, "1"), (1 << 20, "0")])
def test_two_ranks_on_one_gpu_sum_as_if_on_two_nodes(library, size, blocking):
    measured = all_reduce(two_nodes(library), size=size, env={"NCCL_COMM_BLOCKING": blocking})
    assert (measured["ranks"], measured["bytes"]) == (2, size)
    assert measured["bus_bandwidth_gbs"] == pytest.approx(size / measured["seconds"] / 1e9)


def test_every_collective_and_type_on_a_ring_and_the_log_names_the_network(library):
    measured = measure(two_nodes(library), size=100_003, collectives=COLLECTIVES, dtypes=DTYPES, scopes=("pairs",))
    assert len({(each["collective"], each["dtype"]) for each in measured}) == 28
    assert (measured[0]["algorithm"], measured[0]["networks"]) == ("ring", ["Socket"])


def test_nvidia_smi_tells_idle_from_busy(library):
    if not shutil.which("nvidia-smi"):
        pytest.skip("nvidia-smi is not installed")
    [result] = run([node("here", library, **FIRST_GPU)], Settings(size=4096), Connector(timeout=300)).results
    assert result.status == "pass" or result.message.startswith("busy: "), result
