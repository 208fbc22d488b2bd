import pytest

from support.admin import Admin
from support.gpus import Gpus


@pytest.fixture(scope="module")
def saved_gpus(start_module_lab):
    return Gpus(start_module_lab()).save()


@pytest.fixture
def gpus(saved_gpus):
    """Those of cn01, healthy again after each test."""
    yield saved_gpus
    saved_gpus.restore()


@pytest.fixture
def declare(gpus, tmp_path):
    """Gives cn01 a role with these settings under `gpu`."""
    admin = Admin(tmp_path / "site", gpus.lab.inventory)
    return lambda settings="count: 2", hosts="cn01", more="": admin.declare(f"gpu: {{{settings}}}\n{more}", hosts)
