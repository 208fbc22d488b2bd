"""Whether the driver's library loads under each of its two names. No GPU is touched."""

import ctypes
import json
import os
import sys
from typing import Any, Dict


class _Symbol(ctypes.Structure):
    """Dl_info."""

    _fields_ = [
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    ]


def _load(name: str) -> Dict[str, Any]:
    try:
        function = ctypes.CDLL(name).cuDriverGetVersion
    except (OSError, AttributeError) as error:
        return {"problem": str(error)}
    symbol, version = _Symbol(), ctypes.c_int()
    ctypes.CDLL("libdl.so.2").dladdr(ctypes.cast(function, ctypes.c_void_p), ctypes.byref(symbol))
    path = os.fsdecode(symbol.file)
    result = function(ctypes.byref(version))
    return {"path": path, "target": os.path.realpath(path), "result": result, "cuda": version.value}


def main() -> None:
    # In this order: the toolkit's stub calls itself libcuda.so.1 too, and once loaded would answer to that name.
    answer: Dict[str, Any] = {name: _load(name) for name in ("libcuda.so.1", "libcuda.so")}
    if "path" in answer["libcuda.so.1"]:
        link = os.path.join(os.path.dirname(answer["libcuda.so.1"]["path"]), "libcuda.so")
        answer["link"] = {
            "path": link,
            "to": os.readlink(link) if os.path.islink(link) else None,
            "target": os.path.realpath(link) if os.path.exists(link) else None,
        }
    json.dump(answer, sys.stdout, sort_keys=True)
