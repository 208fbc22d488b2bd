"""Run by a user's interpreter: what its PyTorch was built for, and whether CUDA starts. No GPU memory is taken."""

import importlib
import json
import os
import warnings
from typing import Any, Dict


def _architectures(torch: Any) -> str:
    # get_arch_list() is empty whenever CUDA is unavailable, which is when it is wanted most.
    try:
        return str(torch._C._cuda_getArchFlags() or "")
    except AttributeError:
        return " ".join(getattr(torch.cuda, "get_arch_list", list)())


def _describe() -> Dict[str, Any]:
    torch: Any = importlib.import_module("torch")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        available = bool(torch.cuda.is_available())
    return {
        "version": str(torch.__version__),
        "path": os.path.dirname(torch.__file__),
        "cuda": torch.version.cuda,
        "hip": getattr(torch.version, "hip", None),
        "architectures": _architectures(torch).split(),
        "available": available,
        "warning": str(caught[0].message)[:300] if caught and not available else "",
    }


def main() -> None:
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # packages print when imported
    try:
        answer = _describe()
    except Exception as error:
        answer = {"problem": "{}: {}".format(type(error).__name__, error)[:300]}
    with report:
        report.write("\n" + json.dumps(answer, sort_keys=True) + "\n")
