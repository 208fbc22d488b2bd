"""The NVIDIA module on disk for the running kernel and the next, and what could keep it from loading."""

import contextlib
import glob
import json
import os
import re
import shutil
import sys
from typing import Any, Dict, List, Optional

from . import next_kernel
from .next_kernel import MODULES, output_of, text_of

LOADED_DRIVER = "/proc/driver/nvidia/version"
_SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_DEBIAN_NAMES = re.compile(r"/(nvidia-(?:current|tesla|legacy)(?:-[0-9]+x*)?(?:-open)?)\.ko[.a-z]*:")
# The kernel's refusals do not name the module.
_REJECTION = re.compile(r"Loading of [\w ]+ is rejected|unsigned module loading is restricted")
_DRIVERS_WORDS = re.compile(r"NVRM: (?!loading|Xid)(.*\S)")

Report = Dict[str, Any]


def _module(release: str) -> Optional[Dict[str, Any]]:
    """As modprobe would find it: a file that depmod has not indexed does not count."""
    renamed = _DEBIAN_NAMES.findall(text_of("{}/{}/modules.dep".format(MODULES, release)))
    for name in ["nvidia", *sorted(renamed)]:
        fields = dict(re.findall(r"^(\w+): *(.*)", output_of("modinfo", "-k", release, name) or "", re.MULTILINE))
        if "filename" in fields:
            return {"version": fields.get("version", ""), "signed": "sig_id" in fields or "signat" in fields}
    return None


def _kernel(release: str) -> Dict[str, Any]:
    tree = "{}/{}".format(MODULES, release)
    return {"module": _module(release), "tree": os.path.isdir(tree), "headers": os.path.exists(tree + "/build")}


def _libraries() -> str:
    """The version of the driver's libraries, by libcuda's file name. A forward-compatibility library has another."""
    cache = output_of("ldconfig", "-p") if shutil.which("ldconfig") else None
    listed = re.search(r"^\s*libcuda\.so\.1 .*=> (.*)", cache or "", re.MULTILINE)
    target = os.path.realpath(listed.group(1)) if listed else ""
    named = re.search(r"libcuda\.so\.([0-9]{3,}(?:\.[0-9]+)+)$", target)
    return named.group(1) if named and "/compat" not in target else ""


def _setting(path: str) -> str:
    with contextlib.suppress(OSError):
        return text_of(path)
    return ""


def _demands_signatures() -> bool:
    locked_down = re.search(r"\[(integrity|confidentiality)\]", _setting("/sys/kernel/security/lockdown"))
    return bool(locked_down) or _setting("/sys/module/module/parameters/sig_enforce").strip() == "Y"


def survey() -> Report:
    """Describe the running kernel and those that may boot next. Raises FileNotFoundError without modinfo."""
    report = next_kernel.find()
    report["kernels"] = {release: _kernel(release) for release in {report["running"], *report["releases"]}}
    report["libraries"] = _libraries()
    report["dkms"] = bool(glob.glob("/var/lib/dkms/nvidia*"))
    report["signatures"] = _demands_signatures()
    report["secure_boot"] = _setting(_SECURE_BOOT).endswith("\x01")
    return report


def obstacle(report: Report, release: str) -> Optional[str]:
    """What keeps the driver from working under a kernel: `missing`, `unsigned`, or `version` if not the libraries'."""
    module = report["kernels"][release]["module"]
    if not module:
        return "missing"
    if report["signatures"] and not module["signed"]:
        return "unsigned"
    if report["libraries"] and module["version"] and module["version"] != report["libraries"]:
        return "version"
    return None


def describe(report: Report, release: str) -> str:
    """Put the obstacle of a kernel into words."""
    found, module = obstacle(report, release), report["kernels"][release]["module"]
    if found == "missing":
        return "kernel {} has no nvidia module".format(release)
    if found == "unsigned":
        return "{} refuses the nvidia module of kernel {}, which is not signed".format(enforcer(report), release)
    text = "the nvidia module of kernel {} is {}, but the driver's libraries are {}"
    return text.format(release, module["version"], report["libraries"])


def enforcer(report: Report) -> str:
    """Name what demands that modules are signed."""
    return "Secure Boot" if report["secure_boot"] else "the kernel's signature check"


def _log() -> Dict[str, List[str]]:
    text = (output_of("dmesg") if shutil.which("dmesg") else None) or ""
    messages = list(dict.fromkeys(_DRIVERS_WORDS.findall(text)))  # each attempt to load repeats them
    return {"rejections": sorted(set(_REJECTION.findall(text))), "driver": [line[:200] for line in messages[:8]]}


def main() -> None:
    if not shutil.which("modinfo"):
        json.dump(None, sys.stdout)
        return
    report = survey()
    if not os.path.exists(LOADED_DRIVER):
        report["log"] = _log()
    json.dump(report, sys.stdout, sort_keys=True)
