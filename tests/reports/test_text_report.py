import pytest

from nodeproof.reports.as_text import TextReport
from nodeproof.results import Change, Result, Run, Status


def test_equal_findings_fold_into_a_range_with_failures_first():
    results = [Result("cn064", "gpu.cuda", Status.WARN, "12", "11")]
    results += [Result(f"cn{number:03}", "gpu.count", Status.FAIL, "8", "7") for number in range(1, 64)]
    results += [Result("cn064", "gpu.count", Status.PASS, "8", "8")]
    lines = TextReport().render(Run("id", "check", 0, results=results)).splitlines()
    assert [line for line in lines if line[:1].isupper()] == ["FAIL cn[001-063] gpu.count", "WARN cn064 gpu.cuda"]
    assert lines[-1] == "65 checks on 64 nodes: 63 fail, 1 warn, 1 pass  (run id)"


def shown(results, **options):
    return TextReport(**options).render(Run("id", "check", 0, results=results)).splitlines()


def test_a_clean_run_is_one_line_that_counts_its_skips():
    results = [Result("a", "gpu.count", Status.PASS), Result("a", "gpu.fabric", Status.SKIP, message="no fabric")]
    assert shown(results) == ["2 checks on 1 node: 1 skip, 1 pass  (run id)"]
    assert "SKIP a gpu.fabric" in shown(results, everything=True)
    assert "SKIP a gpu.fabric" in shown(results[1:])


@pytest.mark.parametrize("check", ["connection", "live", "live.job"])
def test_a_node_that_was_not_read_or_not_tested_is_named(check):
    assert f"SKIP b {check}" in shown([Result("a", "gpu.count", Status.PASS), Result("b", check, Status.SKIP)])


def test_checks_that_are_unknown_for_one_reason_are_one_finding():
    reasons = {"gpu.count": "nvidia-smi hangs", "gpu.ecc": "nvidia-smi hangs", "gpu.xids": "dmesg is denied"}
    results = [Result(host, check, Status.UNKNOWN, check, "", why) for host in "ab" for check, why in reasons.items()]
    results.append(Result("a", "gpu.mig", Status.UNKNOWN, "off", "", "nvidia-smi hangs"))
    headings = [line for line in shown(results) if line.startswith("UNKNOWN")]
    assert headings == ["UNKNOWN a,b gpu.count, gpu.ecc", "UNKNOWN a,b gpu.xids", "UNKNOWN a gpu.mig"]


def test_a_nodes_text_cannot_drive_the_terminal():
    nasty = "\x1b[2J\r\x9b\u202e\udcff"
    run = Run("id", "plan", 0, results=[Result("a", "x", Status.FAIL, nasty, nasty, nasty, nasty)], refusals=[nasty])
    run.changes = [Change("a", nasty, nasty, effect=nasty, error=nasty)]
    text = TextReport().render(run)
    assert text.replace("\n", "").isprintable()
    assert r"\x1b[2J" in text


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [("pass warn waived skip", 0), ("pass unknown", 3), ("unknown fail", 1), ("skip", 3), ("", 3)],
)
def test_exit_status(statuses, expected):
    assert (
        Run("id", "check", 0, results=[Result("a", "x", Status(s)) for s in statuses.split()]).exit_status == expected
    )


def test_a_rollback_that_is_yet_to_be_confirmed_speaks_of_no_checks_and_shows_values_with_spaces():
    value, file = (f"--- {path}\n+++ {path}\n-1 2\n+3\t4\n" for path in ("/proc/sys/net/range", "/etc/fstab"))
    run = Run("id", "rollback", 0, changes=[Change("a", "sysctl.x", value), Change("a", "files.x", file)])
    lines = TextReport().render(run).splitlines()
    assert [line for line in lines if line.startswith("  +3")] == ["  +3 4", "  +3\t4"]
    assert lines[-1] == "2 changes on 1 node: 2 planned  (run id)"
