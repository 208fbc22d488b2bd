"""Stops a site's test from getting testinfra's own `host`, which is this machine, in place of the nodes.

Every pytest in nodeproof's environment loads this, so it imports nothing heavy, adds no option or fixture, and does
nothing outside a site, unless it is named with -p.
"""

from pathlib import Path

import pytest

_ADVICE = (
    "nodeproof: this test's `host` would be this machine, not the nodes. "
    "Put `from nodeproof.pytest_plugin import *` in {conftest}"
)


def _is_site(directory: Path) -> bool:
    """Ansible's projects have playbooks/ and roles/ too, but their roles are directories."""
    try:
        if (directory / "nodeproof.yml").is_file() or (directory / "nodeproof.yaml").is_file():
            return True
        if not (directory / "playbooks").is_dir():
            return False
        roles = [path for path in (directory / "roles").glob("*.y*ml") if "requirements" not in path.stem]
        return bool(roles) or (directory / ".nodeproof").is_dir()
    except OSError:
        return False


def _is_for_a_site(item: pytest.Item) -> bool:
    option, started_in = item.config.option, item.config.invocation_params.dir
    site_is_named = hasattr(option, "own_results") and option.site  # another plugin may have a --site too
    if site_is_named or __name__ in option.plugins:
        return True
    return any(map(_is_site, (*item.path.parents, started_in)))


def _gets_this_machine_unasked(item: pytest.Item) -> bool:
    if "_testinfra_host" not in getattr(item, "fixturenames", ()):
        return False
    names_its_hosts = item.config.getoption("hosts", None) or hasattr(getattr(item, "module", None), "testinfra_hosts")
    return not names_its_hosts


def pytest_runtest_setup(item: pytest.Item) -> None:
    if _gets_this_machine_unasked(item) and _is_for_a_site(item):
        pytest.fail(_ADVICE.format(conftest=item.path.with_name("conftest.py")), pytrace=False)
