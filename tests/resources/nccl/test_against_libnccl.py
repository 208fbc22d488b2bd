"""The predicted interface against the one that real NCCL logs, in network namespaces that lead nowhere."""

import json
import random
import subprocess
import sys

import pytest

from nodeproof.agent.nccl_settings import Address
from nodeproof.formats.versions import components
from nodeproof.lab.host import as_root
from nodeproof.resources.nccl.predict import Prediction
from nodeproof.transport import bundle
from support import nccl_witness

NAMES = ["0", "eth0", "eth1", "eth10", "ib0", "ibp1s0", "docker0", "virbr0", "br-1f", "lowpan", "bond0", "ens1"]
CASES_PER_NETWORK = 12

# NCCL picks once in a process's life, so each case gets a child of the one that loaded it.
_DRIVER = """\
import ctypes, json, os, subprocess, sys, time
job = json.load(sys.stdin)
subprocess.run(["ip", "-batch", "-"], input=job["links"], text=True, check=True)
def addresses():
    return json.loads(subprocess.check_output([sys.executable, "-", "addresses"], input=job["reader"], text=True))
deadline = time.monotonic() + 60
while True:  # the kernel takes up to a second to notice a link's state
    seen = addresses()
    if all(running == job["running"][name.partition(":")[0]] for name, _, _, running in seen):
        break
    assert time.monotonic() < deadline, seen
ctypes.CDLL(sys.argv[1])
logs = []
for settings in job["cases"]:
    reader, writer = os.pipe()
    if not os.fork():
        os.dup2(writer, 1)
        os.environ.update(settings)
        exec(job["witness"])
    os.close(writer)
    logs.append(os.fdopen(reader).read())
    os.wait()
json.dump({"addresses": seen, "logs": logs}, sys.stdout)
"""


def random_network(rng, bridges_first):
    lines, running = ["link set lo up"], {"lo": True}
    names = rng.sample(NAMES, rng.randint(1, 6))
    if bridges_first:  # or an `ib` interface would nearly always settle the automatic choice
        names = ["docker0", "virbr0", *(name for name in names if not name.startswith(("ib", "docker", "virbr")))]
    for number, name in enumerate(names, 1):
        state = rng.choice(["up", "up", "up", "no carrier", "down"])
        running[name] = state == "up"
        lines.append(f"link add name {name} type veth peer name peer{number}")
        for end in (name, f"peer{number}"):
            lines.append(f"link set dev {end} addrgenmode none")
        lines += [f"link set dev {name} up"] * (state != "down")
        lines += [f"link set dev peer{number} up"] * (state == "up")
        choices = [
            f"10.{number}.0.1/16",
            f"10.9.{number}.1/16",
            f"fd00:{number}::1/64 nodad",
            f"fe80::{number}/64 nodad",
        ]
        choices.append(f"10.{number}.7.1/24 label {name}:alias")
        lines += [f"address add {choice} dev {name}" for choice in rng.sample(choices, rng.randint(0, 3))]
    return "\n".join(lines) + "\n", running


def random_settings(rng, present):
    settings = {}
    if rng.random() < 0.7:
        words = [*present, *present, "eth", "ib", "e", "0", "", " eth0", "eth0:1", "eth0:alias", "^ib0", ":1"]
        flags = rng.choice(["", "", "", "=", "=", "^", "^=", "=^"])
        padding = ["none"] * rng.choice([0, 0, 0, 0, 15, 16])
        settings["NCCL_SOCKET_IFNAME"] = flags + ",".join(padding + rng.choices(words, k=rng.randint(0, 3)))
    if rng.random() < 0.3:
        settings["NCCL_SOCKET_FAMILY"] = rng.choice(["AF_INET", "AF_INET6", "inet6"])
    if rng.random() < 0.2:
        scoped = f"[fe80::9%{rng.choice(present)}]:1"
        settings["NCCL_COMM_ID"] = rng.choice(["10.1.0.9:1", "10.9.0.9:1", "10.2.0.9", "[fd00:2::9]:1", scoped, ""])
    return settings


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("version", nccl_witness.VERSIONS)
def test_the_prediction_is_what_nccl_picks(lab_image, version, seed):
    rng = random.Random(seed)
    links, running = random_network(rng, bridges_first=seed % 3 == 0)
    cases = [{}, *(random_settings(rng, list(running)) for _ in range(CASES_PER_NETWORK))]
    job = {"links": links, "running": running, "cases": cases}
    job |= {"reader": bundle.program("nccl_host"), "witness": nccl_witness.PROGRAM}
    clean = ["env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin"]
    command = as_root(["unshare", "--net", *clean, sys.executable, "-c", _DRIVER, str(nccl_witness.library(version))])
    done = subprocess.run(command, input=json.dumps(job), capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout)
    addresses = [Address(*item) for item in answer["addresses"]]
    for settings, log in zip(cases, answer["logs"], strict=True):
        predicted = Prediction(components(version), settings, addresses).bootstrap
        assert (predicted and predicted[:2]) == nccl_witness.picked(log), (settings, addresses)
