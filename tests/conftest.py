import functools
import gc
import itertools
import signal
import threading

import pytest
import typer.main
from hypothesis import HealthCheck, settings

from hunt import tally
from nodeproof.lab.blueprint import Blueprint
from nodeproof.lab.cluster import Lab
from nodeproof.lab.host import LabError, require_namespaces
from nodeproof.lab.image import image_root
from support import needs
from support.admin import Admin

# A shell ignores SIGINT in a background job, and the children that tests press Ctrl-C on would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # likewise under nohup
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
gc.set_threshold(50_000)  # as the first command that a test runs would; collection gains by it too


@pytest.fixture(scope="session", autouse=True)
def _commands_built_once():
    """Typer builds every command anew for each command line, which can take longer than running it."""
    build = typer.main.get_command
    built = functools.cache(lambda app, thread: build(app))  # a command holds its arguments while it starts
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(typer.main, "get_command", lambda app: built(app, threading.get_ident()))
        yield


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    for item in items:
        if "lab_image" in item.fixturenames:
            item.add_marker(pytest.mark.lab)


@pytest.hookimpl(wrapper=True, tryfirst=True)  # so that these lines follow pytest's own
def pytest_terminal_summary(terminalreporter):
    yield
    tally.write(terminalreporter)
    skipped = [
        report for report in terminalreporter.stats.get("skipped", ()) if needs.NO_SHARED in str(report.longrepr)
    ]
    if skipped:
        terminalreporter.write_line(f"{len(skipped)} tests of real tools' recorded output skipped: {needs.NO_SHARED}")


@pytest.fixture(scope="session")
def lab_image():
    try:
        require_namespaces()
        return image_root(needs.RELEASE)
    except LabError as error:
        return needs.missing(str(error))


def _lab_starter(tmp_path_factory):
    labs = []
    numbers = itertools.count()

    def start(compute_nodes=1, slurm=False, faults=(), **more):
        labs.append(Lab(tmp_path_factory.mktemp(f"lab{next(numbers)}-") / "lab"))
        labs[-1].up(Blueprint(compute_nodes, slurm, frozenset(faults), **{"release": needs.RELEASE} | more))
        return labs[-1]

    yield start
    for lab in labs:
        lab.down()


@pytest.fixture
def start_lab(lab_image, tmp_path_factory):
    """Starts labs that end with the test."""
    yield from _lab_starter(tmp_path_factory)


@pytest.fixture(scope="module")
def start_module_lab(lab_image, tmp_path_factory):
    yield from _lab_starter(tmp_path_factory)


@pytest.fixture
def lab(start_lab):
    """A healthy head and cn01, without Slurm."""
    return start_lab()


@pytest.fixture
def admin(lab, tmp_path):
    """At an empty site whose inventory is `lab`."""
    return Admin(tmp_path / "site", lab.inventory)
