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
from typing import Any, Callable, Dict, List, Optional, Tuple

from . import job_pair
from .cuda import Cuda

MARK = "nodeproof:"
STAGES = ("user", "step", "gpus", "limits", "home", "scratch", "pair")
FIRST_STAGE_STATUS = 70
"""A failed job exits with this plus its stage's place, which is all that is known if it cannot report."""
_LONGEST_COMMENT = 1000
_WRITTEN = bytes(range(256)) * 8192
_SOCKET_SECONDS = 10

Order = Dict[str, Any]


def _user(order: Order) -> Optional[str]:
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return "the node has no user with uid {}, which is {}'s".format(os.getuid(), order["user"])
    if name.lower() != order["user"].lower():
        return "on the node, uid {} is {}, not {}".format(os.getuid(), name, order["user"])
    return None


def _as_a_task(order: Order, part: str) -> List[str]:
    """A command that runs another part of this program, whose text is its own first argument."""
    return ["/bin/sh", "-c", order["start"], "sh", sys.argv[1], sys.argv[2], part]


def _step(order: Order, found_there: List[List[str]]) -> Optional[str]:
    """A step has a task prolog, GPUs and limits of its own."""
    command, pipe = ["srun", "--ntasks=1", *_as_a_task(order, "step")], subprocess.PIPE
    seconds = 1.5 * order["seconds"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, timeout=seconds)
    except subprocess.TimeoutExpired as late:
        so_far = (late.stderr or b"").decode(errors="replace").strip().splitlines()
        return "; ".join(["srun did not end in {:.0f} s".format(seconds), *so_far[:2]])
    _, mark, report = done.stdout.decode(errors="replace").partition(MARK)
    if done.returncode == 0 and mark:
        found_there.extend(json.loads(report.splitlines()[0]))
        return None
    stderr = done.stderr.decode(errors="replace").strip().splitlines()
    return "; ".join(stderr[:2]) or "srun exited with {}, and its task printed nothing".format(done.returncode)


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


def _failures(found: List[Tuple[str, Optional[str]]]) -> List[List[str]]:
    return [[stage, problem] for stage, problem in found if problem]


def _resources(order: Order) -> List[List[str]]:
    gpus = _tried("CUDA", order["seconds"], _gpus, order)
    return _failures([("gpus", gpus), ("limits", _limits(order))])


def _on_one_node(order: Order) -> List[List[str]]:
    seconds = order["seconds"]
    in_the_step: List[List[str]] = []
    failures = _failures([("user", _tried("the name service", seconds, _user, order))])
    # The step comes first: a GPU in exclusive mode takes one process at a time.
    failures += _failures([("step", _tried("srun", 2 * seconds, _step, order, in_the_step))])
    problems = [] if any(stage == "gpus" for stage, _ in in_the_step) else _resources(order)
    failures += problems or in_the_step
    failures += _failures([("home", _tried("the home directory", seconds, _home))])
    return failures + _failures([("scratch", _tried(path, seconds, _write, path)) for path in order["scratch"]])


def main() -> None:
    """Takes its own text, the order, and the part to play."""
    order, part = json.loads(sys.argv[2]), sys.argv[3]
    failures: List[List[str]] = []
    if part == "step":
        print(MARK + json.dumps(_resources(order)), flush=True)
    elif part == "task":
        job_pair.task(min(_SOCKET_SECONDS, order["seconds"] / 2))
    elif part == "pair":
        seconds, task = order["seconds"], _as_a_task(order, "task")
        failures = _failures([("pair", _tried("srun", 2 * seconds, job_pair.run, task, seconds))])
        _report(failures)
    else:
        failures = _on_one_node(order)
        _report(failures)
    os._exit(FIRST_STAGE_STATUS + STAGES.index(failures[0][0]) if failures else 0)
