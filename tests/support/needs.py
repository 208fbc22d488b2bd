"""What a test needs from the machine. Without it the test skips, except in CI, where that would hide a gap."""

import os
import shutil
from pathlib import Path

import pytest

from nodeproof.lab.image import DEFAULT_RELEASE, release_named

RELEASE = release_named(os.environ.get("NODEPROOF_LAB_RELEASE", DEFAULT_RELEASE))
CHECKOUT = Path(__file__).parent.parent.parent
NO_SHARED = "../shared is missing"


def missing(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI must be able to run this test: {reason}", pytrace=False)
    pytest.skip(reason)


def program(name):
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin") or missing(f"{name} is not installed")


def tool(name):
    """A path below .tools, which scripts/setup.sh fills."""
    path = CHECKOUT / ".tools" / name
    return path if path.exists() else missing(f".tools/{name} is missing; `make test` fetches it")


def shared(name):
    """Real tools' output, which is kept beside the checkout and never in it."""
    path = CHECKOUT.parent / "shared" / name
    return path if path.exists() else pytest.skip(NO_SHARED)
