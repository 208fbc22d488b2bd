"""A kind and a live test, added to a copy of the source just as the manual says."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from support.admin import Admin
from support.needs import CHECKOUT


def files_on(page):
    return re.findall(r"(?ms)^```\w+\n# (\S+)\n(.*?)^```", (CHECKOUT / "docs" / page).read_text())


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    copy = tmp_path_factory.mktemp("checkout")
    for name in ("src", "docs", "scripts"):
        shutil.copytree(CHECKOUT / name, copy / name)
    for path, text in (*files_on("own-kinds.md"), *files_on("own-live-tests.md")):
        target = copy / path.replace("kinds/", "src/nodeproof/resources/")
        target.parent.mkdir(exist_ok=True)
        target.write_text(text)
    registry = copy / "src/nodeproof/live/registry.py"
    text = registry.read_text().replace("    JobTest(),\n", "    JobTest(),\n    ReachTest(),\n")
    registry.write_text(text.replace("\n_TESTS", "from nodeproof.live.reach import ReachTest\n\n_TESTS", 1))
    return copy


def python(copy, *arguments):
    env = os.environ | {"PYTHONPATH": str(copy / "src")}
    return subprocess.run([sys.executable, *map(str, arguments)], env=env, capture_output=True, text=True)


def test_both_get_their_place_in_the_manual(extended):
    done = python(extended, extended / "scripts/reference.py")
    assert done.returncode == 0, done.stderr
    assert "the whole job waits for them" in (extended / "docs/kinds/governor.md").read_text()
    assert "(governor.md): CPU frequency governors." in (extended / "docs/kinds/README.md").read_text()
    assert "The governor of every CPU." in (extended / "docs/roles.md").read_text()
    assert "`live.reach`" in (extended / "docs/kinds/other.md").read_text()
    assert "Launchers that use SSH hang" in python(extended, "-m", "nodeproof", "explain", "live.reach").stdout


def test_the_live_test_blames_a_node_and_verifies_an_apply(extended, start_lab, tmp_path):
    lab = start_lab(3)
    admin = Admin(tmp_path, lab.inventory)

    def statuses(*command):
        where = ("--site", tmp_path, "-i", lab.inventory, "--format", "json")
        done = python(extended, "-m", "nodeproof", *command, *where)
        assert done.stdout, done.stderr
        return {r["host"]: r["status"] for r in json.loads(done.stdout)["results"] if r["check"] == "live.reach"}

    admin.declare("files: {/etc/new: {content: x}}", "all", verify=["reach"], serial="100%")
    assert statuses("apply", "--yes") == dict.fromkeys(("head", "cn01", "cn02", "cn03"), "pass")
    lab.run("cn02", "nft insert rule inet filter input iifname != lo ip saddr 10.10.1.0/24 tcp dport 22 reject")
    assert statuses("live", "reach", "-l", "cn*") == {"cn01": "pass", "cn02": "fail", "cn03": "pass"}
    assert set(statuses("live", "reach", "--port", 1).values()) == {"fail"}
