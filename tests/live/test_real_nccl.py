"""NVIDIA's libnccl, as far as it goes without a GPU. Each run has a network namespace of its own."""

import json
import re
import subprocess
import sys

import pytest

from nodeproof.lab.host import LabError, as_root, require_namespaces
from support import needs

_SOURCE = needs.CHECKOUT / "src"
_NETWORK = """
set -e
ip link set lo up
ip link add docker0 type veth peer name eth0
ip link add ib1 type veth peer name eth10
number=0
for name in docker0 eth0 eth10 ib1; do
    ip addr add 10.9.$((number += 1)).1/24 dev $name
    ip link set $name up
done
for name in docker0 eth0 eth10 ib1; do
    until ip link show $name | grep -q 'state UP'; do sleep 0.05; done
done
exec "$@"
"""
_BINDINGS = """
import ctypes, json, sys
from nodeproof.agent.cuda import Nccl, UniqueId
nccl = Nccl(sys.argv[1])
ids = [UniqueId(), UniqueId()]
for each in ids:
    nccl.call("ncclGetUniqueId", ctypes.byref(each))
answer = {"version": nccl.number("ncclGetVersion"), "path": nccl.path, "ids": [bytes(each).hex() for each in ids]}
answer["remote"] = nccl.explain(6)
try:
    nccl.call("ncclCommInitRank", ctypes.byref(ctypes.c_void_p()), 1, ids[0], 0)
except RuntimeError as error:
    answer["init"] = str(error)
print(json.dumps(answer))
"""
_CHOICES = """
import ctypes, json, socket, sys
from nodeproof.agent.addresses import nccl_address
from nodeproof.agent.cuda import Nccl, UniqueId
meeting = UniqueId()
Nccl(sys.argv[1]).call("ncclGetUniqueId", ctypes.byref(meeting))
print(json.dumps({"id": bytes(meeting).hex(), "ours": socket.inet_aton(nccl_address().address).hex()}))
"""
_COLLECTIVE = """
import json, sys
from nodeproof.live.collective import Settings, run
from nodeproof.live.readiness import Participant
from nodeproof.transport.connector import Connector
from nodeproof.transport.endpoint import Endpoint
node = Participant(Endpoint("here", local=True), True, library=sys.argv[1])
[result] = run([node], Settings(size=4096, force=True), Connector()).results
print(json.dumps([result.status, result.message]))
"""


@pytest.fixture(params=["2.18.1", "2.32.3"])
def version(request):
    return request.param


@pytest.fixture
def library(version):
    return needs.tool(f"nvidia-nccl-cu12-{version}/nvidia/nccl/lib/libnccl.so.2")


@pytest.fixture
def isolated(library):
    try:
        require_namespaces()
    except LabError as error:
        needs.missing(str(error))

    def run(program, python=sys.executable, **settings):
        owner = library.stat()  # root loads nobody else's library
        command = ["unshare", "--net", "sh", "-c", _NETWORK, "sh"]
        command += ["setpriv", f"--reuid={owner.st_uid}", f"--regid={owner.st_gid}", "--clear-groups"]
        settings = {"PYTHONPATH": _SOURCE, "PATH": "/usr/bin:/bin", "CUDA_VISIBLE_DEVICES": ""} | settings
        command += ["env", "-i", *(f"{name}={value}" for name, value in settings.items())]
        command += [python, "-B", "-c", program, library]
        done = subprocess.run(as_root(command), capture_output=True, text=True, timeout=180)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(re.search(r'^[{\[]".*', done.stdout, re.MULTILINE)[0])

    return run


def test_version_ids_and_errors(isolated, version, library):
    answer = isolated(_BINDINGS, needs.tool("python3.6"))
    assert answer["version"] == {"2.18.1": 21801, "2.32.3": 23203}[version]
    assert answer["path"] == str(library.resolve())
    assert answer["ids"][0] != answer["ids"][1]
    assert answer["remote"].startswith("remote process exited or there was a network error")
    assert answer["init"].startswith("ncclCommInitRank returned 1: unhandled cuda error")


@pytest.mark.parametrize(
    ("selection", "subnet"), [("", 4), ("eth1", 3), ("=eth0", 2), ("^ib,docker,lo,eth0", 3), ("docker", 1)]
)
def test_the_tcp_backend_listens_where_nccl_does(isolated, selection, subnet):
    answer = isolated(_CHOICES, NCCL_SOCKET_IFNAME=selection)
    assert answer["ours"] == bytes([10, 9, subnet, 1]).hex()
    assert re.search(f"0200....{answer['ours']}", answer["id"])  # the id holds the root's sockaddr_in


@pytest.fixture
def stand_in_driver(tmp_path):
    source = _SOURCE / "nodeproof/lab/files/libcuda.c"
    subprocess.run([needs.program("gcc"), "-shared", "-fPIC", "-o", tmp_path / "libcuda.so.1", source], check=True)
    return {"LD_LIBRARY_PATH": tmp_path, "CUDA_VISIBLE_DEVICES": "0"}


def test_a_whole_run_fails_cleanly_where_nccl_first_needs_the_gpu(isolated, stand_in_driver):
    status, message = isolated(_COLLECTIVE, **stand_in_driver)
    assert status == "fail"
    assert message.startswith("rank 0 (here) failed in init: ncclCommInitRank returned 1: unhandled cuda error")


def test_nccls_own_reason_reaches_the_report(isolated, stand_in_driver):
    status, message = isolated(_COLLECTIVE, **stand_in_driver, NCCL_SOCKET_IFNAME="absent0")
    assert status == "fail"
    assert message.startswith("rank 0 (here) failed in set-up: ncclGetUniqueId returned")
    assert "no socket interface found" in message


@pytest.mark.parametrize("version", ["2.32.3"])  # the older one has no NCCL_CONF_FILE
def test_a_log_file_in_nccl_conf_does_not_take_the_log_away(isolated, stand_in_driver, tmp_path):
    (tmp_path / "nccl.conf").write_text(f"NCCL_DEBUG=INFO\nNCCL_DEBUG_FILE={tmp_path}/log\n")
    isolated(_COLLECTIVE, **stand_in_driver, NCCL_CONF_FILE=tmp_path / "nccl.conf")
    assert "NCCL WARN" not in "".join(path.read_text() for path in tmp_path.glob("log"))
    isolated(_BINDINGS, NCCL_CONF_FILE=tmp_path / "nccl.conf")
    assert "NCCL WARN" in (tmp_path / "log").read_text()
