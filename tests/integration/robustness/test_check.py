"""Checks of a cluster in which most nodes have a fault, each met through Fabric and through the system's ssh."""

import contextlib
import socket
import subprocess

import pytest

from support import misbehaving as bad
from support.misbehaving import statuses, why_lost

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("faulty-cluster"),  # its tests share two runs
    pytest.mark.parametrize("transport", ["fabric", "ssh"]),
]

ROLE = """
    sysctl: {net.ipv4.ip_local_port_range: 2048 65000}
    files: {/data/note: {content: "here\\n"}}
    mounts: {/data: {at_boot: false, timeout: PATIENCE}}
    gpu: {count: 2}
    commands:
      site: {check: . /lab/during-the-check, timeout: 600}
      english: {check: cat /absent 2>&1 | grep -c "No such file", output: "1", timeout: 600}
    uniform: {ignore: [nccl]}
"""
SOUND = "mkdir /data; mount -t tmpfs data /data; echo here > /data/note; touch /lab/during-the-check"
ADMIN = {"ansible_user": "admin", "ansible_become": True}
CHATTER = r"""cat > /home/admin/.bashrc <<'END'
echo 'Welcome! {"value": []}'; echo 'Permission denied to all others' >&2; printf 'quota \377 {'
(while sleep 0.2; do echo 'You have mail.' >&2; done) </dev/null &
END"""


def during_the_check(script):
    return f"cat > /lab/during-the-check <<'END'\n{script}\nEND"


PLANTED = {
    "sound": ("true", {}),
    "drifted": ("sysctl -w net.ipv4.ip_local_port_range='32768 60999'", {}),
    "goes-dark": (during_the_check(bad.GO_DARK), {}),
    "reboots": (during_the_check(bad.CRASH), {}),
    "hung-mount": (bad.HANG_DATA, {}),
    "hung-smi": (r"printf '#!/bin/sh\nexec sleep infinity\n' > /usr/bin/nvidia-smi", {}),
    "endless-command": (during_the_check("yes"), {}),
    "banners": (f"{bad.account()} && {CHATTER}", ADMIN),
    "endless-banner": (f"{bad.account()} && echo yes > /home/admin/.bashrc", ADMIN),
    "tcsh": (bad.account("/usr/bin/tcsh"), ADMIN),
    "german": (f"{bad.account()} && {bad.in_german()}", ADMIN),
    "sudo-password": (f"{bad.account(sudoers='ALL=(ALL) ALL')} && {bad.in_german()}", ADMIN),
    "sudo-tty": (bad.account(defaults="requiretty"), ADMIN),
    "no-python": ("rm /usr/bin/python3", {}),
    **{name: (script, {}) for name, script in bad.TMP.items()},
}
LIES = {
    "hangs": """hang(marker() + b'{"value":[{"text":"1')""",
    "garbage": "return random.Random(1).randbytes(4000).replace(b'\\n', b'')",
    "endless": """without_end(b"x", marker() + b'{"value":"')""",
}
SILENT = {"goes-dark", "hung-mount", "hung-smi", "hangs", "drops", "mute"}
"""Only a deadline ends these."""


@contextlib.contextmanager
def deaf_port(drops):
    """The kernel takes a listener's connections unasked and, once its queue is full, drops their packets."""
    with socket.create_server(("127.0.0.1", 0), backlog=0 if drops else 8) as listener, socket.socket() as filler:
        if drops:
            filler.connect(listener.getsockname())
        yield listener.getsockname()[1]


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(2 * len(PLANTED))


@pytest.fixture(scope="module")
def hosts(lab):
    hosts, nodes = {}, iter(list(lab.state["ports"])[1:])
    with deaf_port(drops=True) as dropping, deaf_port(drops=False) as mute:
        for transport, arguments in (("fabric", ""), ("ssh", bad.SYSTEM_SSH)):
            own = {}
            for name, (script, variables) in PLANTED.items():
                lab.run(node := next(nodes), f"{SOUND}\n{script}")
                own[name] = variables | {"ansible_host": node}
            healthy = own["sound"]
            for name, lie in LIES.items():
                lie = f"if function == 'probes.answer_all': {lie}"
                own[name] = healthy | bad.liar(lab, healthy["ansible_host"], name, lie)
            own |= {"drops": healthy | {"ansible_port": dropping}, "mute": healthy | {"ansible_port": mute}}
            hosts |= {f"{name}.{transport}": own[name] | {"ansible_ssh_extra_args": arguments} for name in own}
        yield hosts


