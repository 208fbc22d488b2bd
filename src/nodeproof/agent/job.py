"""The batch job of `live job`. It tries what a user's job needs, and leaves its report in the job's Comment.

So the report comes back through Slurm, with no shared file system and no SSH to the node.
"""

import contextlib
import ctypes
import json
import os
import pwd
import resource
import subprocess
import sys
import tempfile
import threading
from typing import Any, Callable, Dict, List, Optional

from .cuda import Cuda

MARK = "nodeproof:"
STAGES = ("user", "step", "gpus", "limits", "home", "scratch")
FIRST_STAGE_STATUS = 70
"""A failed job exits with this plus its stage's place, which is all that is known if it cannot report."""
_LONGEST_COMMENT = 1000
_WRITTEN = b"nodeproof\n" * 6554

Order = Dict[str, Any]


def _user(order: Order) -> Optional[str]:
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return "the node has no user with uid {}, which is {}'s".format(os.getuid(), order["user"])
    if name.lower() != order["user"].lower():
        return "on the node, uid {} is {}, not {}".format(os.getuid(), name, order["user"])
    return None


def _step(order: Order) -> Optional[str]:
    command = ["srun", "--ntasks=1", "/bin/sh", "-c", "echo " + MARK]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    if done.returncode == 0 and MARK.encode() in done.stdout:
        return None
    said = done.stderr.decode(errors="replace").strip().splitlines()
    return "; ".join(said[:2]) or "srun exited with {}, and its task printed nothing".format(done.returncode)


def _gpus(order: Order) -> Optional[str]:
    if order["gres"] and not order["cuda"]:
        given = list(filter(None, os.environ.get("SLURM_JOB_GPUS", "").split(",")))
        return None if len(given) >= order["gres"] else "Slurm gave it {} of {} GPUs".format(len(given), order["gres"])
    if not order["cuda"]:
        return None
    cuda = Cuda()
    count = cuda.number("cuDeviceGetCount")
    if count < order["cuda"] or (order["gres"] and count > order["gres"]):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "unset")
        return "CUDA sees {} of the job's {} GPUs (CUDA_VISIBLE_DEVICES is {})".format(count, order["cuda"], visible)
    for index in range(count):
        # A GPU can be listed, and yet refuse to be used.
        cuda.call("cuDevicePrimaryCtxRetain", ctypes.byref(ctypes.c_void_p()), cuda.number("cuDeviceGet", index))
    return None


def _limits(order: Order) -> Optional[str]:
    short = []
    for item, (least, unit) in sorted(order["limits"].items()):
        soft = resource.getrlimit(getattr(resource, "RLIMIT_" + item.upper()))[0]
        if soft != resource.RLIM_INFINITY and (least is None or soft < least * unit):
            promised = "unlimited" if least is None else least
            short.append("{} is {} in the job, and the role promises {}".format(item, soft // unit, promised))
    return "; ".join(short) or None


def _write(directory: str) -> Optional[str]:
    try:
        with tempfile.NamedTemporaryFile(prefix=".nodeproof-", dir=os.fsdecode(directory.encode())) as file:
            file.write(_WRITTEN)
            file.flush()
            os.fsync(file.fileno())  # a network file system tells of a full quota only now
            file.seek(0)
            return None if file.read() == _WRITTEN else "a file in {} reads back changed".format(directory)
    except OSError as error:
        return "cannot write to {}: {}".format(directory, error.strerror)


def _home() -> Optional[str]:
    try:
        return _write(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:
        return None  # the first stage has said so


def _tried(what: str, seconds: float, attempt: Callable[..., Optional[str]], *arguments: Any) -> Optional[str]:
    """In a thread, since a dead mount or GPU holds its caller for good."""
    outcome: List[Optional[str]] = []

    def run() -> None:
        try:
            outcome.append(attempt(*arguments))
        except Exception as error:
            outcome.append(str(error) or type(error).__name__)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    return outcome[0] if outcome else "{} gave no answer in {:.0f} s".format(what, seconds)


def _report(failures: List[List[str]]) -> None:
    longest = 400
    while True:
        comment = MARK + json.dumps([[stage, problem[:longest]] for stage, problem in failures[:6]])
        if len(comment) <= _LONGEST_COMMENT:
            break
        longest //= 2
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(["scontrol", "update", "JobId=" + os.environ["SLURM_JOB_ID"], "Comment=" + comment], timeout=30)


def main() -> None:
    order = json.loads(sys.argv[1])
    seconds = order["seconds"]
    found = [
        ("user", _tried("the name service", seconds, _user, order)),
        ("step", _tried("srun", seconds, _step, order)),
        ("gpus", _tried("CUDA", 2 * seconds, _gpus, order)),
        ("limits", _tried("the kernel", seconds, _limits, order)),
        ("home", _tried("the home directory", seconds, _home)),
    ]
    found += [("scratch", _tried(directory, seconds, _write, directory)) for directory in order["scratch"]]
    failures = [[stage, problem] for stage, problem in found if problem]
    _report(failures)
    os._exit(FIRST_STAGE_STATUS + STAGES.index(failures[0][0]) if failures else 0)
