import pytest

from nodeproof.resources import BUILT_IN
from support.admin import Admin


def lint(tmp_path, globs):
    return Admin(tmp_path).declare(f"warn_only: {globs}").text("lint")


@pytest.mark.parametrize("key", ["firewall", "gpu", "kernel", "nccl", "network", "slurm"])
def test_every_documented_check_can_be_named(tmp_path, key):
    ids = [check.id for check in BUILT_IN[key].check_descriptions]
    assert lint(tmp_path, ids).status == 0


def test_wildcards_and_names_of_the_roles_own_are_accepted(tmp_path):
    globs = ["gpu", "gpu.*", "gpu.*width", "gpu.e[c]c", "slurm.s*", "firewall.allow.tcp:*", "*.mtu", "files./etc/x"]
    assert lint(tmp_path, globs).status == 0
