import json
from pathlib import Path

import pytest

from nodeproof.site.loader import load_site
from support import needs
from support.admin import nodeproof

SITE = {
    "inventory/hosts": "spare\n[gpu]\ncn01 count=4\n[compute:children]\ngpu\n[compute:vars]\ncount=2\n",
    "inventory/group_vars/all.yml": "prefix: 10.1\nnet: '{{ prefix }}.0.0/16'\nunused: '{{ x | ipaddr }}'\n",
    "playbooks/site.yml": "- hosts: compute\n  roles: base\n- hosts: gpu\n  roles: node\n  vars: {cuda: 12.10}\n",
    "roles/base.yml": "vars: {count: 8}\nfirewall:\n  allow: {ports: 22}\nlimits: {nofile: 1024, memlock: 64}\n",
    "roles/node.yml": """\
        gpu: {count: "{{ count }}", cuda: "{{ cuda }}"}
        firewall:
          allow: [{ports: 6817, from: "{{ net }}"}, null]
        limits: {nofile: 4096, memlock: null}
    """,
}


def view(*arguments):
    return nodeproof("inventory", "--format", "json", "--host", *arguments).json


def test_the_merged_role_and_where_each_value_came_from(bench):
    bench.write(SITE)
    found = view("cn01")
    assert (found["groups"], found["roles"]) == (["all", "compute", "gpu"], ["base", "node"])
    assert [play["from"] for play in found["plays"]] == ["playbooks/site.yml:1", "playbooks/site.yml:3"]
    assert found["role"] == {
        "firewall": {"allow": [{"ports": 22}, {"ports": 6817, "from": "10.1.0.0/16"}]},
        "limits": {"nofile": 4096},
        "gpu": {"count": 4, "cuda": "12.10"},
    }
    group_vars = "inventory/group_vars/all.yml"
    assert {tuple(each["path"]): (each["from"], each.get("variables")) for each in found["values"]} == {
        ("firewall", "allow", 0, "ports"): ("roles/base.yml:3", None),
        ("firewall", "allow", 1, "ports"): ("roles/node.yml:3", None),
        ("firewall", "allow", 1, "from"): ("roles/node.yml:3", {"net": f"{group_vars}:2", "prefix": f"{group_vars}:1"}),
        ("limits", "nofile"): ("roles/node.yml:4", None),
        ("gpu", "count"): ("roles/node.yml:1", {"count": "inventory/hosts:3"}),
        ("gpu", "cuda"): ("roles/node.yml:1", {"cuda": "playbooks/site.yml:5"}),
    }
    overridden = ["inventory/hosts:7", "roles/base.yml:1"]
    assert found["variables"]["count"] == {"value": 4, "from": "inventory/hosts:3", "overrides": overridden}
    assert "ipaddr" in found["variables"]["unused"]["problem"]
    assert view("cn01", "-e", "count=1")["role"]["gpu"]["count"] == 1


def test_as_text(bench):
    bench.write(SITE)
    lines = [" ".join(line.split()) for line in nodeproof("inventory", "--host", "cn01").stdout.splitlines()]
    assert "gpu: node playbooks/site.yml:3" in lines
    assert "gpu.count: 4 roles/node.yml:1 (count from inventory/hosts:3)" in lines
    assert "firewall.allow[0].ports: 22 roles/base.yml:3" in lines
    assert "net: 10.1.0.0/16 inventory/group_vars/all.yml:2 (written {{ prefix }}.0.0/16)" in lines


@pytest.mark.parametrize("host", ["head.example", "cn01.example", "rn01.example"])
def test_the_role_shown_is_the_role_checked(bench, host):
    shown = view(host, "--site", needs.CHECKOUT)["role"]
    checked = dict(load_site(needs.CHECKOUT).targets[host].role.specs)
    if host != "head.example":
        del checked["slurm"]  # the cluster's, from the head node's role
    assert bench.specs(json.dumps(shown)) == checked


def test_without_a_site_or_a_play_there_are_the_variables_alone(bench):
    bench.write({name: text for name, text in SITE.items() if name.startswith("inventory")})
    alone = view("cn01", "-i", "inventory/hosts")
    assert (list(alone), alone["variables"]["net"]["value"]) == (
        ["schema", "host", "groups", "variables"],
        "10.1.0.0/16",
    )
    bench.write(SITE)
    assert (view("spare")["plays"], view("spare")["groups"]) == ([], ["all", "ungrouped"])
    bench.write({"playbooks/other.yaml": "- hosts: spare\n  roles: base"})
    assert view("spare", "--playbook", "other")["roles"] == ["base"]


