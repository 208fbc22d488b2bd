import os
import pty
import subprocess
import sys

import pytest

from nodeproof.cli.status import Status
from support.admin import Admin

ROLE = "sysctl: {net.ipv4.tcp_fin_timeout: 31}\npackages: {bash: present}"


def on_a_terminal(admin, **environment):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "nodeproof", "check", *admin.options]
    usual = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    with (
        subprocess.Popen(command, stdout=theirs, stderr=theirs, env=usual | environment),
        open(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):
            while True:
                shown += screen.read(4096)
    return shown.decode()


@pytest.fixture
def here(tmp_path):
    return Admin(tmp_path).declare(f"files: {{{tmp_path}/absent: {{content: x}}}}")


def test_a_terminal_gets_colour_and_a_line_of_progress_that_is_wiped(here):
    shown, line = on_a_terminal(here), "Reading nodes: 0 of 1, waiting for here"
    assert shown.startswith(f"{line}\r{' ' * len(line)}\r")
    assert "\x1b[" in shown


@pytest.mark.parametrize("environment", [{"NO_COLOR": "1"}, {"TERM": "dumb"}])
def test_colour_can_be_turned_off(here, environment):
    shown = on_a_terminal(here, **environment)
    assert "FAIL" in shown
    assert "\x1b" not in shown


def test_a_pipe_gets_plain_text(here):
    outcome = here.text("check")
    assert "FAIL" in outcome.stdout
    assert not set(outcome.stdout + outcome.stderr) & set("\x1b\r")


def test_a_remark_cannot_drive_the_terminal(capsys):
    Status().say("cn01 said \x1b[2J")
    assert capsys.readouterr().err == "cn01 said \\x1b[2J\n"


def test_a_command_ends_its_work_though_nobody_reads_its_remarks(here):
    reading, writing = os.pipe()
    os.close(reading)
    here.declare("commands: {a: 'true'}")
    command = [sys.executable, "-m", "nodeproof", "check", "-vv", *here.options]
    with open(writing) as nobody:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=nobody, text=True)
    assert done.returncode == 0
    assert "1 pass" in done.stdout


def test_a_pipe_hears_of_long_work_every_ten_seconds(capsys):
    status, hosts = Status(iter([0, 9, 11, 20, 22]).__next__), [f"cn{number:02}" for number in range(40)]
    for done in (0, 1, 2, 30, 38):
        status.advance("Reading nodes", 40, hosts[done:])
    assert capsys.readouterr().err == "Reading nodes: 2 of 40\nReading nodes: 38 of 40, waiting for cn[38-39]\n"


def test_verbose_shows_logins_commands_and_changes_and_twice_reads(admin):
    admin.declare(ROLE, "cn01")
    said = admin.apply("-v").stderr
    assert "cn01: logging in to 127.0.0.1:" in said
    assert "cn01: run: dpkg --print-architecture\n" in said
    assert "cn01: set /proc/sys/net/ipv4/tcp_fin_timeout\n" in said
    assert "cn01: read " not in said
    assert "cn01: read /proc/sys/net/ipv4/tcp_fin_timeout\n" in admin.check("-vv").stderr
    assert "cn01: run" not in admin.check().stderr
