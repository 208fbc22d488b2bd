import re

import pytest

from nodeproof.resources.nccl.names import NUMBER_SETTINGS, meant_by
from support import needs


def test_a_mistyped_name_warns_in_lint_and_after_apply(node):
    admin = node.declare("nccl: {conf: {NCCL_SOCKET_IFNAM: ib0}}")
    assert "did you mean NCCL_SOCKET_IFNAME?" in admin.text("lint").stdout
    assert admin.apply().result("nccl.conf.NCCL_SOCKET_IFNAM").status == "warn"


@pytest.mark.lengthy
def test_no_name_in_the_real_library_is_taken_for_a_typo():
    libraries = list(needs.tool(".").glob("**/libnccl.so.2"))
    assert libraries
    names = set()
    for library in libraries:
        with library.open("rb") as file:
            while piece := file.read(1 << 24):
                names |= {name.decode() for name in re.findall(rb"(NCCL_[A-Z0-9_]+)\0", piece)}
    assert names >= set(NUMBER_SETTINGS)
    assert [name for name in names if meant_by(name)] == []
