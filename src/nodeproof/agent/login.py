"""The limits that a login gets: from the node's own pam_limits, then from a real login shell. Prints JSON.

Arguments: the user, the mode, and each pam_limits line's arguments. It needs root.

`system` starts bash with no home, so that only the system's start-up files run. `highest` does so from the highest
limits, to show what those files would leave of them. `own` starts the user's own shell, with their dotfiles.
"""

import contextlib
import ctypes
import json
import os
import pwd
import re
import resource
import select
import shutil
import subprocess
import sys
import tempfile
import time
from typing import Any, Dict, List, Optional

_PATIENCE = 20
_NAMES = ("MEMLOCK", "NOFILE", "NPROC", "STACK", "CORE", "AS", "DATA", "FSIZE")
_RESOURCES = [getattr(resource, "RLIMIT_" + name) for name in _NAMES]
_PAM_SILENT, _PAM_CONV_ERR = 0x8000, 19
_NEW_MOUNTS_IPC_AND_PIDS = 0x00020000 | 0x08000000 | 0x20000000
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1
_TRACE_PROMPT = "+@${BASH_SOURCE-}:${LINENO}@ "
_CALL = re.compile(rb"\++@([^@]+)@ (?:builtin |command )?((?:ulimit|\S*prlimit) .*)")
_MOST_CALLS = 50


def _ordinary_account(name: str) -> Optional[pwd.struct_passwd]:
    """Start-up files may run what a user can write, so they run as neither root nor the SSH account."""
    try:
        account = pwd.getpwnam(name)
    except KeyError:
        return None
    return None if str(account.pw_uid) in ("0", os.environ.get("SUDO_UID")) else account


def _pass_through_pam(user: str, lines: List[str]) -> bool:
    """Run a stack of pam_limits alone: the rest of sshd's would record a login, and may create a home or a cgroup."""
    if not lines:
        return True
    conversation_type = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
    refuse = conversation_type(lambda *_: _PAM_CONV_ERR)
    conversation = (ctypes.c_void_p * 2)(ctypes.cast(refuse, ctypes.c_void_p), None)
    handle = ctypes.c_void_p()
    try:
        library = ctypes.CDLL("libpam.so.0")
        start = library.pam_start_confdir  # from PAM 1.4
        with tempfile.TemporaryDirectory(dir="/run") as directory:
            # PAM logs an error unless a stack has this name.
            with open(os.path.join(directory, "other"), "w") as stack:
                stack.writelines("session required pam_limits.so {}\n".format(line) for line in lines)
            if start(b"other", os.fsencode(user), conversation, os.fsencode(directory), ctypes.byref(handle)):
                return False
    except (OSError, AttributeError):
        return False
    status: int = library.pam_open_session(handle, _PAM_SILENT)
    library.pam_close_session(handle, _PAM_SILENT)
    library.pam_end(handle, status)
    return status == 0


def _listening_sshd() -> Optional[str]:
    """The oldest sshd among this process's ancestors."""
    found, pid = None, "self"
    with contextlib.suppress(OSError):
        while pid != "0":
            with open("/proc/{}/stat".format(pid), "rb") as file:
                start, _, rest = file.read().rpartition(b")")
            if start.endswith(b"(sshd"):
                found = pid
            pid = rest.split()[1].decode()
    return found


def _take_limits_of(pid: str) -> None:
    """A login starts with sshd's limits, and not with those that this session was given."""
    rows = _limits(pid).splitlines()[1:]
    for which in _RESOURCES:
        words = re.findall(r"[0-9]+|unlimited", rows[which])
        soft, hard = (resource.RLIM_INFINITY if word == "unlimited" else int(word) for word in words)
        own_hard = resource.getrlimit(which)[1]
        for limits in ((soft, own_hard), (soft, hard)):
            with contextlib.suppress(ValueError, OSError):  # in a container, root may not raise a hard limit
                resource.setrlimit(which, limits)