def test_a_site_that_does_not_load_still_shows_the_variables(bench):
    bench.write(SITE | {"roles/node.yml": "gpu: {count: '{{ cuont }}'}"})
    outcome = nodeproof("inventory", "--host", "cn01")
    assert outcome.status == 2
    assert "count: 4" in outcome.stdout
    assert "'cuont' is undefined" in outcome.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["cn1"], "did you mean 'cn01'"), (["gpu"], "is a group"), (["cn01", "--list"], "neither")]
)
def test_refusal(bench, arguments, cause):
    bench.write(SITE)
    outcome = nodeproof("inventory", "--host", *arguments)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert cause in outcome.stderr


@pytest.mark.parametrize("form", ["text", "json"])
def test_secrets_are_neither_fetched_nor_shown(bench, form):
    role = """\
        secrets:
          fetched: {command: touch fetched}
          inline: {value: hunter2-inline}
        files:
          /etc/a: {content: "{{ fetched }} {{ inline | upper }}", mode: "0600"}
          /etc/b: {content: "{{ url }}"}
          /etc/passwd: {mode: "0644"}
    """
    variables = """\
        ansible_become_password: "{{ word }}"
        word: hunter2-become
        url: "https://u:{{ word | upper }}@db"
        second_hand: "{{ url }}"
        bmc: {address: 192.0.2.9, Password: hunter2-bmc}
        dumped: "x {{ bmc }}"
        locked: !vault hunter2-vault
        api_token: hunter2-token
        theirs: "{{ hostvars['spare'].innocent }}"
        everything: "{{ hostvars['spare'] }}"
        harmless: "{{ hostvars[groups['ungrouped'][0]].rack }}"
    """
    spare = "innocent: '{{ db_pass }}'\ndb_pass: hunter2-spare\nrack: 7"
    bench.write(SITE | {"roles/node.yml": role, "group_vars/all.yml": variables, "host_vars/spare.yml": spare})
    outcome = nodeproof("inventory", "--host", "cn01", "--format", form, "-e", "root_pw=hunter2-extra")
    assert outcome.status == 0, outcome.stderr
    assert not Path("fetched").exists()
    assert "hunter2" not in outcome.stdout.lower()
    assert "12345678" not in outcome.stdout
    found = view("cn01")
    assert found["role"]["files"]["/etc/a"] == {"content": "(secret)", "mode": "0600"}
    assert found["role"]["files"]["/etc/passwd"] == {"mode": "0644"}
    assert found["variables"]["bmc"]["value"] == {"address": "192.0.2.9", "Password": "(secret)"}
    assert found["variables"]["harmless"]["value"] == 7
    assert found["variables"]["inline"] == {"value": "(secret)", "from": "roles/node.yml:3", "overrides": []}


@pytest.mark.parametrize(
    "line",
    [
        "ldap_bindpw: hunter2",
        "munge_key_b64: hunter2",
        "slurm_jwt_key: hunter2",
        "file_server_token: hunter2",
        "accessToken: hunter2",
        "snmp_community: hunter2",
        "bmc: {admin-password: hunter2}",
        "registry: https://bob:hunter2@registry.example/x",
        "options: --user=bob --password=hunter2",
        'blob: "-----BEGIN OPENSSH PRIVATE KEY-----\\nhunter2"',
    ],
)
def test_what_looks_like_a_password_is_hidden_also_at_second_hand(bench, line):
    bench.write(SITE | {"group_vars/all.yml": f"{line}\ncopy: 'x {{{{ {line.partition(':')[0]} }}}}'"})
    outcome = nodeproof("inventory", "--host", "cn01")
    assert outcome.status == 0
    assert "hunter2" not in outcome.stdout
    assert outcome.stdout.count("(secret)") == 2


def test_what_only_sounds_like_a_password_is_shown(bench):
    plain = dict.fromkeys(["ansible_ssh_private_key_file", "gpu_passthrough", "ib_pkey", "ssh_public_key"], "x")
    plain |= {"mirror": "https://mirror.example:8443/a@b", "label": {"key": "rack"}}
    bench.write({"hosts": "cn01", "host_vars/cn01.yml": json.dumps(plain)})
    assert {name: each["value"] for name, each in view("cn01", "-i", "hosts")["variables"].items()} == plain


def test_a_password_in_a_genders_file_names_no_group(bench):
    bench.write({"genders": "cn01 rack=3,ipmi_password=hunter2"})
    assert view("cn01", "-i", "genders")["groups"] == ["all", "ipmi_password", "rack", "rack=3"]


def test_a_linked_inventory_is_shown_under_one_name(bench):
    bench.write({"ansible/hosts": "cn01 a=1", "ansible/group_vars/all.yml": "b: 2"})
    Path("linked").symlink_to("ansible")
    places = [each["from"] for each in view("cn01", "-i", "linked")["variables"].values()]
    assert places == ["linked/hosts:1", "linked/group_vars/all.yml:1"]
