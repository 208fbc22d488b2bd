"""Each runs in a process of its own, since one with threads, as pytest-xdist's are, does not fork."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from support.admin import Admin
from support.proofs import eventually

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="this machine has one core")


def program(text):
    return [
        sys.executable,
        "-c",
        "import os, sys, time\nfrom nodeproof.runtime.parallel import *\n" + textwrap.dedent(text),
    ]


def python(text, *arguments):
    return subprocess.run([*program(text), *map(str, arguments)], capture_output=True, text=True, timeout=300)


def test_outcomes_keep_their_order_and_come_from_several_processes():
    done = python("""
        numbers, pids = zip(*spread(lambda n: (n * n, os.getpid()), range(500), 250))
        print(numbers == tuple(n * n for n in range(500)), len(set(pids)), os.getpid() in pids)""")
    assert done.stdout == "True 2 False\n"


def test_a_process_with_threads_does_not_fork():
    done = python("""
        threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
        print(set(spread(lambda n: os.getpid(), range(500), 1)) == {os.getpid()})""")
    assert done.stdout == "True\n"


@pytest.mark.parametrize(
    ("trouble", "said"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("raise InputError('bad')", "InputError: bad"),
        ("os.kill(os.getpid(), 9)", "a worker process was killed"),
    ],
)
def test_a_workers_trouble_is_never_a_short_answer(trouble, said):
    done = python(f"""
        def work(number):
            if number == 7:
                {trouble}
        print(list(spread(work, range(10), 5)))""")
    assert (done.returncode, done.stdout) == (1, "")
    assert said in done.stderr


def test_a_worker_that_cannot_be_started_is_no_bug():
    done = python("""
        def fork():
            raise BlockingIOError(11, os.strerror(11))
        os.fork = fork
        print(list(spread(str, range(10), 5)))""")
    assert "InputError: this machine cannot start a worker process" in done.stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_workers_end_with_their_parent(how):
    text = """
        def produce(number):
            os.write(1, b"%d\\n" % os.getpid())
            while True:
                yield time.sleep(0.05)
        list(from_workers(produce, 2))"""
    with subprocess.Popen(program(text), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        workers = [Path(f"/proc/{int(parent.stdout.readline())}/cwd") for _ in range(2)]
        parent.send_signal(how)
    assert eventually(lambda: not any(worker.exists() for worker in workers))


def test_workers_give_the_results_of_one_process_and_share_one_bastion_login(start_lab, tmp_path):
    lab = start_lab(4)
    config = tmp_path / "ssh_config"
    config.write_text("Host cn*\n  HostName %h\n  Port 22\n  ProxyJump head\n" + lab.ssh_config.read_text())
    lab.run("cn02", "echo 31 > /proc/sys/net/ipv4/tcp_fin_timeout")
    lab.run("cn03", "kill $(cat /run/sshd.pid)")
    admin = Admin(tmp_path / "site", lab.inventory).declare("sysctl: {net.ipv4.tcp_fin_timeout: 60}", "cn*")
    through = ["-e", f"ansible_ssh_common_args=-F{config}"]
    in_workers = python(
        """
        from nodeproof.transport import connector
        connector.NODES_PER_WORKER = 2
        os.register_at_fork(after_in_child=lambda: os.write(2, b"forked\\n"))
        from nodeproof.cli import main
        main(sys.argv[1:])""",
        *("check", "--format=json", *admin.options, *through),
    )
    assert in_workers.stderr.count("forked") == 2
    assert lab.run("head", "cat /var/log/sshd.log").stdout.count("Accepted publickey") == 1
    assert eventually(lambda: "sshd: root" not in lab.run("head", "cat /proc/[0-9]*/cmdline; true").stdout)
    alone = admin.check(*through)
    assert json.loads(in_workers.stdout)["results"] == alone.json["results"]
    assert alone.result("connection").host == "cn03"
    assert alone.result("sysctl", "cn02").actual == "31"
