import pytest

from nodeproof.resources import KINDS
from support.admin import Admin

KIND = """
from nodeproof import probe
from nodeproof.resources.kind import Kind
from nodeproof.resources.verdict import Finding, failed, passed


class Marker(Kind):
    key = "marker"
    schema = str

    def collect(self, spec, node):
        yield [probe.value(spec)]

    def judge(self, spec, node):
        text = node.facts.value(spec)
        yield Finding("marker.size", "1", passed(text) if int(text) == 1 else failed(text, "it is not 1", "edit it"))
"""


@pytest.fixture
def local(tmp_path):
    yield Admin(tmp_path).declare(f"{{marker: {tmp_path}/mark, files: {{{tmp_path}/mark: {{}}}}}}")
    KINDS.pop("marker", None)


def test_a_kind_from_the_sites_own_file(local):
    local.write("kinds/marker.py", KIND)
    for text, status in (("1", 0), ("2", 1)):
        local.write("mark", text)
        checked = local.check()
        assert (checked.status, checked.result("marker.size").actual) == (status, text)


def test_a_kind_from_an_entry_point(local, monkeypatch):
    local.write("installed/site_marker.py", KIND)
    local.write("installed/site_marker-1.dist-info/METADATA", "Name: site_marker\nVersion: 1\n")
    local.write(
        "installed/site_marker-1.dist-info/entry_points.txt", "[nodeproof.kinds]\nmarker = site_marker:Marker\n"
    )
    monkeypatch.syspath_prepend(local.site / "installed")
    local.write("mark", "1")
    assert local.check().result("marker.size").status == "pass"


def test_a_judge_that_crashes_costs_only_its_own_result(local):
    local.write("kinds/marker.py", KIND)
    local.write("mark", "not a number")
    checked = local.check()
    assert (checked.status, checked.result("marker").status, checked.result("files").status) == (3, "unknown", "pass")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def (", "marker.py:1: not valid Python"),
        ("\nimport no_such_module", "marker.py:2: this kind does not load: No module named"),
        ("x = 1", "defines no subclass of Kind"),
        (KIND.replace('"marker"', '"sysctl"'), "the key 'sysctl' is taken"),
    ],
)
def test_a_broken_kind_is_bad_input(local, source, cause):
    local.write("kinds/marker.py", source)
    outcome = local.text("check")
    assert (outcome.status, cause in outcome.stderr) == (2, True)
