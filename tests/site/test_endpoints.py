import pytest

from nodeproof.site.endpoints import Login
from nodeproof.transport.endpoint import Endpoint


def endpoint(bench, variables="", play="", **login):
    files = {"inventory/hosts": f"cn01 {variables}", "playbooks/site.yml": f"- hosts: all\n  roles: node\n  {play}"}
    return bench.load(files=files, login=Login(**login)).targets["cn01"].endpoint


@pytest.mark.parametrize(
    ("variables", "fields"),
    [
        ("", {}),
        ("ansible_host='{{ inventory_hostname }}.example'", {"address": "cn01.example"}),
        ("ansible_connection=ansible.builtin.local", {"local": True}),
        ("ansible_user=admin ansible_ssh_port=2222", {"ssh_options": ("-l", "admin", "-p", "2222")}),
        ("ansible_ssh_private_key_file=/keys/id", {"ssh_options": ("-i", "/keys/id")}),
        ("ansible_ssh_common_args='-F conf -J gate'", {"ssh_options": ("-J", "gate"), "ssh_config": "conf"}),
        ("ansible_ssh_args=-Fconf", {"ssh_config": "conf"}),
        ("ansible_become=yes ansible_become_pass=0123", {"become": True, "become_password": "0123"}),
        ("ansible_python_interpreter=auto_silent", {}),
        ("ansible_python_interpreter='/usr/bin/env python3'", {"python": "python3"}),
        ("ansible_ssh_args='-4CoUser=a'", {"ssh_options": ("-4", "-C", "-o", "User=a")}),
        (
            "ansible_user='LAB\\ann' ansible_host=fe80::1%ib0",
            {"ssh_options": ("-l", "LAB\\ann"), "address": "fe80::1%ib0"},
        ),
        ("nodeproof_path=/a:/b", {"path": ("/a", "/b")}),
    ],
)
def test_connection_variables(bench, variables, fields):
    assert endpoint(bench, variables) == Endpoint(**{"name": "cn01", "address": "cn01"} | fields)


def test_the_host_beats_the_play_which_beats_the_command_line(bench):
    assert endpoint(bench, user="me").ssh_options == ("-l", "me")
    assert endpoint(bench, "ansible_user=admin", user="me").ssh_options == ("-l", "admin")
    assert endpoint(bench, become=True).become
    assert not endpoint(bench, play="become: false", become=True).become
    assert not endpoint(bench, "ansible_become=no", play="become: true").become


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ansible_connection: locl", "did you mean 'local'"),
        ("ansible_port: 70000", "ansible_port cannot be"),
        ("ansible_port: ssh", "ansible_port cannot be"),
        ("ansible_host: [a]", "single value"),
        ("ansible_host: -v", "ansible_host cannot be"),
        ('ansible_user: "a\\nb"', "ansible_user cannot be"),
        ("ansible_host: a$(id)", "ansible_host cannot be"),
        ("ansible_host: a;id", "ansible_host cannot be"),
        ("ansible_user: a`id`", "ansible_user cannot be"),
        ("ansible_user: a$HOME", "ansible_user cannot be"),
        ("ansible_user: 'root # the admin'", "a comment needs a line of its own"),
        ("ansible_ssh_args: -o ProxyJump gate", "'gate' is not an option of ssh"),
        ("ansible_ssh_args: -C -o", "requires argument"),
        ('ansible_ssh_args: "-o a\\0b"', "is not an option of ssh"),
        ("ansible_become: maybe", "true or false"),
        ("ansible_become_method: su", "only sudo"),
        ("ansible_become_pass: !vault x", "ansible-vault"),
        ("ansible_ssh_common_args: -o 'x", "closing quotation"),
    ],
)
def test_bad_connection_variables(bench, line, cause):
    message = bench.refusal(files={"host_vars/cn01.yml": f"---\n{line}"}, login=Login(become=True))
    assert message.startswith("host_vars/cn01.yml:2: ")
    assert cause in message
