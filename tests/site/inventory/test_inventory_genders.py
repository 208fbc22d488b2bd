from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeproof.errors import InputError
from nodeproof.site.inventory.files import load_inventory
from nodeproof.site.inventory.genders import read_genders
from nodeproof.site.inventory.hosts import Inventory
from nodeproof.site.inventory.patterns import select
from support import needs


def read(text):
    inventory = Inventory()
    read_genders(inventory, text, "genders")
    return inventory


@pytest.mark.parametrize("name", ["genders", "SITE.GENDERS", "genders.prod"])
def test_attributes_are_groups_and_variables(bench, name):
    text = "head all,head\ncn[1-2],big\tcompute,all,cuda=12.10,bmc=%n-bmc# comment\ncn2 rack=3,odd=%%n={{x}}\nspare\n"
    bench.write({name: text})
    inventory = load_inventory([Path(name)])
    assert select(inventory, "compute:!rack=3") == ["cn1", "big"]
    assert select(inventory, "all:!genders_all") == inventory.members["ungrouped"] == ["spare"]
    assert inventory.members["genders_head"] == ["head"]
    own = {"cuda": "12.10", "bmc": "cn2-bmc", "rack": 3, "odd": {"__ansible_unsafe": "%n={{x}}"}}
    assert inventory.listing()["_meta"]["hostvars"]["cn2"] == own


@pytest.mark.parametrize(
    ("name", "pattern", "hosts"),
    [
        ("base_comma", "attr1:&attr2=val2", "node1 node2"),
        ("base_comments_end_of_line_hostrange", "attr2=val2", "node1 node2"),
        ("base_hostrange", "attr2", "node1 node2"),
        ("corner_case", "attr1", "node1 node2"),
        ("equal_sign_in_value", "attr1=foo=baz", "node2"),
        ("flag_test_raw_values", "escape1=%t:&escape2=%t:&escape3=%n:&escape4=node1", "node1"),
        ("nodes_only_many", "ungrouped", "node1 node2 node3 node4 node5"),
        ("query_1", "attr3:&attr7", "node1 node3"),
        ("query_1_hostrange", "attr3:&attr7", "node1 node3"),
        ("query_2", "attr2=valB:!attr3=valD", "node3 node4"),
        ("sample", "type=cs20:passwdhost", "slc0 slc6 slc7"),
    ],
)
def test_real_files(name, pattern, hosts):
    assert select(load_inventory([needs.shared(f"samples/genders/genders.{name}")]), pattern) == hosts.split()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cn1 a, b", "no spaces"),
        ("cn1 a,,b", "not an attribute"),
        ("cn1 a,\\", "not an attribute"),
        ("cn1 a=", "not an attribute"),
        ("cn[1-2] rack=2", "'rack' is given twice for cn1 (first on line 1)"),
        ("cn[1\u20132] a", "U+2013 en dash"),
        ("cn1 a=\u201cb\u201d", "typographic quotes"),
        ("-v a", "not a host name"),
    ],
)
def test_refusal(line, cause):
    with pytest.raises(InputError) as raised:
        read(f"cn1 rack=1\n{line}")
    assert str(raised.value).startswith("genders:2: ")
    assert cause in str(raised.value)


@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(0, 3), st.sets(st.sampled_from(["a", "b", "c=1"]))), max_size=5)
)
def test_a_group_holds_the_hosts_of_the_lines_that_name_it(lines):
    inventory = read("\n".join(f"n[{first}-{first + more}] {','.join(names)}" for first, more, names in lines))
    for attribute in ("a", "b", "c=1"):
        expected = {f"n{first + n}" for first, more, names in lines if attribute in names for n in range(more + 1)}
        assert set(inventory.members.get(attribute, ())) == expected
