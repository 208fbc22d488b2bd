"""Whatever a change breaks of a login, the node undoes it by itself. The judge is the system's own ssh."""

import json
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from support.admin import Admin
from support.changes import content, in_background, notes, states
from support.proofs import eventually

WAYS = yaml.safe_load(Path(__file__).with_name("lock_outs.yml").read_text())
AT_ONCE = 7
AS_SITES_HAVE_IT = """
install -d -o alice -m 700 /home/alice/.ssh; install -o alice -m 600 /etc/ssh/authorized_keys /home/alice/.ssh
echo 'alice ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/alice; chmod 440 /etc/sudoers.d/alice
sed -i /^AuthorizedKeysFile/d /etc/ssh/sshd_config
kill -HUP $(cat /run/sshd.pid)
"""
# The timer starts when the last change ends, so this holds a node broken until the test has seen it so.
HOLD = {"check": "test -e /tmp/held", "fix": "touch /tmp/held; until [ -e /tmp/go ]; do sleep 0.2; done"}
AS_ALICE = ("-u", "alice", "-b")


def logs_in(lab, node, seconds=20):
    ssh = ["ssh", "-F", lab.ssh_config, "-o", "BatchMode=yes", "-o", f"ConnectTimeout={seconds}", f"alice@{node}"]
    python = "sudo -n python3 -c 'import json, subprocess; print(6 * 7)'"
    return subprocess.run([*ssh, python], stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout == "42\n"


def prepared(lab, nodes):
    for node in nodes:
        lab.run(node, AS_SITES_HAVE_IT)
    for node in nodes:
        eventually(lambda node=node: logs_in(lab, node))


def role_of(way):
    role = dict(WAYS[way])
    commands = {"hold": HOLD}
    if "fix" in role:
        commands = {"break": {"check": "false", "fix": role.pop("fix"), "undo": role.pop("undo")}} | commands
    return json.dumps(role | {"commands": commands})


def drawn():
    ways = sorted(WAYS)
    random.Random(1).shuffle(ways)
    return [ways[start : start + AT_ONCE] for start in range(0, len(ways), AT_ONCE)]


@pytest.mark.slow
@pytest.mark.parametrize("ways", drawn(), ids=lambda ways: ways[0])
def test_ssh_works_again_with_no_help_from_the_controller(start_lab, tmp_path, ways):
    assert len(WAYS) >= 30
    lab = start_lab(len(ways))
    nodes = {f"cn{number:02}": way for number, way in enumerate(ways, 1)}
    prepared(lab, nodes)
    admin = Admin(tmp_path, lab.inventory)
    for way in ways:
        admin.write(f"roles/{way}.yml", role_of(way))
    plays = [{"hosts": node, "roles": [way]} for node, way in nodes.items()]
    admin.write("playbooks/site.yml", json.dumps([*plays, {"hosts": "compute", "roles": [], "serial": "100%"}]))

    def those_that_let_her_in(seconds):
        with ThreadPoolExecutor(len(nodes)) as pool:
            got_in = pool.map(lambda node: logs_in(lab, node, seconds), nodes)
        return [way for way, works in zip(ways, got_in, strict=True) if works]

    with in_background(admin, "apply --yes --confirm-timeout 1", *AS_ALICE) as controller:
        for node in nodes:
            eventually(lambda node=node: controller.poll() is not None or content(lab, node, "/tmp/held") is not None)
        assert controller.poll() is None, controller.communicate()
    assert those_that_let_her_in(5) == []
    for node in nodes:
        lab.run(node, "touch /tmp/go")
    for node in nodes:
        eventually(lambda node=node: content(lab, node, "/var/lib/nodeproof/unconfirmed") is None)
    assert those_that_let_her_in(20) == ways


@pytest.fixture
def lab(start_lab):
    lab = start_lab(2)
    prepared(lab, ["cn01", "cn02"])
    return lab


@pytest.mark.parametrize("way", ["home-mounted-over", pytest.param("bashrc-exits", marks=pytest.mark.slow)])
def test_the_canary_undoes_itself_and_the_apply_fails(lab, admin, way):
    applied = admin.declare(json.dumps(WAYS[way]), "compute").apply(*AS_ALICE, "--confirm-timeout", "2")
    assert (applied.status, states(applied)) == (1, {"cn01": "undone", "cn02": "skipped"})
    assert "no new SSH connection got in within 2 s (" in applied.stdout
    assert (logs_in(lab, "cn01"), logs_in(lab, "cn02")) == (True, True)
    assert "penalty" not in content(lab, "cn01", "/var/log/sshd.log")


@pytest.mark.slow
def test_a_lock_out_that_has_no_undo_stops_at_the_canary_and_is_said(lab, admin):
    role = "commands: {a: {check: test -e /etc/nologin, fix: touch /etc/nologin}}"
    applied = admin.declare(role, "compute").apply(*AS_ALICE, "--confirm-timeout", "1", "--timeout", "10")
    assert (applied.status, notes(applied)) == (1, [("cn01", "locked out"), ("cn01", "stopped")])
    assert (applied.result("connection", "cn01").status, logs_in(lab, "cn02")) == ("unknown", True)


@pytest.mark.slow
@pytest.mark.parametrize("option", ["-S ", "-oControlPath="])
def test_a_connection_that_ssh_shares_confirms_nothing(lab, admin, option, tmp_path_factory):
    socket = tmp_path_factory.mktemp("s") / "s"
    sharing = f"-F {lab.ssh_config} -oControlMaster=auto -oControlPersist=10 {option}{socket}"
    admin.declare(json.dumps(WAYS["keys-emptied"]), "cn01", vars={"ansible_ssh_common_args": sharing})
    applied = admin.apply(*AS_ALICE, "--confirm-timeout", "2")
    assert (socket.exists(), states(applied), logs_in(lab, "cn01")) == (True, {"cn01": "undone"}, True)


def test_the_login_that_confirms_a_change_also_checks_the_node_again(start_lab, tmp_path):
    lab = start_lab()
    role = "commands: {a: {check: test -e /tmp/a, fix: touch /tmp/a}}"
    assert Admin(tmp_path, lab.inventory).declare(role, "cn01").apply().status == 0
    assert lab.run("cn01", "grep -c Accepted /var/log/sshd.log").stdout == "2\n"
    assert content(lab, "cn01", "/var/lib/nodeproof/unconfirmed") is None
