import pytest

from support.fabric import Fabric


@pytest.fixture(scope="module")
def module_lab(start_module_lab):
    return start_module_lab()


@pytest.fixture
def node(module_lab, tmp_path):
    return Fabric(module_lab, tmp_path / "site")
