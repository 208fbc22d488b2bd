"""One run reports every error that can be judged, and nothing that only follows from another."""

from pathlib import Path

import pytest

from nodeproof.errors import InputError, Where
from support.admin import Admin

ROLE, PLAYBOOK, INI = "roles/node.yml", "playbooks/site.yml", "inventory/hosts"
TWO_ROLES = {PLAYBOOK: "- {hosts: all, roles: [node, other]}"}
SITES = {
    "keys of one role": (
        {ROLE: "sysclt: {}\ngpu:\n  drivr: 550\n  count: eight\n  cdua: 12\nlimts: {}\ncheck_only: [slrum.*,\n gpx]"},
        [f"{ROLE}:{line}" for line in range(1, 9) if line != 2],
    ),
    "two roles": (
        TWO_ROLES | {ROLE: "gpu: {count: x}", "roles/other.yml": "\nlimits: {nofile: x}"},
        [f"{ROLE}:1", "roles/other.yml:2"],
    ),
    "beside a role that cannot be read": (
        TWO_ROLES | {ROLE: "gpu:\n  count: x\n  cuda: '{{ set_in_other }}'", "roles/other.yml": "vars: ["},
        ["roles/other.yml:2", f"{ROLE}:2"],
    ),
    "every file": (
        {
            PLAYBOOK: "- hosts: all\n  roles: node\n  serial: 0\n  becom: true\n- hosts: all\n  roles: absent\n  x: 1",
            INI: "cn01 cn02\ncn03\ncn[09:01]",
            "inventory/more.yml": "a:\n  host:\nb:\n  hosts: [x]",
            ROLE: "gpu: {count: x}\nfiles: {/a: {template: needs_a_host}}",
            "waivers.yml": "- {check: a, hosts: b, reason: c, expires: x}\n- {check: a, hosts: b, expires: 2099-01-01}",
            "nodeproof.yml": "keep_days: x\nnightly: {drian: true}",
        },
        [
            *(f"{PLAYBOOK}:{line}" for line in (3, 4, 6, 7)),
            *(f"{INI}:1", f"{INI}:3", "inventory/more.yml:2", "inventory/more.yml:4", f"{ROLE}:1"),
            *("waivers.yml:1", "waivers.yml:2", "nodeproof.yml:1", "nodeproof.yml:2"),
        ],
    ),
    "files of variables": (
        {"group_vars/all.yml": "a=1", "host_vars/cn02.yml": "b=1", ROLE: "gpu: {count: '{{ a }}'}"},
        ["group_vars/all.yml:1", "host_vars/cn02.yml:1"],
    ),
    "one cause for many hosts": (
        {ROLE: "gpu: {count: '{{ inventory_hostname }}'}\nlimits:\n  nofile: '{{ a }}'\n  nproc: '{{ b }}'"},
        [f"{ROLE}:1", f"{ROLE}:3", f"{ROLE}:4"],
    ),
    "template files and a login": (
        {
            INI: "cn[01-09] ansible_port=x",
            ROLE: "files:\n  /a: {template: a}\n  /b: {template: b}",
            "templates/a": "{{ inventory_hostname }} {{ absent }}",
            "templates/b": "{% if %}",
        },
        [f"{INI}:1", "templates/a:1", "templates/b:1"],
    ),
    "a role of no host": (
        {PLAYBOOK: "- {hosts: all, roles: node}\n- {hosts: 'x*', roles: other}", "roles/other.yml": "gpx: {}"},
        ["roles/other.yml:1"],
    ),
    "mistyped vars": ({ROLE: "var: {n: 8}\ngpu: {count: '{{ n }}'}"}, [f"{ROLE}:1"]),
    "a mistyped key that is required": ({PLAYBOOK: "- hosts: all\n  role: node"}, [f"{PLAYBOOK}:2"]),
    "a list of only bad items": ({"nodeproof.yml": "notify: {mail: {to: [x]}}"}, ["nodeproof.yml:1"]),
    "a bad header": ({INI: "[all:var]\na=1\nb=2"}, [f"{INI}:1"]),
    "a value that runs on": ({INI: "cn01 key='one\ntwo three\nfour five'"}, [f"{INI}:1"]),
}


@pytest.mark.parametrize("name", SITES)
def test_each_error_is_listed_once_with_its_place(bench, name):
    files, places = SITES[name]
    assert [line.partition(": ")[0] for line in bench.refusal(files=files).splitlines()] == places


def test_cause_and_where_are_the_first_errors(bench):
    with pytest.raises(InputError) as raised:
        bench.load("gpu: {count: x}\nsysclt: {}")
    assert (raised.value.cause, raised.value.where) == ("gpu.count: expected a whole number, not 'x'", Where(ROLE, 1))


@pytest.mark.parametrize(("errors", "last"), [(25, "and 5 more"), (5000, "and at least 980 more")])
def test_the_list_is_capped(bench, errors, last):
    assert bench.refusal(files={INI: "a b\n" * errors}).splitlines()[20:] == [last]


def test_secrets_are_masked_in_later_errors_too(bench):
    role = """
        secrets: {key: {value: swordfish}}
        sysclt: {}
        gpu: {count: '{{ key }}'}
        limits: {nofile: '{{ db_password }}'}"""
    message = bench.refusal(role, {"group_vars/all.yml": "db_password: hunter22"})
    assert len(message.splitlines()) == 3
    assert "swordfish" not in message
    assert "hunter22" not in message


def test_a_secrets_command_that_fails_is_run_once(bench):
    message = bench.refusal("""secrets: {key: {command: "sh -c 'echo >> ran; exit 1'"}}""")
    assert len(message.splitlines()) == 1
    assert Path("ran").read_text() == "\n"


def test_lint_prints_the_list_without_passwords_and_exits_2(tmp_path):
    admin = Admin(tmp_path).declare("sysclt: {}\ngpu: {count: x}")
    admin.write("inventory/more", "cn01 cn02\ncn03 ansible_become_password:hunter2")
    refused = admin.text("lint")
    assert (refused.status, len(refused.stderr.splitlines())) == (2, 4)
    assert "hunter2" not in refused.stderr
