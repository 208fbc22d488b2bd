"""Two virtual machines, `head` and `cn01`, shared by every test here. A test undoes what it plants."""

from pathlib import Path

import pytest

from nodeproof.lab.blueprint import Blueprint
from nodeproof.lab.cluster import Lab
from nodeproof.lab.host import LabError
from nodeproof.lab.vm import require_qemu
from support import needs
from support.admin import Admin


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.vm)
            item.add_marker(pytest.mark.xdist_group("vm"))


@pytest.fixture(scope="session")
def vm_lab(lab_image, tmp_path_factory):
    try:
        require_qemu()
    except LabError as error:
        needs.missing(str(error))
    lab = Lab(tmp_path_factory.mktemp("vm-") / "lab")
    lab.up(Blueprint(compute_nodes=1, vm=True, release=needs.RELEASE))
    yield lab
    lab.down()


@pytest.fixture
def vm_admin(vm_lab, tmp_path):
    """At an empty site whose inventory is `vm_lab`."""
    for node in ("head", "cn01"):
        vm_lab.run(node, "rm -rf /var/lib/nodeproof")  # or plans would offer to prune what earlier tests added
    admin = Admin(tmp_path / "site", vm_lab.inventory)
    admin.options += ["--timeout", 600]  # on a busy machine, an emulated node can take a minute to log in to
    return admin
