"""Real torchrun with gloo across lab nodes: as a user's job, and as the torch backend."""

import subprocess
import sys

import pytest

from support import needs, torchrun
from support.admin import Admin
from support.proofs import eventually

pytestmark = pytest.mark.slow

CHECK = "live.collective.torch"
PAIR = ("cn01", "cn02")
TORCH = ("--backend", "torch", "--python", torchrun.PYTHON, "--size", "10002", "--deadline", "300")
AS_ALICE = (*TORCH, "--as-user", "alice", "--scope", "all")


@pytest.fixture(scope="module")
def module_lab(start_module_lab):
    lab = start_module_lab(compute_nodes=2, release=torchrun.RELEASE)
    torchrun.install(lab, *PAIR)
    return lab


@pytest.fixture
def plain(nodes):
    return nodes.declare("sysctl: {net.ipv4.ip_local_port_range: 2048 65000}", "compute")


def reject(lab, node, ports):
    lab.run(node, f"nft insert rule inet filter input iifname != lo ct state new tcp dport {ports} reject")


def torch_processes(lab):
    return [pid for node in PAIR for pid in lab.run(node, "pgrep -u alice", check=False).stdout.split()]


@pytest.mark.parametrize(
    ("node", "ports", "passes"),
    [("cn01", "111", True), ("cn01", "29500", False), ("cn01 cn02", "{ 2048-29499, 29501-65000 }", False)],
    ids=["a-port-that-jobs-do-not-use", "the-meeting-port", "the-ephemeral-range"],
)
def test_a_job_fails_and_passes_as_live_ports_predicts(plain, node, ports, passes):
    for each in node.split():
        reject(plain.lab, each, ports)
    predicted = plain.run("live ports")
    assert predicted.status == (0 if passes else 1), predicted.stdout
    script = torchrun.ALL_REDUCE if passes else torchrun.ALL_REDUCE.replace("seconds=120", "seconds=15")
    job = torchrun.run(plain.lab, PAIR, script, patience=15 if ports == "29500" else 120)
    assert (job.passed, job.log.count("sum 2")) == (passes, 2 * passes), job.log
    assert passes or any(words in job.log for words in ("Connection refused", "timed out", "Timed out")), job.log


def test_the_backend_runs_every_collective_in_a_users_interpreter(plain):
    outcome = plain.collective(*AS_ALICE, "--collective", "all", "--dtype", "float32,bfloat16,int8")
    assert outcome.status == 0, outcome.stdout
    assert "and 11 more cases over PyTorch 2.13.0" in outcome.result(CHECK, "cn02").message
    assert "with gloo; no GPU or RDMA card was tested" in outcome.result(CHECK, "cn02").message
    assert not torch_processes(plain.lab)


def test_the_backend_fails_behind_a_firewall_and_leaves_nothing(plain):
    for node in PAIR:
        reject(plain.lab, node, "{ 2048-29499, 29501-65000 }")
    outcome = plain.collective(*AS_ALICE, "--deadline", "60")
    assert outcome.status == 1
    assert " in init" in outcome.result(CHECK, "cn01").message
    eventually(lambda: not torch_processes(plain.lab))


def test_a_cpu_build_on_gpu_nodes_fails_and_never_falls_back_to_gloo(nodes):
    if not list(needs.tool("torch-2.13.0").glob("torch-*+cpu.dist-info")):
        pytest.skip("this PyTorch is not a CPU build")
    outcome = nodes.declare("gpu: {count: 2}", "cn01").collective(*AS_ALICE)
    assert "cannot use a GPU; it is built for the CPU alone" in outcome.result(CHECK).message


def test_a_killed_controller_leaves_no_torchrun_and_no_rank(plain):
    command = [sys.executable, "-m", "nodeproof", "live", "collective", *map(str, plain.options), *AS_ALICE]
    with subprocess.Popen([*command, "--iterations", "100000000"], stderr=subprocess.DEVNULL) as controller:
        try:
            eventually(lambda: len(torch_processes(plain.lab)) == 6)  # on each: the worker, torchrun and a rank
        finally:
            controller.kill()
    eventually(lambda: not torch_processes(plain.lab))


def test_in_a_slurm_job_it_runs_as_the_jobs_own_user_unless_that_is_root(start_lab, tmp_path):
    lab = start_lab(2, slurm=True, release=torchrun.RELEASE)
    torchrun.install(lab, *PAIR)
    admin = Admin(tmp_path, lab.inventory).declare("slurm: {sharing: shared}")
    options = (*TORCH, "-l", "compute", "--scope", "all", "--launcher", "slurm")
    assert "never run as root" in admin.run("live collective", *options).result(CHECK, "cn01").message
    outcome = admin.run("live collective", *options, "-u", "alice")
    assert outcome.status == 0, outcome.stdout
