"""The example site: inside the package when that was installed from a wheel, else at the top of the checkout."""

import shutil
from pathlib import Path

from nodeproof.errors import InputError

_PARTS = ("inventory", "roles", "playbooks", "checks")


def copy_example(directory: Path) -> None:
    package = Path(__file__).parent
    source = package / "example" if (package / "example").is_dir() else package.parent.parent
    if taken := [part for part in _PARTS if (directory / part).exists()]:
        raise InputError(f"{directory / taken[0]} exists already; name an empty directory")
    try:
        for part in _PARTS:
            shutil.copytree(source / part, directory / part, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    except OSError as error:
        raise InputError(f"cannot make a site in {directory}: {error.strerror or error}") from None
