import gzip
import json
import subprocess
import sys

import pytest

MEMLOCK = "cn07:1:2 [0] NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory"


@pytest.fixture
def ticket(tmp_path):
    def run(*arguments, log=b""):
        command = [sys.executable, "-m", "nodeproof", "ticket", "--offline", "--site", tmp_path, *arguments]
        done = subprocess.run(command, input=log, capture_output=True)
        return done.returncode, (done.stdout + done.stderr).decode()

    return run


@pytest.mark.parametrize(
    ("log", "status", "causes"),
    [
        (MEMLOCK, 1, ["memlock-limit"]),
        ("KeyError: 'lr'", 0, ["application"]),
        ("FATAL: unseated flange", 3, ["unrecognised"]),
        ("epoch 1", 0, []),
    ],
)
def test_exit_status_and_json(ticket, log, status, causes):
    code, out = ticket("-", "--format", "json", log=gzip.compress(log.encode()))
    report = json.loads(out)
    assert (code, report["schema"], report["command"]) == (status, 1, "ticket")
    assert [(cause["cause"], cause["verdict"], cause["evidence"]) for cause in report["causes"]] == [
        (cause, "suspected", [{"file": "stdin", "line": 1, "text": log}]) for cause in causes
    ]


def test_a_log_can_neither_drive_the_terminal_nor_leave_its_code_block(ticket):
    log = f"{MEMLOCK} ``` \x9b2J\n".encode()
    assert f"  evidence    stdin:1: {MEMLOCK} ``` \\x9b2J\n" in ticket(log=log)[1]
    reply = ticket("--format", "markdown", log=log)[1]
    assert f"````text\nstdin:1: {MEMLOCK} ``` \\x9b2J\n````\n\n**What the admin changes:** Make memlock" in reply


def test_a_script_is_read_and_never_run(ticket, tmp_path):
    (tmp_path / "job.sh").write_text(f"#!/bin/sh\nNCCL_X=$(touch {tmp_path}/ran)\n#SBATCH -N2\n")
    status, out = ticket("--script", tmp_path / "job.sh")
    assert (status, (tmp_path / "ran").exists()) == (0, False)
    assert "SUSPECTED application" in out
    assert "job.sh:3: sbatch ignores #SBATCH lines after the first command, on line 2" in out


def test_bad_input_is_named_and_nothing_is_lost(ticket, tmp_path):
    log = tmp_path / "job.out"
    assert ticket(log) == (2, f"nodeproof: {log}: cannot be read: No such file or directory\n")
    log.write_text(MEMLOCK)
    assert (ticket(log, "-o", log)[0], log.read_text()) == (2, MEMLOCK)
