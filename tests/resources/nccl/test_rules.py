"""The pure parts: NCCL's rules, the login's files, and a job's own settings."""

import ipaddress
import json

import pytest

from nodeproof import probe
from nodeproof.agent.nccl_settings import listed
from nodeproof.facts import Facts
from nodeproof.formats import environment
from nodeproof.formats.rdma_devices import Gid
from nodeproof.resources.kind import Fleet, Node, Role
from nodeproof.resources.nccl import Nccl
from nodeproof.resources.nccl.predict import number, pick_gid_index
from nodeproof.resources.nccl.spec import NcclSpec

OLD, NEW = (2, 20, 5), (2, 21, 5)


def table(**addresses):
    """Each address as RoCE v1 at its index, and v2 at the next."""
    slots = [(int(name[2:]), ipaddress.ip_address(text)) for name, text in addresses.items()]
    return [Gid(index + step, address, step + 1) for index, address in slots for step in (0, 1)]


USUAL = table(at0="fe80::1", at2="10.0.0.1", at4="fd00::1", at6="10.1.0.1")


@pytest.mark.parametrize(
    ("gids", "settings", "version", "index"),
    [
        (USUAL, {}, OLD, 0),
        (USUAL, {}, NEW, 3),
        (USUAL, {"GID_INDEX": "-1"}, OLD, -1),
        (USUAL, {"GID_INDEX": "77"}, NEW, 77),
        (USUAL, {"ROCE_VERSION_NUM": "1"}, NEW, 2),
        (USUAL, {"ADDR_FAMILY": "AF_INET6"}, NEW, 5),
        (USUAL, {"ADDR_RANGE": "10.1.0.0/16"}, NEW, 7),
        (USUAL, {"ADDR_RANGE": "10.1.0.1"}, NEW, 3),
        (USUAL, {"ADDR_RANGE": "10.7.0.0/16"}, NEW, 0),
        (USUAL[:3], {}, NEW, 2),
        (USUAL[:2], {}, NEW, 0),
        (table(at0="10.0.0.1", at4="fe80::1"), {"ADDR_FAMILY": "AF_INET6"}, NEW, 2),
        (table(at8="10.0.0.1"), {}, NEW, 9),
    ],
)
def test_gid_index(gids, settings, version, index):
    assert pick_gid_index(gids, {f"NCCL_IB_{name}": value for name, value in settings.items()}, version) == index


@pytest.mark.parametrize(("text", "value"), [("", 7), ("010", 8), ("0x10", 16), ("-1", -1), ('"3"', 0), ("3 # v2", 3)])
def test_numbers_are_read_as_c_reads_them(text, value):
    assert number({"X": text}, "X", 7) == value


@pytest.mark.parametrize(
    ("selection", "version", "selected"),
    [
        ("mlx5_1:2", NEW, False),
        ("mlx5_1:01", NEW, True),
        ("=mlx5_1:1:0:1", (2, 30, 7), True),
        ("mlx5_1::0", (2, 30, 7), True),
        ("mlx5_1:", NEW, False),
        ("^mlx5_1:2", NEW, True),
    ],
)
def test_ports_in_a_list(selection, version, selected):
    assert listed(selection, "mlx5_1", 1, version=version) == selected


@pytest.mark.parametrize(
    ("script", "values"),
    [
        ('export NCCL_X="a b" # why\nexport OTHER=$(date)', ["a b"]),
        ("export NCCL_X=^lo,docker;", ["^lo,docker"]),
        ("# export NCCL_X=1\necho $NCCL_X", []),
        ("if true; then\nexport NCCL_X=1\nfi\nexport NCCL_X=2", [None, "2"]),
        ("f() {\n  export NCCL_X=1\n}\nif a; then b; fi\nexport NCCL_X=2", [None, "2"]),
        ('[ -z "$PS1" ] && return\nexport NCCL_X=1', [None]),
        ("test -d /x && export NCCL_X=1", [None]),
        ('export NCCL_X="${NCCL_X:-1}"', [None]),
        ("export NCCL_X=1\nunset NCCL_X", ["1", None]),
    ],
)
def test_shell_profiles(script, values):
    assert [value for _, _, value in environment.shell_profile(script, "NCCL_")] == values


def test_pam_env_conf():
    text = '#A DEFAULT=0\nA DEFAULT=1\nB OVERRIDE="x y"\nC DEFAULT=${HOME}\nD DEFAULT=1 OVERRIDE=${E}\n'
    assert list(environment.pam_env_conf(text)) == [(2, "A", "1"), (3, "B", "x y"), (4, "C", None), (5, "D", None)]


def judged_with(job_env):
    def printed(value):
        return {"status": 0, "stdout": json.dumps(value), "stderr": ""}

    addresses = [["virbr0", "192.168.122.1", 24, True], ["ens1", "10.0.0.1", 24, True]]
    answers = {probe.script("nccl_host", "addresses"): printed(addresses)}
    answers[probe.script("cuda", "nccl")] = printed({"version": 22803, "path": "libnccl.so.2"})
    node = Node("cn01", Role(), Facts({}, answers), Fleet({}, (), job_env=job_env))
    for batch in Nccl().collect(NcclSpec(), node):
        for asked in batch:
            answers.setdefault(asked, {"error": "absent"})
    return next(each.verdict for each in Nccl().judge(NcclSpec(), node) if each.check == "nccl.interface")


def test_a_jobs_own_settings_and_version_are_judged():
    assert judged_with({}).actual == "ens1"
    assert judged_with({"NCCL_VERSION": "2.10.3+cuda11.3"}).actual == "virbr0 (192.168.122.1)"
    verdict = judged_with({"NCCL_SOCKET_IFNAME": "eth0"})
    assert verdict.status == "fail"
    assert verdict.fix.startswith("set NCCL_SOCKET_IFNAME==ens1 in the job's environment")


def test_a_comm_id_by_name_is_unknown():
    assert judged_with({"NCCL_COMM_ID": "head.example:1"}).status == "unknown"
