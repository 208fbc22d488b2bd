"""What a site adds to a node is its own, and a site that is read-only adds nothing."""

import json

import pytest

from support.admin import Admin
from support.changes import content

LEDGER = "/var/lib/nodeproof/added.json"


@pytest.fixture(scope="module")
def fleet(start_module_lab):
    return start_module_lab()


@pytest.fixture
def lab(fleet):
    fleet.run("cn01", "rm -rf /var/lib/nodeproof /etc/of-*")
    return fleet


@pytest.fixture
def site(lab, tmp_path):
    def at(directory, name, *files):
        admin = Admin(tmp_path / directory, lab.inventory)
        admin.write("nodeproof.yml", f"name: {name}" if name else "{}")
        wanted = {f"/etc/of-{file}": {"content": "x"} for file in files} | {"/etc/hostname": {}}
        return admin.declare(json.dumps({"files": wanted}), "cn01")

    return at


def leftovers(admin):
    return [result.check for result in admin.plan().results if result.check.startswith("prune.")]


@pytest.mark.parametrize(("first", "second"), [("one", "other"), ("one", None)])
def test_two_sites_leave_each_others_files_and_applies_alone(lab, site, first, second):
    own_run = site("a", first, "a").apply().json["run"]
    site("b", second, "b").apply("--prune")
    assert leftovers(site("a", first, "a")) == leftovers(site("b", second, "b")) == []
    assert leftovers(site("colleague", first)) == ["prune.files./etc/of-a"]
    assert site("colleague", first).run("rollback --yes").json["rolls_back"] == own_run
    assert (content(lab, "cn01", "/etc/of-a"), content(lab, "cn01", "/etc/of-b")) == (None, "x")


def test_what_names_no_site_is_pruned_as_before_and_by_a_named_site_only_with_its_history(lab, site):
    site("a", None, "a").apply()
    assert "site" not in json.loads(content(lab, "cn01", LEDGER))["items"][0]
    assert leftovers(site("colleague", None)) == leftovers(site("a", "named-since")) == ["prune.files./etc/of-a"]
    assert leftovers(site("stranger", "other")) == []


def test_a_read_only_site_changes_nothing_whatever_its_roles_say(lab, site):
    site("a", "one", "a").apply()
    admin = site("a", "one", "a", "b")
    admin.write("nodeproof.yml", "name: one\nread_only: true")
    assert len(admin.plan().changes) == 1
    for command in ("apply --yes", "rollback --yes"):
        refused = admin.run(command)
        assert refused.status == 2
        assert "read-only" in refused.json["refusals"][0]
    assert (content(lab, "cn01", "/etc/of-a"), content(lab, "cn01", "/etc/of-b")) == ("x", None)
