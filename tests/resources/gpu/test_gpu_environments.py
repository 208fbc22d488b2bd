"""`torch.cuda.is_available()` is false, with stand-in torch packages in real virtual environments."""

import time

import pytest

from nodeproof.facts import Facts
from nodeproof.facts.probing import ask
from nodeproof.resources.gpu.environments import Interpreter, collect_interpreter, judge_interpreter
from nodeproof.resources.verdict import attempt
from nodeproof.site.loader import load_site
from nodeproof.transport.connector import Connector

PYTHON = "/opt/env/bin/python"
CHECK = f"gpu.environments.{PYTHON}"
AS_ALICE = ("--as-user", "alice")
# As the real one does, it asks libcuda, and wants a driver of its own major release or later.
TORCH = """
import ctypes, os, subprocess, types, warnings
print("a banner")
open("/tmp/torch-ran-as-%d" % os.getuid(), "w").close()
__version__ = "2.5.1"
version = types.SimpleNamespace(cuda={cuda!r}, hip=None)
_C = types.SimpleNamespace(**({{"_cuda_getArchFlags": lambda: {architectures!r}}} if version.cuda else {{}}))

def is_available():
    if not version.cuda:
        return False
    driver, newest = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(newest))
    if result := driver.cuInit(0):
        warnings.warn("CUDA initialization: Error %d" % result)
    visible = not subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode
    return not result and visible and newest.value // 1000 >= int(version.cuda.split(".")[0])

cuda = types.SimpleNamespace(is_available=is_available, get_arch_list=list)
"""


@pytest.fixture
def install(gpus):
    gpus.run("rm -f /tmp/torch-ran-as-*; python3 -m venv --without-pip --system-site-packages /opt/env")
    packages = gpus.run("echo /opt/env/lib/*/site-packages").stdout.strip()

    def torch(cuda="12.4", architectures="sm_70 sm_80 sm_90", text=None, into=packages):
        gpus.write(f"{into}/torch/__init__.py", text or TORCH.format(cuda=cuda, architectures=architectures))

    return torch


@pytest.fixture
def admin(declare):
    return declare(f"count: 2, environments: {PYTHON}")


def available(gpus):
    code = "import torch; print(torch.cuda.is_available())"
    return gpus.run(f"runuser -u alice -- {PYTHON} -B -c '{code}'").stdout.split()[-1] == "True"


def ran_as(gpus):
    return [name.rpartition("-")[2] for name in gpus.run("find /tmp -name 'torch-ran-as-*'").stdout.split()]


@pytest.mark.parametrize(
    ("build", "is_available", "named"),
    [
        ({"cuda": None}, False, "is a CPU-only build"),
        ({"cuda": "13.0"}, False, "CUDA 13.0 needs driver 580 or later, and 550.90.07 is loaded"),
        ({"architectures": "sm_70 sm_80 sm_86"}, True, "no kernels for compute capability 9.0"),
    ],
    ids=["CPU-only", "too new for the driver", "without the architecture"],
)
def test_an_unsuitable_build_is_named_and_passes_once_replaced(gpus, admin, install, build, is_available, named):
    install(**build)
    assert available(gpus) == is_available
    (result,) = admin.check(*AS_ALICE).wrong
    assert (result.check, result.status) == (CHECK, "fail")
    assert named in result.message
    install()
    assert available(gpus)
    assert admin.check(*AS_ALICE).result(CHECK).status == "pass"
    assert ran_as(gpus) == ["1000"]


@pytest.mark.parametrize(
    ("build", "status", "said"),
    [
        ({"cuda": "12.8"}, "pass", ""),
        ({"architectures": "sm_80 compute_80"}, "warn", "PTX"),
        ({"text": "raise ImportError('libcudnn.so.9: cannot open')"}, "fail", "libcudnn.so.9"),
        ({"text": "import os; os.kill(os.getpid(), 11)"}, "fail", "signal 11"),
        ({"text": "import os; os._exit(0)"}, "unknown", "cannot be read"),
    ],
)
def test_other_builds(admin, install, build, status, said):
    install(**build)
    result = admin.check(*AS_ALICE).result(CHECK)
    assert result.status == status
    assert said in result.message


def test_a_missing_interpreter_fails(admin):
    assert f"there is no {PYTHON}" in admin.check(*AS_ALICE).result(CHECK).message


def test_a_good_build_on_a_node_where_cuda_does_not_start(gpus, admin, install):
    install()
    gpus.run("echo STAND_IN_INIT_RESULT=802 >>/lab/stand-in.conf")
    result = admin.check(*AS_ALICE).result(CHECK)
    assert result.status == "fail"
    assert "Error 802" in result.message


def test_a_build_in_the_users_home_shadows_the_systems_as_in_a_job(gpus, declare, install):
    install(cuda=None, into=gpus.run("runuser -u alice -- python3 -m site --user-site").stdout.strip())
    result = declare("environments: /usr/bin/python3").check(*AS_ALICE).result("gpu.environments")
    assert "/home/alice/.local" in result.message


def test_confinement_is_not_checked_against_a_build(gpus, admin, install):
    install()
    gpus.confine(0, 1)
    assert not available(gpus)
    assert admin.check(*AS_ALICE).result(CHECK).status == "skip"


@pytest.mark.parametrize(
    "options",
    [
        (),
        ("--as-user", "root"),
        ("--as-user", "nobody-at-all"),
        ("-u", "alice", *AS_ALICE),
        ("-u", "alice", "-b", *AS_ALICE),
    ],
    ids=" ".join,
)
def test_it_never_runs_as_root_or_the_ssh_account(gpus, admin, install, options):
    install()
    gpus.write("/etc/sudoers.d/alice", "alice ALL=(ALL) NOPASSWD: ALL\n", "440")
    result = admin.check(*options).result(CHECK)
    assert result.status == "unknown"
    assert "--as-user" in result.fix
    assert ran_as(gpus) == []


def judged_alone(admin, interpreter):
    endpoint = load_site(admin.site, inventories=[admin.options[-1]]).targets["cn01"].endpoint
    deadline = time.monotonic() + 120
    with Connector(1, 120).session(endpoint, deadline) as session:
        facts = Facts(session.identity)
        for batch in collect_interpreter(interpreter, facts):
            ask(session, facts, batch, deadline)
    return attempt(judge_interpreter, interpreter, facts)


def test_an_interpreter_behind_a_prefix_is_judged_by_what_it_sees_there(gpus, admin, install):
    install()
    gpus.write("/opt/enter", '#!/bin/sh\necho welcome\nLD_LIBRARY_PATH=/opt/driver exec "$@"\n', "755")
    gpus.run("mkdir /opt/driver; mv /usr/lib/libcuda.so.1 /opt/driver; rm /usr/lib/libcuda.so")
    inside = Interpreter(PYTHON, "alice", ("/opt/enter",))
    assert judged_alone(admin, inside).actual == "only libcuda.so.1"
    gpus.run("ln -s libcuda.so.1 /opt/driver/libcuda.so")
    assert judged_alone(admin, inside).status == "pass"
    assert judged_alone(admin, Interpreter(PYTHON, "alice", ("apptainer",))).status == "unknown"
