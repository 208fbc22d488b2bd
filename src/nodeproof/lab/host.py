"""What the lab needs from the machine it runs on."""

import os
import shutil
import subprocess
import sys

from nodeproof.errors import InputError

_TOOL_PACKAGES = {"unshare": "util-linux", "nsenter": "util-linux", "ip": "iproute2", "ssh-keygen": "openssh-client"}


class LabError(InputError):
    """The lab cannot do what was asked, and why."""


def as_root(argv: list[str]) -> list[str]:
    return argv if os.geteuid() == 0 else ["sudo", "--", *argv]


def require_tool(name: str, package: str) -> None:
    if not shutil.which(name, path=os.environ.get("PATH", "") + ":/usr/sbin:/sbin"):
        raise LabError(f"the lab needs {name}: install the package {package}")


def require_namespaces() -> None:
    """Raise LabError unless nodes can be started here."""
    if sys.platform != "linux":
        raise LabError("the lab needs Linux")
    for tool, package in _TOOL_PACKAGES.items():
        require_tool(tool, package)
    if os.geteuid() != 0:
        ask = ["sudo", "true"] if sys.stdin and sys.stdin.isatty() else ["sudo", "-n", "true"]
        if not shutil.which("sudo") or subprocess.run(ask, stderr=subprocess.DEVNULL).returncode:
            raise LabError("the lab needs root or sudo")
    trial = subprocess.run(as_root(["unshare", "--net", "--mount", "--pid", "--fork", "true"]), capture_output=True)
    if trial.returncode:
        raise LabError(f"this machine does not allow new namespaces ({trial.stderr.decode().strip()})")
