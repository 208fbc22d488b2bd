"""Real torchrun with gloo, across lab nodes."""

import pytest

from support import torchrun

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def _torch(module_lab):
    torchrun.install(module_lab, "cn01", "cn02")


def test_a_job_passes(nodes):
    job = torchrun.run(nodes.lab, ("cn01", "cn02"))
    assert job.passed, job.log
    assert job.log.count("sum 2") == 2
