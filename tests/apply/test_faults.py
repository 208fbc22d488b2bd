"""A fault at every call by which an apply writes to a node's disk or starts a process."""

import contextlib
import random
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from support.admin import Admin

FAULTS = ("kill", "cut", "full", "ctrl-c")
ROLE = """
files:
  /etc/linked: {content: new, mode: 640}
  /etc/fresh/file: {content: new, validate: test -s %s}
  /etc/doomed: {state: absent}
  /etc/modest: {mode: 600}
sysctl: {net.ipv4.tcp_retries2: 9}
commands:
  mark: {check: test -e /etc/mark, fix: mkdir /etc/mark, undo: rmdir /etc/mark}
"""
RESET = """
rm -rf /etc/fresh /etc/mark /etc/sysctl.d/*nodeproof* /var/lib/nodeproof /lab/struck /lab/steps
printf old >/etc/target; chmod 600 /etc/target; ln -sf target /etc/linked; printf old >/etc/doomed
printf old >/etc/modest; chmod 644 /etc/modest
echo 15 >/proc/sys/net/ipv4/tcp_retries2
"""
SHOW = """
for path in /etc/target /etc/fresh/file /etc/doomed /etc/modest /etc/sysctl.d/*nodeproof*; do
  [ -e "$path" ] && echo $(stat -c %a "$path"; cat "$path") || echo absent
done
readlink /etc/linked; cat /proc/sys/net/ipv4/tcp_retries2; test -d /etc/mark; echo $?
"""
AWAIT_THE_END = "pid=$(cat /lab/struck) || exit; while [ -e /proc/$pid/exe ]; do sleep 0.01; done\n"
LITTER = "find /etc /var/lib/nodeproof -name '.nodeproof-*' -o -name unconfirmed"


class Bench(Admin):
    def __init__(self, lab, site):
        super().__init__(site, lab.inventory)
        self.lab = lab
        self.declare(ROLE, "cn01", vars={"ansible_python_interpreter": "/lab/python"})
        program = Path(__file__).with_name("faulty_python.py").read_text()
        lab.run("cn01", "cat >/lab/python; chmod +x /lab/python; mkfifo /lab/ctrl-c", program)
        self.old = self.on_node(f"{RESET} echo count 0 >/lab/fault; {SHOW}")
        assert self.apply().status == 0
        self.new, self.steps = self.on_node(SHOW), self.on_node("cat /lab/steps")

    def on_node(self, script):
        return self.lab.run("cn01", script).stdout.splitlines()

    @contextlib.contextmanager
    def keyboard(self):
        """Presses Ctrl-C when the node says so."""

        def press():
            if listener.stdout.read():
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        with subprocess.Popen(self.lab.enter("cn01", ["cat", "/lab/ctrl-c"]), stdout=subprocess.PIPE) as listener:
            (finger := threading.Thread(target=press)).start()
            try:
                yield
            finally:
                self.on_node(": <>/lab/ctrl-c")
                finger.join()


@pytest.fixture(scope="module")
def bench(start_module_lab, tmp_path_factory):
    return Bench(start_module_lab(), tmp_path_factory.mktemp("site"))


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_every_file_stays_whole_and_the_next_apply_finishes(bench, fault):
    steps = list(range(1, len(bench.steps) + 1))
    assert len(steps) >= 100
    random.Random(4).shuffle(steps)
    for step in sorted(steps[FAULTS.index(fault) :: len(FAULTS)]):
        case = f"{fault} at step {step}, {bench.steps[step - 1]}"
        bench.on_node(f"{RESET} echo {fault} {step} >/lab/fault")
        with bench.keyboard() if fault == "ctrl-c" else contextlib.nullcontext():
            first = bench.apply()
        left = bench.on_node(AWAIT_THE_END + SHOW)
        assert all(now in either for now, *either in zip(left, bench.old, bench.new, strict=True)), (case, left)
        assert first.status != 0 or left == bench.new, case
        assert (first.status == 130) == (fault == "ctrl-c"), (case, first)
        second = bench.apply()
        assert second.status == 0, (case, second)
        assert bench.on_node(SHOW + LITTER) == bench.new, case
