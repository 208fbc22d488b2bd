"""ibv_rc_pingpong, run without privileges and with a job's limit on locked memory."""

import contextlib
import grp
import os
import pwd
import re
import resource
import signal
import socket
import subprocess
import time
from typing import Any, Dict, List, Optional, Tuple

from .orders import obey
from .port_ends import listening

_TOOL = "ibv_rc_pingpong"


def _output(argv: List[str]) -> str:
    pipe, nothing = subprocess.PIPE, subprocess.DEVNULL
    return subprocess.run(argv, stdin=nothing, stdout=pipe, stderr=pipe, timeout=60).stdout.decode(errors="replace")


def _memlock(user: str, slurmd: List[int]) -> Tuple[int, str]:
    """In bytes, and whose it is. The limit of root's own login says nothing of what a job gets."""
    if os.geteuid() or "SLURM_JOB_ID" in os.environ:
        whose = "the job's" if "SLURM_JOB_ID" in os.environ else "the login's"
        return resource.getrlimit(resource.RLIMIT_MEMLOCK)[0], whose
    if slurmd:
        return resource.prlimit(slurmd[0], resource.RLIMIT_MEMLOCK)[1], "slurmd's"
    printed = _output(["runuser", "-u", user, "--", "/bin/sh", "-c", "ulimit -l"]).strip()
    if not re.fullmatch("unlimited|[0-9]+", printed):
        raise OSError("runuser did not tell the limits of " + user)
    return resource.RLIM_INFINITY if printed == "unlimited" else int(printed) << 10, "that of a login"


class _Runner:
    def __init__(self) -> None:
        self._account: Optional[pwd.struct_passwd] = None
        self._groups: List[int] = []
        self._limit = self._seconds = 0
        self._running: Optional["subprocess.Popen[bytes]"] = None

    def prepare(self, user: Optional[str], group: Optional[str], slurmd: List[int], seconds: int) -> Dict[str, Any]:
        self._seconds = seconds
        try:
            if os.geteuid():
                name = user or os.environ.get("USER") or str(os.geteuid())
            else:  # root may lock any amount
                self._account = pwd.getpwnam(user if user and pwd.getpwnam(user).pw_uid else "nobody")
                name = self._account.pw_name
                self._groups = os.getgrouplist(name, self._account.pw_gid)
                self._groups += [grp.getgrnam(group).gr_gid] if group and name != user else []
            self._limit, whose = _memlock(name, slurmd)
            if "Usage" not in subprocess.check_output(["/bin/sh", "-c", _TOOL + " --help 2>&1 || :"]).decode():
                return {"problem": _TOOL + " is not installed", "fix": "install ibverbs-utils, or libibverbs-utils"}
        except (KeyError, OSError, subprocess.SubprocessError) as error:
            return {"problem": "cannot run as an unprivileged user: {}".format(error), "fix": "give --as-user"}
        kib = "unlimited" if self._limit == resource.RLIM_INFINITY else "{} KiB".format(self._limit >> 10)
        return {"user": name, "memlock": kib, "whose": whose}

    def _confine(self) -> None:
        signal.alarm(self._seconds)  # it survives exec, and a lost controller
        if self._account:
            with contextlib.suppress(ValueError):  # in a container, even root cannot raise it
                resource.setrlimit(resource.RLIMIT_MEMLOCK, (self._limit, self._limit))
            os.setgroups(self._groups)
            os.setgid(self._account.pw_gid)
            os.setuid(self._account.pw_uid)

    def _start(self, options: List[str]) -> "subprocess.Popen[bytes]":
        self._running = subprocess.Popen(
            [_TOOL, *options],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=self._confine,  # noqa: PLW1509 - Python 3.6 has no user= argument
        )
        return self._running

    def finish(self, grace: Optional[float] = None) -> Dict[str, Any]:
        process, self._running = self._running, None
        assert process
        try:
            output = process.communicate(timeout=grace)[0]
        except subprocess.TimeoutExpired:
            process.kill()
            output = process.communicate()[0]
        return {"status": process.returncode, "said": output.decode(errors="replace")[-4096:]}

    def dial(self, options: List[str]) -> Dict[str, Any]:
        self._start(options)
        return self.finish()

    def alone(self, options: List[str], device: str, port: int) -> Dict[str, Any]:
        """Everything up to meeting a peer: the tool dials a port of ours that refuses it."""
        with socket.socket() as shut:
            shut.bind(("127.0.0.1", 0))
            answer = self.dial([*options, "-p", str(shut.getsockname()[1]), "127.0.0.1"])
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            answer["port"] = _output(["ibv_devinfo", "-d", device, "-i", str(port)])
        return answer

    def serve(self, options: List[str]) -> int:
        """The TCP port that it waits on; 0 if it ended first."""
        with socket.socket() as free:
            free.bind(("", 0))
            port: int = free.getsockname()[1]
        process = self._start([*options, "-p", str(port)])
        while process.poll() is None:
            if any(port == listened_on for _, listened_on in listening()):
                return port
            time.sleep(0.05)
        return 0

    def end(self) -> None:
        if self._running:
            self.finish(0)


def main() -> None:
    runner = _Runner()
    try:
        obey({name: getattr(runner, name) for name in ("prepare", "alone", "serve", "dial", "finish")})
    finally:
        runner.end()
