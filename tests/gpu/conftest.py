"""For a machine with a real GPU. It may have only pytest and what `make gpu-packages` fetches."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from nodeproof.transport import bundle

_ROLES = Path(__file__).parent.parent.parent / "roles"


def _missing(reason):
    if os.environ.get("NODEPROOF_REQUIRE_GPU") == "1":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def _ask(*question):
    """In a process of its own, so that this one never holds a GPU."""
    command = [sys.executable, "-I", "-B", "-", *question]
    done = subprocess.run(command, input=bundle.program("cuda"), capture_output=True, text=True, timeout=300)
    return {"problem": done.stderr.strip().rpartition("\n")[2]} if done.returncode else json.loads(done.stdout)


@pytest.fixture(scope="session")
def devices():
    answer = _ask("devices")
    return answer.get("devices") or _missing(f"no GPU: {answer.get('problem', 'CUDA sees none')}")


def _named_in_roles():
    """Without a YAML parser, so only a path that is written out."""
    lines = (line.partition(" #")[0] for role in sorted(_ROLES.glob("*.y*ml")) for line in role.read_text().split("\n"))
    found = (re.search(r"""^[^#]*\blibrary:\s*["']?(/[^\s"',{}]+)["']?\s*(?:[,}]|$)""", line) for line in lines)
    return [match[1] for match in found if match and os.path.exists(match[1])]


@pytest.fixture(scope="session")
def library(devices):
    named = [os.environ["NODEPROOF_NCCL_LIBRARY"]] if os.environ.get("NODEPROOF_NCCL_LIBRARY") else _named_in_roles()
    answer = _ask("nccl", *map(os.path.abspath, named[:1]))
    if "problem" in answer:
        _missing(f"no NCCL: {answer['problem']}; name a libnccl.so.2 in NODEPROOF_NCCL_LIBRARY")
    print(f"\nNCCL {answer['version']} from {answer['path']} on {', '.join(devices)}")
    return answer["path"]
