import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from nodeproof.api import InputError, Site, Status
from support.admin import Admin

ROLE = "sysctl: {net.ipv4.tcp_fin_timeout: '{{ seconds }}'}\nvars: {seconds: 31}"
CHECK = "sysctl.net.ipv4.tcp_fin_timeout"


@pytest.fixture
def site(admin, lab):
    return Site(admin.declare(ROLE).site, inventory=lab.inventory)


def running(lab):
    return lab.run("cn01", "cat /proc/sys/net/ipv4/tcp_fin_timeout").stdout.strip()


def test_check_plan_apply_and_rollback_do_what_the_commands_do(site, admin, lab):
    site = replace(site, limit="cn01", extra_vars={"seconds": 32})
    assert (site.hosts(), site.lint().exit_status) == (["cn01"], 0)
    first = site.check(only="sysctl")
    by_command = admin.check("-l", "cn01", "-e", "seconds=32", "--only", "sysctl")
    assert json.loads(site.report(first, "json"))["results"] == by_command.json["results"]
    assert [(result.check, result.status, result.expected) for result in first.results] == [(CHECK, Status.FAIL, "32")]
    assert {change.check for change in site.plan().changes} == {CHECK}

    for declining in (lambda plan: False, lambda plan: plan.changes):
        assert (site.apply(confirm=declining).exit_status, running(lab)) == (2, "60")
    applied = site.apply(confirm=lambda plan: True)
    assert (applied.exit_status, running(lab), site.saved().results) == (0, "32", applied.results)
    assert any("32" in change.diff for change in site.diff(first.id))
    assert (site.rollback(confirm=lambda plan: True).exit_status, running(lab)) == (0, "60")


def test_live_tests_tickets_and_the_nightly_run(site, admin, tmp_path):
    collective = site.live("collective", backend="tcp")
    assert (collective.exit_status, collective.details["blamed"]["nodes"]) == (0, [])
    log = tmp_path / "job.out"
    log.write_text("cn01:7:9 [0] NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory\n")
    read, settled = site.ticket(log, offline=True), site.ticket([log], live=False)
    assert [run.details["causes"][0]["cause"] for run in (read, settled)] == ["memlock-limit"] * 2
    assert not bool(read.results)
    assert bool(settled.results)
    assert "ibv_reg_mr" in site.report(read)
    admin.write("nodeproof.yml", "nightly: {reports: {html: night.html}}")
    night = site.nightly()
    assert (night.command, night.exit_status) == ("nightly", 1)
    assert CHECK in (admin.site / "night.html").read_text()


def test_the_manuals_example_runs(admin, lab, monkeypatch, capsys):
    [example] = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/api.md").read_text(), re.DOTALL)
    (admin.declare(ROLE).site / "inventory").symlink_to(lab.inventory)
    monkeypatch.chdir(admin.site)
    exec(example, {})
    assert f"cn01 {CHECK}" in capsys.readouterr().out
    assert running(lab) == "31"


@pytest.mark.parametrize(
    ("options", "call", "said"),
    [
        ({"forks": 0}, Site.check, "above 0"),
        ({"timeout": float("nan")}, Site.check, "above 0"),
        ({"extra_vars": {"a": object()}}, Site.hosts, "extra_vars takes"),
        ({}, lambda site: site.check(only="sysctls"), "did you mean 'sysctl'"),
        ({}, lambda site: site.live("port"), "did you mean 'ports'"),
        ({}, lambda site: site.live("ports", backend="tcp"), "the ports test takes no backend"),
        ({}, Site.ticket, "give the job's logs"),
        ({}, Site.saved, "no runs yet"),
    ],
)
def test_bad_input_is_named(tmp_path, options, call, said):
    with pytest.raises(InputError, match=said):
        call(Site(Admin(tmp_path).declare("{}").site, **options))
