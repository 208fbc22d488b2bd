import json
from pathlib import Path

import pytest

from nodeproof.site.inventory_files import load_inventory
from support import needs

AS_INI = """
    solo:2222 rack=1 note="two words" # a comment
    [gpu]
    cn[01:03]
    [cpu]
    cn[08-09,12] slots=4
    [compute:children]
    gpu
    cpu
    [compute:vars]
    fabric=ib
"""
AS_YAML = """
    all:
      hosts:
        solo:2222: {rack: 1, note: two words}
    compute:
      vars: {fabric: ib}
      children:
        gpu:
          hosts:
            cn[01:03]:
        cpu:
          hosts:
            cn[08-09,12]: {slots: 4}
"""


def listing(*sources):
    return load_inventory([Path(source) for source in sources]).listing()


@pytest.mark.parametrize(
    ("name", "text"), [("h.ini", AS_INI), ("h.yml", AS_YAML), ("h", AS_INI), ("h", AS_YAML), ("h.YML", AS_YAML)]
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_both_formats_give_the_same_inventory(bench, name, text, encoding, newline):
    bench.write({name: text.replace("\n    ", newline).encode(encoding)})
    assert listing(name) == {
        "_meta": {
            "hostvars": {"solo": {"ansible_port": 2222, "rack": 1, "note": "two words"}}
            | {host: {"fabric": "ib"} for host in ("cn01", "cn02", "cn03")}
            | {host: {"fabric": "ib", "slots": 4} for host in ("cn08", "cn09", "cn12")}
        },
        "all": {"children": ["ungrouped", "compute"]},
        "ungrouped": {"hosts": ["solo"]},
        "compute": {"children": ["gpu", "cpu"]},
        "gpu": {"hosts": ["cn01", "cn02", "cn03"]},
        "cpu": {"hosts": ["cn08", "cn09", "cn12"]},
    }


def test_addresses_as_hosts(bench):
    bench.write({"h": "[fd00::1]:2200\nfd00::2\n192.0.2.[1:2]\n"})
    assert listing("h")["ungrouped"]["hosts"] == ["fd00::1", "fd00::2", "192.0.2.1", "192.0.2.2"]
    assert listing("h")["_meta"]["hostvars"] == {"fd00::1": {"ansible_port": 2200}}


def test_a_list_of_hosts_in_place_of_a_file(bench):
    assert listing("head,cn[1-2],")["ungrouped"]["hosts"] == ["head", "cn1", "cn2"]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("5 # slots", 5),
        ("True", True),
        ("no", "no"),
        ("None", None),
        ("'5'", "5"),
        ("12.10", "12.10"),
        ("0644", "0644"),
        ("0,1", "0,1"),
        ("[12.10, 'a', -1]", ["12.10", "a", -1]),
        ("{'driver': 550.90}", {"driver": "550.90"}),
        ("'\\d'", "\\d"),
        ("{{ other }}", "{{ other }}"),
        ("", ""),
    ],
)
def test_ini_values(bench, written, value):
    bench.write({"h": f"cn01\n[all:vars]\nx={written}\n"})
    assert json.dumps(listing("h")["_meta"]["hostvars"]["cn01"]["x"]) == json.dumps(value)


def test_a_directory_is_read_in_order_without_backups(bench):
    files = {"i/1": "[top:children]\ngpu\n[gpu:vars]\nx=1", "i/2.yml": "gpu: {hosts: {cn01: }, vars: {x: 2}}"}
    bench.write(files | {f"i/{name}": "[broken" for name in ("1~", "1.bak", ".hidden", "README.md")})
    assert listing("i")["_meta"]["hostvars"] == {"cn01": {"x": 2}}
    assert listing("i")["top"] == {"children": ["gpu"]}


@pytest.mark.parametrize(("priority", "winner"), [(1, "b"), (10, "a")])
def test_sibling_groups_go_by_priority_then_name(bench, priority, winner):
    bench.write({"h": f"[b]\ncn01\n[a]\ncn01\n[b:vars]\nx=b\n[a:vars]\nx=a\nansible_group_priority={priority}"})
    assert listing("h")["_meta"]["hostvars"] == {"cn01": {"x": winner}}


def test_variable_directories(bench):
    bench.write(
        {
            "i/hosts": "cn01.example",
            "i/group_vars/all/1.yml": "{a: 1, b: 1}",
            "i/group_vars/all/more/2.json": '{"b": 2}',
            "i/group_vars/all/.old/3.yml": "hidden: 1",
            "i/group_vars/all.yml": "shadowed: 1",
            "i/group_vars/unused.yml": "[broken",
            "i/host_vars/cn01.example": "c: 3",
        }
    )
    assert listing("i")["_meta"]["hostvars"] == {"cn01.example": {"a": 1, "b": 2, "c": 3}}


def test_the_listing_hides_passwords(bench):
    bench.write({"h": "cn01 ansible_become_pass=hunter2 ansible_password=hunter2"})
    assert set(listing("h")["_meta"]["hostvars"]["cn01"].values()) == {"********"}


@pytest.mark.parametrize(
    ("name", "host_count"),
    [
        ("ansible-docs-range.yml", 50),
        ("ansible-host-vars.yml", 1),
        ("ansible-int-hostname.yml", 1),
        ("ansible-int-var.yml", 1),
        ("ansible-test.ini", 2),
        ("ansible-test.yml", 7),
        ("bluebanquise-computes.yml", 4),
        ("bluebanquise-rack1.ini", 6),
        ("cmdb-ranges.ini", 10),
        ("deepops-example.ini", 0),
        ("kolla-multinode.ini", 9),
        ("kubespray-sample.ini", 0),
        ("slurm-appliance-groups.ini", 0),
    ],
)
def test_real_inventories(name, host_count):
    inventory = load_inventory([needs.shared(f"samples/ansible-inventory/{name}")])
    assert len(inventory.members["all"]) == host_count
    assert "ungrouped" in inventory.listing()["all"]["children"]


def test_the_listing_is_what_ansible_recorded():
    samples = needs.shared("samples/ansible-inventory")
    found = listing(samples / "ansible-test.yml")
    for group in found.keys() - {"_meta"}:
        found[group] = {key: sorted(names) for key, names in found[group].items()}
    assert found == json.loads((samples / "ansible-test.expected.json").read_text())
