from datetime import date, timedelta

import pytest


def waive(admin, expires="2099-01-31", check="files.*", hosts="here"):
    admin.write("waivers.yml", f"- check: {check}\n  hosts: {hosts}\n  reason: known\n  expires: {expires}\n")


def test_a_waived_failure_stays_visible_and_is_not_applied(local):
    local.write("flag", "bad")
    waive(local, date.today())
    result = (checked := local.check()).result("files")
    assert (checked.status, result.status, result.actual) == (0, "waived", "other content")
    assert f"waived until {date.today()}: known" in local.text("check").stdout
    assert (checked.json["waivers"][0]["days_left"], checked.json["waivers"][0]["matched"]) == (0, 1)
    assert local.plan().changes == []


def test_an_expired_waiver_fails_again(local):
    local.write("flag", "bad")
    waive(local, date.today() - timedelta(1))
    checked = local.check()
    assert checked.status == 1
    assert "its waiver expired on" in checked.result("files").message


@pytest.mark.parametrize(("check", "hosts"), [("files.*", "here"), ("flies.*", "here"), ("files.*", "retired")])
def test_a_waiver_that_matches_nothing_is_reported(local, check, hosts):
    waive(local, check=check, hosts=hosts)
    checked = local.check()
    assert (checked.status, checked.result("waivers").status) == (0, "warn")
    assert "waivers.yml:1 matches nothing" in checked.result("waivers").message


def test_a_narrowed_run_cannot_tell_that_a_waiver_matches_nothing(local):
    waive(local, check="gpu.count")
    assert local.check("--only", "files").wrong == []


@pytest.mark.parametrize(
    "written",
    [
        "2099-01-31",
        "2099/1/31",
        "31.01.2099",
        "1/31/2099",
        "31 Jan 2099",
        "January 31st, 2099",
        "20990131",
        "2099-01-31T10:00:00Z",
    ],
)
def test_spellings_of_a_date(local, written):
    waive(local, written)
    assert local.check().json["waivers"][0]["expires"] == "2099-01-31"


@pytest.mark.parametrize(
    ("written", "cause"),
    [("01/02/2099", "could be 2099-01-02 or 2099-02-01"), ("never", "not a date"), ("1/2/99", "not a date")],
)
def test_a_doubtful_date_is_refused(local, written, cause):
    waive(local, written)
    outcome = local.text("check")
    assert outcome.status == 2
    assert "waivers.yml:4" in outcome.stderr
    assert cause in outcome.stderr
