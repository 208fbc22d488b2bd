import json
from pathlib import Path

WORK = json.loads(Path("work.json").read_text())


def test_node(host, record_property):
    """One test for each node, so that only one worker connects to it."""
    wrong = []
    if not all(host.package(name).is_installed for name in WORK["packages"]):
        wrong.append("packages")
    for path in WORK["files"]:
        if (host.file(path).content_string, host.file(path).mode) != (Path(f"files{path}").read_text(), 0o644):
            wrong.append(path)
    running = host.check_output(f"sysctl -n {' '.join(WORK['sysctls'])}")
    if [int(value) for value in running.split()] != list(WORK["sysctls"].values()):
        wrong.append("sysctls")
    record_property(host.backend.hostname, " ".join(wrong))
    assert not wrong
