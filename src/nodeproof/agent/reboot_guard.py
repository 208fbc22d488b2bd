"""Refuses a reboot that would cost the node its NVIDIA driver, or another module that it must have."""

import os
import shutil
import sys
from typing import List

from . import next_kernel, nvidia_module

DRIVER = "nvidia"


def _against_the_driver() -> List[str]:
    loaded = os.path.exists(nvidia_module.LOADED_DRIVER)
    if not shutil.which("modinfo"):
        return ["modinfo is not installed, so nothing shows that the next kernel has the driver"] if loaded else []
    report = nvidia_module.survey()
    # A node that has no usable driver loses nothing, and may need this reboot to get one.
    if not loaded and nvidia_module.obstacle(report, report["running"]):
        return []
    if not report["releases"]:
        return ["the kernel that boots next is unknown: " + report["trouble"]]
    blocked = [release for release in report["releases"] if nvidia_module.obstacle(report, release)]
    return [nvidia_module.describe(report, release) for release in blocked]


def objections(names: List[str]) -> List[str]:
    """Say why the kernel that boots next would not have these modules."""
    found = _against_the_driver() if DRIVER in names else []
    others = [name for name in names if name != DRIVER]
    if others:
        for name, releases in sorted(next_kernel.lost_modules(next_kernel.find(), others).items()):
            found.append("kernel {} has no {} module".format(", ".join(releases), name))
    return found


def main() -> None:
    """Takes the names of modules."""
    found = objections(sys.argv[1:])
    if found:
        sys.exit("the node was not rebooted, because of what would boot: " + "; ".join(found))
