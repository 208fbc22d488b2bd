"""The hunt's tally. It is made from the tests' reports, which pytest-xdist brings back from its workers."""


def write(terminalreporter):
    reports = [*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")]
    verdicts = [
        value for report in reports if report.when == "call" for key, value in report.user_properties if key == "hunt"
    ]
    if not verdicts:
        return

    # A fault that ran with several seeds counts by its worst verdict.
    order = ["check", "live job", "live collective", None]
    verdicts.sort(key=lambda verdict: (order.index(verdict["found_by"]), not verdict["as_fail"]))
    faults = {verdict["fault"]: verdict for verdict in verdicts}

    def tell(label, holds):
        names = sorted(name for name, verdict in faults.items() if holds(verdict))
        terminalreporter.write_line(f"{len(names):3} {label}" + (f": {', '.join(names)}" if names else ""))

    terminalreporter.section(f"{len(faults)} faults that made a real job fail")
    tell("found by check alone", lambda verdict: verdict["found_by"] == "check")
    tell("needed live job", lambda verdict: verdict["found_by"] == "live job")
    tell("needed live collective", lambda verdict: verdict["found_by"] == "live collective")
    tell("falsely passed", lambda verdict: not verdict["found_by"])
    terminalreporter.write_line(f"{sum(verdict['as_fail'] for verdict in faults.values()):3} found as fail")
    tell("found only as unknown", lambda verdict: verdict["found_by"] and not verdict["as_fail"])
