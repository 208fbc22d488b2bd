"""The example site: inside the package when that was installed from a wheel, else at the top of the checkout."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nodeproof.errors import InputError

PARTS = ("inventory", "roles", "playbooks", "checks")


@contextmanager
def making(directory: Path, parts: tuple[str, ...]) -> Iterator[None]:
    """None of the parts may be there yet."""
    try:
        if taken := [part for part in parts if (directory / part).exists() or (directory / part).is_symlink()]:
            raise InputError(f"{directory / taken[0]} exists already; name an empty directory")
        yield
    except OSError as error:
        raise InputError(f"cannot make a site in {directory}: {error.strerror or error}") from None


def copy_example(directory: Path) -> None:
    """As it is, ready to be applied."""
    package = Path(__file__).parent.parent
    source = package / "example" if (package / "example").is_dir() else package.parent.parent
    with making(directory, PARTS):
        # By content alone: an installed package may be read-only, and its copy must not be.
        for path in (path for part in PARTS for path in sorted((source / part).rglob("*")) if path.is_file()):
            relative = path.relative_to(source)
            if not any(name == "__pycache__" or name.startswith(".") for name in relative.parts):
                (directory / relative).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, directory / relative)
