"""The driver's library under both its names: most programs open libcuda.so.1, and some libcuda.so."""

import re
from typing import Any

from nodeproof import probe
from nodeproof.facts import Facts
from nodeproof.resources.remedy import Command, Phase, Remedy
from nodeproof.resources.verdict import Verdict, failed, passed

PROBE = probe.script("libcuda")
_VERSIONED, _BARE = "libcuda.so.1", "libcuda.so"
_STUB_LIBRARY = 34


def _is_stub(library: dict[str, Any]) -> bool:
    return bool(library["result"] == _STUB_LIBRARY or "/stubs/" in library["target"])


def driver_version(facts: Facts) -> str | None:
    """By the file's name. A forward-compatibility library is meant to differ from the module, and gives None."""
    target = facts.json(PROBE)[_VERSIONED].get("target", "")
    match = re.search(r"libcuda\.so\.([0-9]{3,}(?:\.[0-9]+)+)$", target)
    return match[1] if match and "/compat" not in target else None


def forward_compatibility(facts: Facts) -> tuple[int, int] | None:
    """The CUDA release that a cuda-compat package provides, if the loader picks its library."""
    library = facts.json(PROBE)[_VERSIONED]
    if "/compat" not in library.get("target", "") or library["result"]:
        return None
    return library["cuda"] // 1000, library["cuda"] % 1000 // 10


def _linking(link: dict[str, Any], driver: str) -> Remedy:
    """A file that is there and is another library is somebody's decision."""
    path = link["path"]
    refresh = Command(("ldconfig",), phase=Phase.RELOAD, undo=("ldconfig",))
    if link["target"]:
        return Remedy((refresh,) if link["target"] == driver else ())
    undo = ("ln", "-sfn", "--", link["to"], path) if link["to"] else ("rm", "-f", "--", path)
    return Remedy((Command(("ln", "-sfn", "--", _VERSIONED, path), undo=undo), refresh))


def judge(answer: dict[str, Any]) -> Verdict:
    """From the answer of the agent's `libcuda` script, on the node or in a container."""
    versioned, bare = answer[_VERSIONED], answer[_BARE]
    if "problem" in versioned:
        fix = "install the driver's libraries and run ldconfig; start a container with --gpus or --nv"
        return failed(f"no {_VERSIONED}", f"the driver's library does not load: {versioned['problem']}", fix)
    for name, library in ((_VERSIONED, versioned), (_BARE, bare)):
        if "problem" not in library and _is_stub(library):
            fix = "take the stubs directory out of /etc/ld.so.conf.d and LD_LIBRARY_PATH, then run ldconfig"
            return failed(f"{name} is a stub", f"{name} is {library['target']}, which is only for linking", fix)
    if "problem" in bare:
        link = answer["link"]
        message = f"{versioned['path']} loads, but programs that open {_BARE} fail: {bare['problem']}"
        fix = f"link {link['path']} to {_VERSIONED}, and run ldconfig"
        return failed(f"only {_VERSIONED}", message, fix, _linking(link, versioned["target"]))
    if bare["target"] != versioned["target"]:
        message = f"{_BARE} is {bare['target']}, but {_VERSIONED} is {versioned['target']}"
        return failed("two libraries", message, f"remove the one that is left over, and link {_BARE} to {_VERSIONED}")
    return passed("both load", versioned["target"])
