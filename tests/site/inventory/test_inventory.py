import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeproof.errors import InputError
from nodeproof.site.inventory.files import load_inventory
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
    ("name", "text"),
    [
        ("h.ini", AS_INI),
        ("h.yml", AS_YAML),
        ("h", AS_INI),
        ("h", AS_YAML),
        ("h.YML", AS_YAML),
        ("h.yaml", AS_YAML),
        ("h.yml", AS_INI),
        ("h", AS_INI.replace(" rack", "\track").replace(" slots", "\xa0slots").replace(" note", "\xa0note")),
    ],
    ids=range(8),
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
        ("-1 # none", -1),
        ("None # unset", None),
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


def test_the_listing_is_what_ansible_recorded():
    samples = needs.shared("samples/ansible-inventory")
    found = listing(samples / "ansible-test.yml")
    for group in found.keys() - {"_meta"}:
        found[group] = {key: sorted(names) for key, names in found[group].items()}
    assert found == json.loads((samples / "ansible-test.expected.json").read_text())


def test_an_inventory_may_come_through_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, b"[gpu]\ncn01\n")
    os.close(writing)
    try:
        assert listing(f"/dev/fd/{reading}")["gpu"] == {"hosts": ["cn01"]}
    finally:
        os.close(reading)


def test_a_vault_file_beside_plain_ones_is_left_out_and_that_is_said(bench, caplog):
    plain, vault = "key: '{{ vault_key }}'\nn: 4", "$ANSIBLE_VAULT;1.1;AES256\n00"
    files = {"group_vars/all/vars.yml": plain, "group_vars/all/vault.yml": vault}
    assert bench.specs("gpu: {count: '{{ n }}'}", files)["gpu"].count == 4
    assert "group_vars/all/vault.yml is encrypted" in caplog.text
    assert "'vault_key' is undefined" in bench.refusal("files: {/etc/key: {content: '{{ key }}'}}")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("h", "cn01 x=\u201ca b\u201d", "h:1: the value of x has typographic quotes"),
        ("h", "[all:vars]\nx=[\u2018a\u2019]", "h:2: the value of x has typographic quotes"),
        ("h.yml", "all:\n  vars: {x: \u201ca\u201d}", "h.yml:2: this has typographic quotes"),
        ("group_vars/all.yml", "x: [\u201ca\u201d]", "all.yml:1: this has typographic quotes"),
        ("h", "cn01 x=1 x=2", "'x' is given twice"),
        ("h", "[all:vars]\nx=1\nx=1\nx=2", "h:4: 'x' is given twice (first on line 2)"),
        ("h.yml", "all:\n  hosts:\n    a:\n    a:", "h.yml:4: 'a' is given twice"),
        ("h.yml", "all:\n\thosts:", "not tabs"),
        ("h.yml", "all:\n  hosts:\n    a\n    b", "needs a colon"),
        ("h.yml", "all:\n  hosts:\n    - a", "not `- NAME`"),
        ("h.yml", "all:\n  hosts:\n    a:\n      x:\xa01", "h.yml:4: there is a no-break space"),
        ("h", "head:\n[gpu]\ncn01", "h:1: 'head:' is not a host name"),
        ("h", "cn01 x = 1", "spaces round ="),
        ("h", "cn01 ; the first", "starts with #"),
        ("h", "cn01 compute,rack=1", "genders"),
        ("h", "cn01 ansible_password=hunter hunter2", "expected name=value after ansible_password; quote"),
        ("h", "ansible_password=hunter2", "'ansible_password=' must follow a host"),
        ("h", "cn[01\u201304]", "U+2013 en dash"),
        ("h", "cn01\n\ufeff[gpu]", "U+FEFF"),
        ("h", "cn01\u200b", "U+200B zero width space"),
        ("h", "cn01\n[gpu:children]\ncn01", "it is a host"),
        ("h", "[gpu:children]\nall", "cannot be a child"),
        ("h", "[gpu]\ncn01\n[gpu:vars]\nansible_group_priority=high", "h:4: ansible_group_priority must be"),
        ("h", "$ANSIBLE_VAULT;1.1;AES256\n00", "ansible-vault"),
        ("h.toml", "[gpu.hosts.cn01]", "is TOML"),
    ],
    ids=range(25),
)
def test_a_slip_is_named(bench, name, text, message):
    bench.write({"h": "cn01"} | {name: text})
    with pytest.raises(InputError) as raised:
        listing("h" if "/" in name else name)
    assert message in str(raised.value)
    assert "hunter" not in str(raised.value)


@pytest.mark.parametrize("name", ["inventory/hosts", "inventory/hosts.yml"])
def test_an_empty_inventory_is_said_to_be(bench, name):
    files = {"inventory/hosts": "", name: "# none yet", "playbooks/site.yml": "- {hosts: gpu, roles: node}"}
    assert "the inventory has no hosts" in bench.refusal(files=files)


TEXTS = {
    "h.ini": AS_INI,
    "h.yml": AS_YAML,
    "h.json": '{"a": {"hosts": ["x"], "vars": {"n": 1}, "children": ["b"]}, "_meta": {"hostvars": {"x": {"m": [2]}}}}',
    "genders": "cn[1-2],head a,b=%n\ncn1 c=1 # note",
    "slurm.conf": "SlurmctldHost=h(a)\nNodeName=n[1-2] NodeAddr=a[1-2]\nNodeSet=s Nodes=n1\nPartitionName=p Nodes=s,n2",
}
SLIPS = st.sampled_from([*"\n\t :-,[](){}'\"#;&*!=%\\0\xe9\xa0\u201c", "", "all", "[all:children]\n", "\n''\n", "''#"])


@settings(max_examples=400)
@given(name=st.sampled_from(sorted(TEXTS)), place=st.integers(0, 299), cut=st.integers(0, 9), slip=SLIPS)
def test_any_slip_in_any_format_is_read_or_explained(tmp_path_factory, name, place, cut, slip):
    path, place = tmp_path_factory.getbasetemp() / name, place % len(TEXTS[name])
    path.write_text(TEXTS[name][:place] + slip + TEXTS[name][place + cut :], encoding="utf-8")
    try:
        inventory = load_inventory([path])
        assert json.dumps(inventory.listing())
    except InputError as error:
        assert error.where and error.where.file.endswith(name), error
    else:
        assert all(host[0] != "-" and not set(host) & set(" \t\n'\"$;&[(") for host in inventory.hosts)
