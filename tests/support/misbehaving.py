"""Ways for a lab node to misbehave, and a controller that a test can outlive."""

import json
import os
import signal
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

from support.admin import Admin, Outcome

OUTER_SECONDS = 900
SYSTEM_SSH = "-oIdentityAgent=/dev/null"
"""An argument for ssh that Fabric cannot honour."""

CRASH = "[ -e /lab/init ] && { trap '' HUP PIPE; kill -KILL -1; /usr/sbin/sshd -E /var/log/sshd.log; }"
"""A namespace node's reboot: every process but its first dies, and sshd starts again."""
GO_DARK = "nft insert rule inet filter input tcp dport 22 drop; nft 'add chain inet filter out { type filter hook output priority 0; policy drop; }'"  # noqa: E501
HANG_DATA = """
mknod /dev/fuse c 10 229; mkdir -p /data; exec 9<>/dev/fuse
python3 -c 'import ctypes as c; exit(c.CDLL(None).mount(b"x", b"/data", b"fuse", 0, b"fd=9,rootmode=40000,user_id=0,group_id=0"))' || exit
setsid sleep infinity >/dev/null 2>&1 </dev/null &
"""  # noqa: E501
"""A FUSE mount whose daemon never answers."""
TMP = {
    "read-only-tmp": "mount -t tmpfs -o ro tmp /tmp && ! touch /tmp/x",
    "full-tmp": "mount -t tmpfs -o size=4k,nr_inodes=2 tmp /tmp && ! cat /dev/zero > /tmp/x && ! touch /tmp/y",
    "noexec-tmp": "mount -t tmpfs -o noexec tmp /tmp && cp /bin/true /tmp && ! /tmp/true",
}
_GERMAN = {
    "libc": ("No such file or directory", "Datei oder Verzeichnis nicht gefunden"),
    "sudoers": ("a password is required", "Ein Passwort ist notwendig"),
}


def account(shell="/bin/bash", sudoers="ALL=(ALL) NOPASSWD: ALL", defaults="env_reset"):
    """A script that adds the user `admin`."""
    rules = f"admin {sudoers}\\nDefaults:admin {defaults}\\n"
    return f"useradd -m -s {shell} -p '*' admin && printf '{rules}' > /etc/sudoers.d/admin"


def in_german():
    """A script that makes every login German. The image has no translations, so it brings two sentences."""
    lines = ["cp -r /usr/lib/locale/C.utf8 /usr/lib/locale/de_DE.utf8", "mkdir -p /usr/share/locale/de/LC_MESSAGES"]
    for domain, (english, german) in _GERMAN.items():
        header = struct.pack("<11I", 0x950412DE, 0, 1, 28, 36, 0, 44, len(english), 44, len(german), 45 + len(english))
        octal = "".join(f"\\{byte:03o}" for byte in header + f"{english}\0{german}\0".encode())
        lines.append(f"printf '{octal}' > /usr/share/locale/de/LC_MESSAGES/{domain}.mo")
    return " && ".join([*lines, "echo LANG=de_DE.UTF-8 >> /etc/environment"])


def false_agent(lie, python="/usr/bin/python3"):
    """A program to be used as a node's Python. `lie` is the body of false_agent's function, or `at_random(...)`."""
    body = textwrap.indent(textwrap.dedent(lie), "    ")
    own = f"def lie(function, arguments, value):\n{body}\n    return value"
    own = f"lie = {lie}" if lie.startswith("at_random") else own
    return f"#!{python} -ISB\n{Path(__file__).with_name('false_agent.py').read_text()}\n{own}\nserve(lie)\n"


def liar(lab, node, name, lie):
    """Puts a false agent on the node, and gives the inventory variables that choose it."""
    lab.run(node, f"cat > /lab/python-{name} && chmod 755 /lab/python-{name}", false_agent(lie))
    return {"ansible_python_interpreter": f"/lab/python-{name}"}


def admin_of(site, ssh_config, hosts):
    """At a site whose inventory is `hosts`, each with its variables."""
    admin = Admin(site, site / "inventory.yml")
    admin.write("inventory.yml", json.dumps({"all": {"hosts": hosts}}))
    admin.options += ["-F", ssh_config]
    return admin


def run_apart(admin, command, *more, through=()):
    """In a process of its own, which fails the test rather than hang it. `through` comes first on its command line."""
    words = [*through, sys.executable, "-m", "nodeproof", *command.split(), *admin.options, "--format", "json", *more]
    pipe, env = subprocess.PIPE, os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "SSH_AUTH_SOCK": ""}
    with subprocess.Popen(list(map(str, words)), stdout=pipe, stderr=pipe, text=True, env=env, process_group=0) as run:
        try:
            stdout, stderr = run.communicate(timeout=OUTER_SECONDS)
        except BaseException:
            os.killpg(run.pid, signal.SIGKILL)
            raise
    return Outcome(run.returncode, stdout, stderr)


def statuses(outcome, host):
    return {result.check: result.status for result in outcome.results if result.host == host}


def why_lost(outcome, host):
    """The message of a node's one result, which says that nothing is known of it."""
    assert statuses(outcome, host) == {"connection": "unknown"}
    result = outcome.result("connection", host)
    assert result.fix
    return result.message


def on_one_core():
    """For `through`: the controller then forks no workers."""
    return ["taskset", "--cpu-list", max(os.sched_getaffinity(0))]