@pytest.fixture(scope="module")
def check(lab, hosts, tmp_path_factory):
    def check(chosen, timeout):
        own = {host: variables for host, variables in hosts.items() if chosen(host.partition(".")[0])}
        admin = bad.admin_of(tmp_path_factory.mktemp("site"), lab.ssh_config, own)
        admin.declare(ROLE.replace("PATIENCE", str(timeout // 4)))
        return bad.run_apart(admin, "check", "--timeout", timeout, "-f", len(own))

    return check


@pytest.fixture(scope="module")
def run(check):
    """Nearly all the work, under a deadline that nothing waits for."""
    return check(lambda fault: fault not in SILENT, 600)


@pytest.fixture(scope="module")
def waited(check):
    """The suite waits out this deadline, so a busy machine is given little else to do within it."""
    return check(lambda fault: fault in {*SILENT, "sound", "drifted"}, 60)


def not_as_on_a_healthy_node(run, fault, transport):
    healthy, own = statuses(run, f"sound.{transport}"), statuses(run, f"{fault}.{transport}")
    return {check: status for check, status in own.items() if status != healthy.get(check)}


@pytest.mark.parametrize("among", ["run", "waited"])
def test_the_healthy_nodes_are_judged_in_full(request, among, transport):
    run = request.getfixturevalue(among)
    found = statuses(run, f"sound.{transport}")
    assert {check.partition(".")[0] for check in found} >= {"sysctl", "files", "mounts", "gpu", "commands"}
    assert set(found.values()) <= {"pass", "skip"}
    assert not_as_on_a_healthy_node(run, "drifted", transport) == {"sysctl.net.ipv4.ip_local_port_range": "fail"}
    assert run.status == 1
    assert "Traceback" not in run.stderr


@pytest.mark.parametrize("fault", ["banners", "tcsh", "german", *bad.TMP])
def test_it_costs_nothing(run, fault, transport):
    assert statuses(run, f"{fault}.{transport}") == statuses(run, f"sound.{transport}")


def test_the_german_node_does_speak_german(lab, hosts, transport):
    login = ["ssh", "-F", lab.ssh_config, "-l", "admin", hosts[f"sudo-password.{transport}"]["ansible_host"]]
    said = subprocess.run([*login, "cat /absent; sudo -n true"], capture_output=True, text=True, timeout=300).stderr
    assert "nicht gefunden" in said
    assert "Passwort" in said


@pytest.mark.parametrize(
    ("fault", "causes"),
    [
        ("drops", ("cannot connect to port", "Connection timed out", "no answer in time")),
        ("mute", ("no answer in time while logging in", "timed out")),
        ("goes-dark", ("the node stopped answering",)),
        ("hangs", ("the node stopped answering",)),
        ("reboots", ("the connection was lost",)),
        ("sudo-password", ("sudo wants a password",)),
        ("sudo-tty", ("sudo insists on a terminal",)),
        ("no-python", ("no Python 3.6 or later",)),
        ("garbage", ("the node's answer cannot be read (it is not JSON)",)),
        ("endless", ("the node's answer is too large",)),
        ("endless-banner", ("the login prints over 1 MiB",)),
    ],
)
def test_it_costs_that_nodes_result(request, fault, causes, transport):
    run = request.getfixturevalue("waited" if fault in SILENT else "run")
    message = why_lost(run, f"{fault}.{transport}")
    assert any(cause in message for cause in causes), message


def test_a_hung_mount_costs_the_checks_on_it(waited, transport):
    host = f"hung-mount.{transport}"
    assert not_as_on_a_healthy_node(waited, "hung-mount", transport) == {
        "files./data/note": "unknown",
        "mounts./data.responds": "fail",
        "mounts./data.free": "skip",
    }
    assert "/data/note: no answer in" in waited.result("files", host).message
    assert waited.result("mounts./data.responds", host).actual == "hung"


def test_a_hung_nvidia_smi_costs_the_checks_that_ask_it(waited, transport):
    costs = not_as_on_a_healthy_node(waited, "hung-smi", transport)
    assert {check.partition(".")[0] for check in costs} == {"gpu"}
    assert (set(costs.values()), {"gpu.count", "gpu.ecc"} - set(costs)) == ({"unknown"}, set())
    assert all("nvidia-smi: no answer in" in waited.result(check, f"hung-smi.{transport}").message for check in costs)


def test_a_command_that_prints_without_end_costs_its_check(run, transport):
    assert not_as_on_a_healthy_node(run, "endless-command", transport) == {"commands.site": "unknown"}
    assert "more than 32 MiB of output" in run.result("commands.site", f"endless-command.{transport}").message
