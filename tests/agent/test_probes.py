import fcntl
import hashlib
import os
import signal
import threading
from pathlib import Path

import pytest

from nodeproof.agent import probes as probes_module
from nodeproof.agent.text import to_bytes, to_text
from nodeproof.transport.endpoint import TransportError
from support.proofs import eventually

BINARY = bytes(range(256)) + "é\r\n\U0001f600".encode() + b"\xed\xa0\x80\xed\xb0\x80"


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_binary_content_under_an_odd_name(agent, tmp_path):
    name = to_text(bytes(tmp_path) + b"/caf\xc3\xa9 \xff\n")
    Path(name).write_bytes(BINARY)
    Path(name).chmod(0o640)
    (tmp_path / "link").symlink_to(name)
    answer = agent.ask("one", "read", str(tmp_path / "link"))
    assert (to_bytes(answer["text"]), answer["target"]) == (BINARY, name)
    assert (answer["mode"], answer["uid"]) == (0o640, os.geteuid())
    assert agent.ask("one", "digest", name)["sha256"] == hashlib.sha256(BINARY).hexdigest()


def test_what_is_absent(agent, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "dangling").symlink_to("nowhere")
    for name in ("missing", "file/below", "dangling"):
        assert agent.ask("one", "read", str(tmp_path / name))["error"] == "absent"
    assert agent.run("no-such-program")["error"] == "absent"
    assert agent.ask("glob", "read", f"{tmp_path}/missing/*") == {"matches": {}}


def test_what_is_denied(node_agent, shared_lab):
    shared_lab.run("cn01", "mkdir -m 700 /srv/closed; touch /srv/closed/a.conf; install -m 700 /bin/true /srv/tool")
    alice = node_agent("alice")
    assert alice.ask("one", "read", "/etc/shadow")["error"] == "denied"
    assert alice.ask("one", "stat", "/srv/closed/maybe")["error"] == "denied"
    assert alice.ask("glob", "read", "/srv/closed/*.conf")["error"] == "denied"
    assert alice.ask("glob", "read", "/etc/shado[w]")["matches"]["/etc/shadow"]["error"] == "denied"
    assert alice.run("/srv/tool")["error"] == "denied"
    assert alice.run("id", user="root")["error"] == "denied"


@pytest.mark.lengthy
def test_what_times_out_spares_the_other_answers(agent, tmp_path):
    hang = ["run", ["sh", "-c", f"sleep 600 & echo $! > {tmp_path}/pid; wait"], "", [], None, None]
    late, prompt = agent.call("probes", "answer_all", probes=[hang, ["one", "stat", "/"]], timeout=3)
    assert (late["error"], prompt["target"]) == ("timeout", "/")
    eventually(lambda: not is_alive(int((tmp_path / "pid").read_text())))
    assert agent.run("sleep", "600", timeout=0.1)["error"] == "timeout"


def test_a_read_that_is_stuck_in_the_kernel_times_out(agent, tmp_path):
    # Opening a file waits for the holder of a write lease, as it would for a dead mount.
    previous = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with (tmp_path / "leased").open("w") as leased:
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        answer = agent.ask("one", "read", leased.name, timeout=0.2)
    signal.signal(signal.SIGIO, previous)
    assert answer["error"] == "timeout"
    assert agent.ask("one", "read", leased.name)["text"] == ""


def test_what_cannot_be_read_says_why(agent, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "huge").touch()
    os.truncate(tmp_path / "huge", 17 << 20)
    for name, why in [("fifo", "is not a regular file"), (".", "is a directory"), ("huge", "is larger than 16 MiB")]:
        assert agent.ask("one", "read", f"{tmp_path}/{name}") == {"error": "failed", "detail": why}
    assert agent.run("cat", "/dev/zero") == {"error": "failed", "detail": "more than 32 MiB of output"}


def test_glob(agent, tmp_path):
    for name in ("b/2.conf", "a/1.conf", "a/.hidden.conf", "a/1.conf~"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "b/masked.conf").symlink_to("/dev/null")
    (tmp_path / "plain").touch()
    matches = agent.ask("glob", "value", f"{tmp_path}/*/*.conf")["matches"]
    found = [(path.removeprefix(f"{tmp_path}/"), answer["text"]) for path, answer in matches.items()]
    assert found == [("a/1.conf", "a/1.conf"), ("b/2.conf", "b/2.conf"), ("b/masked.conf", "")]


def test_a_command_gets_its_input_and_environment(agent):
    script = 'cat; printf %s "$1 $WORD $LC_ALL $PWD" >&2; exit 3'
    answer = agent.run("sh", "-c", script, "sh", "é $x", stdin=to_text(BINARY * 1000), env=[["WORD", "ü"]])
    assert (answer["status"], to_bytes(answer["stdout"]), answer["stderr"]) == (3, BINARY * 1000, "é $x ü C /")
    assert agent.run("true", stdin="unread" * 100000)["status"] == 0


def test_the_sites_directories_come_first(local_agent, tmp_path):
    (directory := tmp_path / "outils-é").mkdir()
    (directory / "uname").write_text("#!/bin/sh\necho ours\n")
    (directory / "uname").chmod(0o755)
    assert local_agent(path=(str(directory),)).run("uname")["stdout"] == "ours\n"


@pytest.mark.lengthy
def test_hundreds_of_commands_at_once(agent):
    probes = [["run", ["sh", "-c", f"sleep 0.5; echo {number}"], "", [], None, None] for number in range(450)]
    answers = agent.call("probes", "answer_all", probes=probes, timeout=100)
    assert [answer.get("stdout", answer) for answer in answers] == [f"{number}\n" for number in range(450)]


def test_a_probe_leaves_no_child_behind(agent):
    pid = int(agent.run("sh", "-c", "sleep 100 & echo $!")["stdout"])
    eventually(lambda: not is_alive(pid))


@pytest.mark.parametrize("name", ["TERM", "HUP"])
def test_a_signal_ends_the_agent_and_its_commands(agent, tmp_path, name):
    with pytest.raises(TransportError):
        agent.run("sh", "-c", f"echo $$ $PPID > {tmp_path}/pids; kill -{name} $PPID; exec sleep 100")
    eventually(lambda: not any(map(is_alive, (tmp_path / "pids").read_text().split())))


def test_a_command_runs_as_another_user(node_agent):
    root = node_agent()
    answer = root.run("sh", "-c", 'id; echo "$HOME $SSH_CONNECTION"', user="alice")
    assert answer["stdout"] == "uid=1000(alice) gid=1000(alice) groups=1000(alice)\n/home/alice \n"
    assert root.run("id", user="bob") == {"error": "failed", "detail": "there is no user called bob"}


def test_processes_by_name(node_agent, shared_lab):
    root = node_agent()
    assert root.ask("processes", "sshd")["pids"][0] == int(shared_lab.run("cn01", "cat /run/sshd.pid").stdout)
    assert root.ask("processes", "slurmd") == {"pids": []}


@pytest.mark.lengthy
def test_stuck_reads_are_left_behind(monkeypatch):
    released = threading.Event()
    monkeypatch.setitem(probes_module._VIEWS, "read", lambda path: released.wait(60))
    answers = probes_module.answer_all([["one", "read", "/stuck"], ["one", "stat", "/"]] * 30, timeout=3)
    released.set()
    assert [answer.get("error") for answer in answers] == ["timeout", None] * 30
