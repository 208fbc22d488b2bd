"""Real torchrun with gloo fails and passes as `live ports` predicts."""

import pytest

from support import torchrun

pytestmark = pytest.mark.slow
PAIR = ("cn01", "cn02")


@pytest.fixture(scope="module")
def module_lab(start_module_lab):
    lab = start_module_lab(compute_nodes=2, release=torchrun.RELEASE)
    torchrun.install(lab, *PAIR)
    return lab


@pytest.mark.parametrize(("shut", "works"), [("1000", True), ("29500", False)])
def test_the_job_does_as_predicted(nodes, shut, works):
    nodes.lab.run("cn01", f"nft insert rule inet filter input iifname != lo tcp dport {shut} reject with tcp reset")
    predicted = nodes.declare("{}", "compute").run("live ports")
    job = torchrun.run(nodes.lab, PAIR, patience=120 if works else 5)
    assert (predicted.status, job.passed) == (0 if works else 1, works), predicted.stdout + job.log
    assert ("port 29500 rejected" in predicted.stdout) is not works
