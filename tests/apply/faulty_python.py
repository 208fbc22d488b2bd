#!/usr/bin/python3 -ISB
"""An interpreter for the agent that meets one fault: the one in /lab/fault, at the step that it names."""

import errno
import os
import signal
import subprocess
import sys
import threading

FAULT, LOG, PID = "/lab/fault", "/lab/steps", os.getpid()
unlink, disk_is_full = os.unlink, False
kind, at = "", 0
counting = threading.Lock()  # probes run side by side, and two that read the same count would skip a step
if os.path.exists(FAULT):
    with open(FAULT) as file:
        kind, at = file.read().split()


def strike():
    global disk_is_full  # noqa: PLW0603
    unlink(FAULT)
    with open("/lab/struck", "w") as file:
        file.write(str(PID))
    if kind == "full":
        disk_is_full = True
    elif kind == "kill":
        os.kill(PID, signal.SIGKILL)
    else:
        if kind == "cut":
            os.kill(os.getppid(), signal.SIGKILL)  # this login's sshd
        else:
            with open("/lab/ctrl-c", "w") as keyboard:
                keyboard.write("now\n")
        sys.modules["nodeproof_agent.processes"].ending.wait(60)


def take_step(name):
    """Returns its number. The count is kept in a file, as it runs on through the login that confirms the changes."""
    with counting, open(LOG, "a+") as log:
        log.write(f"{name}\n")
        log.seek(0)
        return len(log.readlines())


def counted(owner, name, takes_space):
    real = getattr(owner, name)

    def call(*arguments, **options):
        reading = name == "open" and not arguments[1] & os.O_CREAT
        if os.getpid() == PID and "nodeproof_agent.executor" in sys.modules and not reading:
            if take_step(name) == int(at):
                strike()
            if disk_is_full and takes_space:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(*arguments, **options)

    setattr(owner, name, call)


for name in ("open", "mkdir", "fsync", "rename"):
    counted(os, name, takes_space=True)
for owner, name in ((os, "unlink"), (os, "fork"), (subprocess, "Popen")):
    counted(owner, name, takes_space=False)
program, *arguments = sys.argv[sys.argv.index("-c") + 1 :]
sys.argv = ["-c", *arguments]
exec(program, {"__name__": "__main__"})
