import json
import os
from pathlib import Path

from pyinfra import host
from pyinfra.api import operation
from pyinfra.facts.server import Sysctl
from pyinfra.operations import apt, files, server

WORK = json.loads(Path("work.json").read_text())


@operation()
def sysctls():
    """server.sysctl asks the node once for each key."""
    if host.get_fact(Sysctl, keys=list(WORK["sysctls"])) != WORK["sysctls"]:
        yield f"sysctl -p {WORK['persisted']}"


apt.packages(name="packages", packages=WORK["packages"], no_recommends=True)
for path in WORK["files"]:
    files.put(name=path, src=f"files{path}", dest=path, mode="644", create_remote_dir=False)
if os.environ.get("SYSCTLS_AT_ONCE"):
    sysctls(name="sysctls")
else:
    for key, value in WORK["sysctls"].items():
        server.sysctl(name="sysctls", key=key, value=value)