def _raise_limits() -> None:
    for which in _RESOURCES:
        hard = resource.getrlimit(which)[1]
        resource.setrlimit(which, (hard, hard))
        with contextlib.suppress(ValueError, OSError):  # in a container, root may not raise a hard limit
            most = max(hard, 1 << 20) if which == resource.RLIMIT_NOFILE else resource.RLIM_INFINITY
            resource.setrlimit(which, (most, most))


def _confine() -> None:
    """Let the shell leave no process behind and, from Linux 5.12, write no file. A container may allow neither."""
    libc = ctypes.CDLL(None)
    if libc.unshare(_NEW_MOUNTS_IPC_AND_PIDS) == 0:
        attributes = (ctypes.c_uint64 * 4)(_READ_ONLY, 0, 0, 0)
        number, start, flags, size = map(ctypes.c_long, (_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, 32))
        libc.syscall(number, start, b"/", flags, attributes, size)


def _limits(pid: object) -> str:
    with open("/proc/{}/limits".format(pid)) as file:
        return file.read()


def _start_shell(account: pwd.struct_passwd, with_dotfiles: bool, trace: int) -> "subprocess.Popen[bytes]":
    shell = (account.pw_shell if with_dotfiles else shutil.which("bash")) or "/bin/sh"
    name = os.path.basename(shell)
    environment = {"PATH": "/usr/local/bin:/usr/bin:/bin", "SHELL": shell, "TERM": "dumb"}
    environment.update(
        HOME=account.pw_dir if with_dotfiles else "/nonexistent", USER=account.pw_name, LOGNAME=account.pw_name
    )
    arguments = ["-i"]  # it ends at the end of its input
    if name == "bash":
        environment.update(PS4=_TRACE_PROMPT, BASH_XTRACEFD=str(trace))
        arguments = ["-i", "-x", "-c", ":"]
    groups = os.getgrouplist(account.pw_name, account.pw_gid)

    def become_the_user() -> None:
        os.setgroups(groups)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)

    _confine()
    return subprocess.Popen(
        ["-" + name, *arguments],  # the dash makes it a login shell
        executable=shell,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[trace],
        env=environment,
        preexec_fn=become_the_user,  # noqa: PLW1509 - Python 3.6 has no user= argument
    )


def _calls_until_it_ends(shell: "subprocess.Popen[bytes]", trace: int) -> List[List[str]]:
    """The traced commands that touch limits. The rest may hold secrets, and stays here."""
    calls: List[List[str]] = []
    unfinished = b""
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        ended = os.waitid(os.P_PID, shell.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if select.select([trace], [], [], 0 if ended else 0.005)[0]:
            *lines, unfinished = (unfinished[-4096:] + os.read(trace, 1 << 16)).split(b"\n")
            for call in filter(None, map(_CALL.match, lines)):
                calls = [*calls[-_MOST_CALLS:], [part[:200].decode(errors="replace") for part in call.groups()]]
        elif ended:
            return calls
    shell.kill()
    sys.exit("a login shell's start-up files did not end in {} s".format(_PATIENCE))


def _measure(account: pwd.struct_passwd, mode: str, pam_lines: List[str]) -> Dict[str, Any]:
    reader, writer = os.pipe()
    sshd = _listening_sshd()
    if mode == "highest":
        _raise_limits()
    elif sshd:
        _take_limits_of(sshd)
    pam_worked = _pass_through_pam(account.pw_name, pam_lines)
    before = _limits("self")
    shell = _start_shell(account, mode == "own", writer)
    calls = _calls_until_it_ends(shell, reader)
    # A process keeps its limits until it is reaped, however it ended.
    return {"pam_worked": pam_worked, "before": before, "after": _limits(shell.pid), "calls": calls}


def main() -> None:
    user, mode, *pam_lines = sys.argv[1:]
    account = _ordinary_account(user)
    print(json.dumps(_measure(account, mode, pam_lines) if account else None))
