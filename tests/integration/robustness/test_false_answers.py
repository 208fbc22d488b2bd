"""A node's answer is data. False agents, all on one real node, tell their lies in one run."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest
from prometheus_client.parser import text_string_to_metric_families

from nodeproof import reports
from support import misbehaving as bad
from support.admin import nodeproof
from support.misbehaving import statuses, why_lost

ROLE = """
    sysctl: {net.ipv4.ip_local_port_range: 2048 65000}
    files: {/etc/hostname: {content: "cn01\\n"}}
    commands: {named: {check: hostname, output: cn01, timeout: 600}}
"""
LEDGER = "/var/lib/nodeproof/added.json"
FILE = {"target": "/x", "mode": 0o644, "uid": 0, "gid": 0, "owner": "root", "group": "root"}
ADDED = {"check": "files./x", "playbook": "other.yml", "disruption": "live", "cuts_access": False, "secret": False}
ADDED |= {"type": "file", "created": True, "validate": [], "digest": "0"}
MARKUP = '=cmd|calc\x1b]0;title\x07\x9b2J\r<script>alert(1)</script>]]>"} 1\nforged 1\udcff {{ 7*7 }} {0.x} %s'


def on(function, lie):
    return f"if function == {function!r}: return {lie}"


def answering(answers):
    return f"return with_answers(arguments, value, {answers!r})"


def with_ledger(items, files=()):
    return answering({LEDGER: {"text": json.dumps({"format": 1, "items": items})}, **dict(files)})


NO_AGENT_SAYS_THAT = {
    "no-identity": on("server.hello", "None"),
    "no-kernel": on("server.hello", "{k: v for k, v in value.items() if k != 'kernel'}"),
    "nul-hostname": on("server.hello", r"dict(value, hostname='a\0b')"),
    "long-hostname": on("server.hello", "dict(value, hostname='a' * 200_000)"),
    "false-uid": on("server.hello", "dict(value, uid=False)"),
    "nan-time": on("server.hello", "dict(value, time=float('nan'))"),
    "huge-number": on("server.hello", """b'{"value":' + b'9' * 100_000 + b'}'"""),
    "deep": on("server.hello", """b'{"value":' + b'[' * 200_000 + b']' * 200_000 + b'}'"""),
    "bare-list": on("server.hello", """b'["error", "value"]'"""),
    "too-few": on("probes.answer_all", "value[1:]"),
    "no-text": answering({"/etc/hostname": FILE}),
    "empty-answer": answering({"/etc/hostname": {}}),
    "surrogate": answering({"/etc/hostname": FILE | {"text": "\ud800"}}),
    "huge-mode": answering({"/etc/hostname": FILE | {"text": "", "mode": 1 << 80}}),
    "listed-text": answering({"/proc/self/mounts": {"text": []}}),
}
DAMAGED_LEDGERS = {
    "ledger-numbers": with_ledger([1, 2]),
    "ledger-gaps": with_ledger([{"path": "/x"}]),
    "ledger-lists": with_ledger([ADDED | {"path": ["/x"]}]),
    "ledger-surrogate": with_ledger([ADDED | {"path": "/\ud800"}]),
    "ledger-deep": answering({LEDGER: {"text": "[" * 200_000}}),
}
UNFIT_PATHS = [
    "../../../../escaped",
    "/../../escaped",
    "/a/../b",
    "/",
    "",
    "/" + "n" * 300,
    "/f/below",
    "/\x1b[2J/../x",
]
OTHERS = {
    "markup": (
        f"if function == 'server.hello': return dict(value, hostname={MARKUP!r})\n"
        "if 'probes' in arguments:\n"
        f"    return [dict(a, stdout={MARKUP!r}, stderr={MARKUP!r}, status=1) if 'stdout' in a else a for a in value]"
    ),
    "markup-error": on("probes.answer_all", f"json.dumps({{'error': {MARKUP!r} + 'x' * 1_000_000}}).encode()"),
    "paths": with_ledger(
        [ADDED | {"path": path} for path in ["/f", *UNFIT_PATHS]],
        {path: FILE | {"text": "planted", "mode": 0o4755, "owner": "\x1b[2J"} for path in ["/f", *UNFIT_PATHS]},
    ),
    "dense": on("probes.answer_all", """b'{"value":[' + b'[],' * 10_000_000 + b'[]]}'"""),
}


@pytest.fixture(scope="module")
def admin(start_module_lab, tmp_path_factory):
    lab, lies = start_module_lab(), NO_AGENT_SAYS_THAT | DAMAGED_LEDGERS | OTHERS
    hosts = {name: bad.liar(lab, "cn01", name, lie) | {"ansible_host": "cn01"} for name, lie in lies.items()}
    site = tmp_path_factory.mktemp("controller") / "a/b/c/site"
    return bad.admin_of(site, lab.ssh_config, hosts | {"cn01": {}}).declare(ROLE)


@pytest.fixture(scope="module")
def run(admin):
    # One sshd, whose MaxStartups is 10.
    return bad.run_apart(admin, "plan", "--export", admin.site / "image", "--timeout", 600, "-f", 8)


def test_the_run_ends_as_usual_and_the_healthy_node_passes(run):
    assert run.status == 1, run.stderr
    assert set(statuses(run, "cn01").values()) == {"pass"}


@pytest.mark.parametrize("host", NO_AGENT_SAYS_THAT)
def test_a_misshapen_answer_costs_that_nodes_result(run, host):
    assert why_lost(run, host).startswith("the node's answer cannot be read (")


def test_an_answer_that_would_swell_is_not_parsed(run):
    assert why_lost(run, "dense") == "the node's answer is too large: over 4,194,304 items"


def test_an_error_is_cut_short(run):
    assert 1000 < len(why_lost(run, "markup-error")) < 20_000


@pytest.mark.parametrize("host", DAMAGED_LEDGERS)
def test_a_damaged_ledger_costs_no_check(run, host):
    assert statuses(run, host) == statuses(run, "cn01")


def test_only_plain_paths_are_exported_and_only_below_the_directory(admin, run):
    written = {path: path.stat().st_mode for path in admin.site.parents[3].rglob("*") if path.is_file()}
    planted = {path: mode & 0o7777 for path, mode in written.items() if path.read_bytes() == b"planted"}
    assert planted == {admin.site / "image.hosts/paths/f": 0o755}
    assert run.stderr.count("cannot be part of a tree") == len(UNFIT_PATHS)
    assert "\x1b" not in run.stderr


@pytest.mark.parametrize("form", reports.FORMATS)
def test_a_report_shows_a_nodes_words_and_does_not_obey_them(admin, run, form):
    assert "<script>" in run.result("commands.named", "markup").message + why_lost(run, "markup-error")
    report = nodeproof("report", "--site", admin.site, "--format", form)
    assert report.status in (0, 1, 2, 3)
    assert "markup" in report.stdout
    assert not set("\x1b\x07\x9b") & set(report.stdout)
    if form == "html":
        assert "<script>alert" not in report.stdout
    elif form == "csv":
        assert not [cell for row in csv.reader(io.StringIO(report.stdout)) for cell in row if cell.startswith("=")]
    elif form == "junit":
        assert not list(ElementTree.fromstring(report.stdout).iter("script"))
    elif form == "prometheus":
        assert all(each.name.startswith("nodeproof_") for each in text_string_to_metric_families(report.stdout))
