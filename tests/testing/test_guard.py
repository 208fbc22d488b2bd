"""A site's test never gets this machine as its `host` by accident, and other projects' tests are left alone."""

import os
import subprocess
import sys
import tomllib

import pytest

from support.admin import Admin
from support.needs import CHECKOUT

TEST = "def test_root(host):\n    assert host.file('/').is_directory\n"
CONFTEST = "from nodeproof.pytest_plugin import *\n"
REFUSAL = "`host` would be this machine, not the nodes"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment with pyproject.toml's entry points, which a checkout's own may be too old to have."""
    info = tmp_path_factory.mktemp("packages") / "nodeproof-0.dist-info"
    info.mkdir()
    plugins = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"]
    (info / "METADATA").write_text("Name: nodeproof\nVersion: 0\n")
    (info / "entry_points.txt").write_text("[pytest11]\n" + "".join(f"{k} = {v}\n" for k, v in plugins.items()))
    return os.environ | {"PYTHONPATH": f"{info.parent}:{CHECKOUT / 'src'}"}


@pytest.fixture
def site(tmp_path):
    return Admin(tmp_path / "site").declare("files: {/etc/passwd: {}}")


def python(environment, directory, *arguments):
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("command", ["pytest", "nodeproof pytest"])
def test_without_a_conftest_it_is_an_error(installed, site, command):
    site.write("checks/test_own.py", TEST)
    done = python(installed, site.site.parent, *command.split(), "site/checks")
    assert done.returncode == 1, done.stdout
    assert "1 error in" in done.stdout, done.stdout
    assert f"{REFUSAL}. Put `{CONFTEST.strip()}` in {site.site}/checks/conftest.py" in done.stdout


@pytest.mark.slow
def test_only_the_tests_beyond_the_conftests_reach_are_errors(installed, site):
    site.write("checks/conftest.py", CONFTEST)
    site.write("checks/test_inside.py", TEST)
    site.write("more/test_beside.py", TEST)
    site.write("more/test_meant.py", f"testinfra_hosts = ['local://']\n{TEST}")
    site.write("../test_outside.py", TEST)
    done = python(installed, site.site, "pytest", "-v", "checks", "more", "../test_outside.py")
    for outcome in (
        "test_inside.py::test_root[here] PASSED",
        "test_beside.py::test_root[local] ERROR",
        "test_meant.py::test_root[local] PASSED",
        "test_outside.py::test_root[local] ERROR",
    ):
        assert outcome in done.stdout


def test_the_nightly_run_takes_no_pass_from_this_machine(site):
    site.write("checks/test_gpus/conftest.py", CONFTEST)
    site.write("checks/test_own.py", TEST)
    result = site.run("nightly").result("checks.test_own.test_root")
    assert result.status == "unknown"
    assert REFUSAL in result.message


def test_an_ansible_project_is_left_alone_unless_the_guard_is_named(installed, tmp_path):
    project = Admin(tmp_path)
    for name in ("playbooks/site.yml", "roles/requirements.yml", "roles/web/tasks/main.yml"):
        project.write(name, "[]")
    project.write("tests/test_web.py", TEST)
    project.write("tests/conftest.py", "def pytest_addoption(parser):\n    parser.addoption('--site')\n")
    done = python(installed, tmp_path, "pytest", "tests", "--site=web")
    assert done.returncode == 0, done.stdout
    assert "1 passed in" in done.stdout, done.stdout
    assert REFUSAL in python(installed, tmp_path, "pytest", "-p", "nodeproof.testing.guard").stdout
