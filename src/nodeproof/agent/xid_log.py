"""The Xid lines of this boot's kernel log. A node without any gives the same answer every night."""

import json
import re
import subprocess
import sys
import time
from typing import Any, Dict, List

_EVENT = re.compile(r"S?Xid \([^)]*\)[^,]*,(?:.*?\b(Fatal)\b)?")
_STAMP = re.compile(r"^\[ *([0-9]+\.[0-9]+)\]", re.MULTILINE)
_FIRST_SECONDS = 10


def _run(*argv: str) -> "subprocess.CompletedProcess[bytes]":
    return subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def _journal(selection: str) -> str:
    try:
        done = _run("journalctl", "--dmesg", "--quiet", "--no-pager", "--output=short-monotonic", selection)
    except FileNotFoundError:
        return ""
    return done.stdout.decode(errors="replace")


def newest_of_each(lines: List[str]) -> List[str]:
    """A failing GPU repeats itself thousands of times."""
    events = ((_EVENT.search(line), line) for line in lines)
    return list(
        {(event.group(0).split(",")[0], event.group(1)): line[:300] for event, line in events if event}.values()
    )


def main() -> None:
    """Takes the window in seconds."""
    window = float(sys.argv[1])
    with open("/proc/uptime") as file:
        uptime = float(file.read().split()[0])
    done = _run("dmesg")
    if done.returncode:
        sys.exit(done.stderr.decode(errors="replace").strip() or "dmesg failed")
    text = done.stdout.decode(errors="replace")
    answer: Dict[str, Any] = {"incomplete": False}
    first = _STAMP.search(text)
    oldest = float(first.group(1)) if first else 0 if text.strip() else uptime
    if oldest > max(_FIRST_SECONDS, uptime - window):  # the ring has overflowed, or was cleared
        text = _journal("--since=-{:.0f}s".format(window)) + text
        answer["incomplete"] = not _journal("--lines=1")
    answer["lines"] = newest_of_each(text.splitlines())
    if answer["lines"]:
        answer["booted"] = round(time.time() - uptime)
    json.dump(answer, sys.stdout, sort_keys=True)
