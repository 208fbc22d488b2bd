"""Who may run a user's interpreter. test_torchrun.py has the runs themselves."""

import pytest

CHECK = "live.collective.torch"
MARKING = "#!/bin/sh\ntouch /tmp/it-ran\n"


@pytest.mark.parametrize("who", [(), ("--as-user", "root"), ("-u", "alice")], ids=["root", "as-root", "ssh-account"])
def test_it_is_never_run_as_root_or_as_the_ssh_account(nodes, who):
    nodes.lab.run("cn01", "install /dev/stdin /opt/python", MARKING)
    outcome = nodes.declare("{}", "cn01").collective("--backend", "torch", "--python", "/opt/python", *who)
    assert outcome.status == 3
    assert "--as-user" in outcome.result(CHECK).fix
    assert nodes.lab.run("cn01", "test -e /tmp/it-ran", check=False).returncode == 1


@pytest.mark.parametrize(("python", "why"), [("/usr/bin/python3", "it has no PyTorch"), ("/nowhere", "/nowhere")])
def test_an_interpreter_that_cannot_be_used_is_no_fault_of_the_node(nodes, python, why):
    outcome = nodes.declare("{}", "cn01").collective("--backend", "torch", "--python", python, "--as-user", "alice")
    assert (outcome.status, outcome.json["blamed"]["nodes"]) == (3, [])
    assert why in outcome.result(CHECK).message
