"""How large the HTML report is, and how soon Chromium can use it. With --picture, the README's picture.

All nodes and findings here are invented.
"""

import argparse
import os
import random
import shutil
import statistics
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from nodeproof.history.comparison import comparison_of
from nodeproof.history.store import History
from nodeproof.live.blame import round_robin
from nodeproof.reports import render
from nodeproof.results import Result, Run, Status, unreachable

FIRST_NIGHT, DAY, NIGHTS = 1_790_820_000, 86_400, 30
SUBJECTS = ("sysctl", "limits", "firewall", "network", "rdma", "gpu", "nccl", "packages", "mounts", "services")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PORTS = "sysctl.net.ipv4.ip_local_port_range"
FAULTS = [
    # Nights, nodes, status, check, expected, found, why, fix.
    ([29], range(17, 25), "fail", PORTS, "2048 65000", "32768 60999", "/etc/sysctl.d/99-vendor.conf:4 overrides the role's value", "nodeproof apply"),  # noqa: E501
    ([9, 10, 18, 29], [7], "fail", "rdma.mlx5_2.rate", ">= 400 Gb/s", "100 Gb/s", "mlx5_2 port 1 trained at 1X, not 4X", "reseat or replace the cable"),  # noqa: E501
    ([29], [7], "fail", "live.collective", "as fast as its peers", "this node is slow", "11.2 GB/s between cn001 and cn007, under 37", ""),  # noqa: E501
    (range(26, 29), range(41, 45), "fail", "limits.memlock", "unlimited", "8192", "slurmd's own limit is 8192 KiB", "nodeproof apply"),  # noqa: E501
    ([3, 4, *range(23, 30)], [31], "fail", "gpu.count", "8", "7", "GPU 0000:9a:00.0 has fallen off the bus", "power-cycle the node"),  # noqa: E501
    ([14], range(1, 13), "fail", "mounts./scratch", "mounted", "stale", "stale file handle", "mount it again"),
    (range(30), [63, 64], "waived", "gpu.driver", ">=570", "550.54.15", "kept for a thesis run", ""),
]  # fmt: skip


def ordinary_night(night):
    hosts = [f"cn{number:03}" for number in range(1, 65)]
    run = Run(f"night-{night + 1}", "nightly", FIRST_NIGHT + night * DAY, "root")
    for number, host in enumerate(hosts, 1):
        if number == 52 and night in (6, 20, 21, 29):
            run.results.append(unreachable(host, "no answer on port 22 within 10 s", "see whether it is powered on"))
            continue
        found = {f"{subject}.all": Result(host, f"{subject}.all", Status.PASS) for subject in SUBJECTS}
        if number <= 16 or night == (27 if number <= 40 else 28):
            found["live.collective"] = Result(host, "live.collective", Status.PASS)
        for nights, nodes, status, check, *evidence in FAULTS:
            if number in nodes:
                bad = Result(host, check, Status(status), *evidence)
                found[check] = bad if night in nights else Result(host, check, Status.PASS, evidence[0], evidence[0])
        run.results += found.values()
    waiver = {"check": "gpu.driver", "hosts": "cn[063-064]", "reason": "kept for a thesis run", "matched": 2}
    run.details["waivers"] = [waiver | {"expires": "2026-11-05", "days_left": 6}]
    run.details["pairs"] = pairs(hosts[:16], slow="cn007", rounds=15)
    return run


def pairs(hosts, slow, rounds):
    draw = random.Random(0)
    return [
        {
            "check": "live.collective",
            "nodes": list(pair),
            "bandwidth_gbs": draw.gauss(11.4 if slow in pair else 46.2, 0.5),
            "error": "",
        }
        for _, played in zip(range(rounds), round_robin(hosts), strict=False)
        for pair in played
    ]


def large_night(nodes, failures):
    """Each node fails that many of its 60 checks, with evidence that is its own."""
    draw, run = random.Random(failures), Run("large", "nightly", FIRST_NIGHT)
    hosts = [f"cn{number:04}" for number in range(nodes)]
    checks = [f"{subject}.setting_{number}" for subject in SUBJECTS for number in range(6)]
    for host in hosts:
        failing = draw.sample(checks, failures)
        for check in checks:
            own = draw.randbytes(8).hex()
            evidence = "the role's value", own, f"/etc/{own}.conf:12 on {host} overrides it", f"remove /etc/{own}.conf"
            run.results.append(
                Result(host, check, Status.FAIL, *evidence) if check in failing else Result(host, check, Status.PASS)
            )
    run.details["pairs"] = pairs(hosts, slow=hosts[7], rounds=2)
    return run


def picture(browser, scratch, path):
    history = History(scratch)
    for night in range(NIGHTS):
        history.save(run := ordinary_night(night))
    (file := scratch / "report.html").write_text(render("html", run, comparison_of(run, history)), encoding="utf-8")
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.goto(file.as_uri())
    bottom = page.locator("#findings").bounding_box()["y"]
    page.screenshot(path=path, full_page=True, clip={"x": 0, "y": 0, "width": 1280, "height": bottom - 4})


def seconds_to_open(browser, file):
    """From navigation to the first frame after the page's script has run: wall time, and the renderer's CPU time."""
    page = browser.new_page()
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable")
    page.goto(file.as_uri())
    painted = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
    milliseconds = page.evaluate(painted)
    metrics = {metric["name"]: metric["value"] for metric in devtools.send("Performance.getMetrics")["metrics"]}
    page.close()
    return milliseconds / 1000, metrics["ProcessTime"]


def measure(browser, scratch, nodes):
    print("| Failures on each node | Size | Opens in | Renderer's CPU time | Load |\n|---|---|---|---|---|")
    for failures in (1, 5, 30):
        run = large_night(nodes, failures)
        html = render("html", run, comparison_of(run, History(scratch)))
        size = (file := scratch / "report.html").write_bytes(html.encode())
        wall, cpu = map(statistics.median, zip(*(seconds_to_open(browser, file) for _ in range(3)), strict=True))
        print(
            f"| {failures} | {size / 1e6:.2f} MB | {wall:.2f} s | {cpu:.2f} s | {os.getloadavg()[0]:.1f} |", flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000)
    parser.add_argument("--picture", type=Path, metavar="PNG")
    options = parser.parse_args()
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as scratch:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        if options.picture:
            picture(browser, Path(scratch), options.picture)
        else:
            measure(browser, Path(scratch), options.nodes)


if __name__ == "__main__":
    main()
