"""The site's own tests in checks/, as results. They run in a process of their own."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from nodeproof.results import SITE, Result, Status

_LONGEST_SECONDS = 3 * 3600
_NO_TESTS = 5


def run_site_tests(site: Path, hosts: Sequence[str], arguments: Sequence[str]) -> list[Result]:
    if not hosts or not (site / "checks").is_dir():
        return []
    with tempfile.TemporaryDirectory(prefix="nodeproof-") as scratch:
        written, chosen = Path(scratch, "results"), Path(scratch, "hosts")
        chosen.write_text("\n".join(hosts))
        own = [f"--own-results={written}", f"--limit=@{chosen}", f"--site={site}", f"--rootdir={site}"]
        command = [
            sys.executable,
            "-m",
            "pytest",
            str(site / "checks"),
            "-q",
            "-p",
            "no:cacheprovider",
            *own,
            *arguments,
        ]
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, timeout=_LONGEST_SECONDS, stdin=subprocess.DEVNULL
            )
            lines = (done.stdout + done.stderr).strip().splitlines()
            trouble = (
                ""
                if done.returncode in (0, 1, _NO_TESTS) and written.exists()
                else " ".join(lines[-4:]) or "pytest failed"
            )
        except subprocess.TimeoutExpired:
            trouble = "they did not finish in time"
        rows = map(json.loads, written.read_text().splitlines() if written.exists() else ())
        results = [
            Result(
                row["host"] or SITE,
                row["check"],
                Status(row["status"]),
                message=row["message"],
                manual=row["status"] == "fail",
            )
            for row in rows
        ]
    if trouble:
        results.append(
            Result(
                SITE,
                "checks",
                Status.UNKNOWN,
                message=f"the site's tests did not run: {trouble}",
                fix="run `pytest checks`",
            )
        )
    return results
