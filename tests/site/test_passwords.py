"""Passwords that no role declares as secrets."""

import json

import pytest

from nodeproof.formats.passwords import hidden_in_diff
from support.admin import Admin, nodeproof

NAME = "ansible_become_password"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("hosts", f"[cn01 {NAME}=hunter2"),
        ("hosts", f"[cn01 {NAME}='x y hunter2'"),
        ("hosts", f"[cn01] {NAME}=[hunter2]"),
        ("hosts", f"cn01 {NAME}:hunter2"),
        ("hosts", f"cn01\n[all:vars]\n{NAME}:hunter2"),
        ("hosts", f"cn01\n[all:children]\ncn02 {NAME}=hunter2"),
        ("hosts", f"cn01\n[all:children]\n{NAME} = hunter2"),
        ("hosts", f"cn01 ansible_port=22,{NAME}=hunter2"),
        ("hosts", f"cn01 ansible_become=yes {NAME}={{{{hunter2}}}}x"),
        ("hosts", "cn01 ansible_user=ops;db_password=hunter2"),
        ("hosts", "cn01 db_password=hunter2 ansible_port={{db_password}}"),
        ("hosts.yml", f"all:\n  hosts:\n    cn01 {NAME}=hunter2:"),
        ("hosts.yml", f"all:\n  {NAME}=hunter2:"),
        ("hosts.yml", f"all:\n  vars:\n    {NAME}: !hunter2"),
        ("group_vars/all.yml", f"{NAME}: *hunter2"),
        ("genders", f"cn01 ={NAME}=hunter2"),
        ("script", f"#!/bin/sh\necho 'no answer from https://ops:hunter2@cmdb, {NAME}=hunter2' >&2; exit 1"),
    ],
)
def test_no_complaint_about_an_inventory_shows_one(tmp_path, file, text):
    admin = Admin(tmp_path).declare("{}")
    admin.write(f"inventory/{file}", text)
    (tmp_path / "inventory" / file).chmod(0o755)
    refused = admin.text("lint")
    assert refused.status == 2
    assert file in refused.stderr
    shown = [refused, admin.text("inventory --list"), admin.text("inventory --host cn01")]
    assert "hunter2" not in "".join(each.stdout + each.stderr for each in shown)


@pytest.mark.parametrize("more", [("-i", f"cn01 {NAME}=hunter2,"), ("-i", "cn01,", "-e", f"{NAME}:hunter2")])
def test_nor_does_one_about_the_command_line(tmp_path, more):
    refused = nodeproof("inventory", "--host", "cn01", "--site", tmp_path, *more)
    assert refused.status == 2
    assert NAME in refused.stderr
    assert "hunter2" not in refused.stderr


def test_the_variable_that_a_password_lacks_is_still_named(bench):
    files = {"group_vars/all.yml": f"ansible_become: true\n{NAME}: '{{{{ vault_sudo }}}}'"}
    assert "'vault_sudo' is undefined" in bench.refusal(files=files)


def test_a_listing_hides_them_and_nothing_else(tmp_path):
    admin = Admin(tmp_path).declare("{}")
    public = {"rack": 3, "use_password": True, "key_file": "/etc/key"}
    secret = {"db": {"password": "hunter2"}, "url": "https://a:hunter2@b", "part": "hunter2", "token": "{{ part }}"}
    admin.write("inventory/group_vars/all.yml", json.dumps(public | secret))
    listed = admin.text("inventory --list")
    assert listed.json["_meta"]["hostvars"]["here"].items() >= public.items()
    assert "hunter2" not in listed.stdout + admin.text("inventory --host here").stdout


@pytest.mark.parametrize(
    "line",
    [
        "StoragePass=hunter2",
        "  password: a hunter2",
        "bindpw hunter2",
        "# was: NCCL_PLUGIN_TOKEN=hunter2",
        "export AWS_SECRET_ACCESS_KEY='/a hunter2'",
        '{"user": "a", "apiKey": "hunter2"}',
        "//nas/a /a cifs user=a,password=hunter2 0 0",
        "machine nas login a password hunter2",
        "run --token hunter2 now",
        "proxy=http://a:hunter2@b",
        "root:$6$salt$hunter2hunter2hunter2:1::",
        "-----BEGIN PRIVATE KEY-----\n+AAhunter2AA==",
    ],
)
def test_a_diff_hides_what_looks_like_one(line):
    hidden = hidden_in_diff(f"+{line}\n+port = 1\n")
    assert "hunter2" not in hidden
    assert hidden.endswith("\n+port = 1\n")
    assert hidden_in_diff(hidden) == hidden


@pytest.mark.parametrize(
    "line",
    [
        "PasswordAuthentication yes",
        "PermitRootLogin prohibit-password",
        "HostKey /etc/ssh/ssh_host_rsa_key",
        "%ops ALL=(ALL) NOPASSWD: ALL",
        "passwd: files sss",
        "password required pam_unix.so",
        "PASS_MAX_DAYS 90",
        "AuthAltParameters=jwt_key=/etc/slurm/jwt.key",
        "kernel.keys.maxkeys = 2000",
        "NCCL_IB_PKEY=1",
    ],
)
def test_a_diff_shows_what_a_reviewer_needs(line):
    assert hidden_in_diff(f"+{line}\n") == f"+{line}\n"


def test_a_password_stays_hidden_when_it_is_quoted_for_a_shell(tmp_path):
    role = """
        vars: {db_password: "Hunter2'x y$z"}
        commands: {a: {check: 'false', fix: "echo {{ db_password | quote }}"}}"""
    planned = Admin(tmp_path).declare(role).text("plan").stdout
    assert "$ sh -ec" in planned
    assert "Hunter2" not in planned
