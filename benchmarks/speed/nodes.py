"""Lab nodes made ready for the work: set right or drifted, and inspected, all without SSH."""

import base64
import os
import shlex
from concurrent.futures import ThreadPoolExecutor

from nodeproof.lab.blueprint import HEAD
from nodeproof.lab.cluster import Lab

from .work import FILES, PACKAGES, PERSISTED, Drift, NotDone, Work, tenfold

# The nodes offer one choice of each, so every client uses the same. paramiko knows curve25519 by its older name.
_SSHD = """\
KexAlgorithms curve25519-sha256,curve25519-sha256@libssh.org
Ciphers aes128-ctr
MACs hmac-sha2-256
Compression no
Subsystem sftp internal-sftp
"""

_BUILD_PACKAGES = f"""
set -e; mkdir -p /srv/repo; cd /srv/repo
for name in {" ".join(PACKAGES)}; do
    mkdir -p /tmp/$name/DEBIAN /tmp/$name/usr/share/$name; echo $name >/tmp/$name/usr/share/$name/data
    printf 'Package: %s\\nVersion: 1.0\\nArchitecture: all\\nMaintainer: lab\\nDescription: x\\n' $name \\
        >/tmp/$name/DEBIAN/control
    dpkg-deb -Znone --build /tmp/$name $name.deb >/dev/null
done
apt-ftparchive packages . >Packages; apt-ftparchive release . >/tmp/Release; mv /tmp/Release .
tar -C / -cz srv/repo | base64
"""

_UNPACK = "base64 -d | tar -C / -xz"
_PREPARE = f"""
set -e; {_UNPACK}; mkdir {FILES}
echo 'deb [trusted=yes] copy:/srv/repo ./' >/etc/apt/sources.list; apt-get -qq update
printf %s {shlex.quote(_SSHD)} >>/etc/ssh/sshd_config
pid=$(cat /run/sshd.pid); rm /run/sshd.pid; kill -HUP $pid
until [ -s /run/sshd.pid ]; do sleep 0.02; done
"""

_INSTALL = f"[ -e /usr/share/{PACKAGES[0]} ] || {{ dpkg -i /srv/repo/*.deb; apt-cache gencaches; }}"
_REMOVE = f"[ ! -e /usr/share/{PACKAGES[0]} ] || {{ dpkg --purge {' '.join(PACKAGES)}; apt-cache gencaches; }}"


def _writing(path: str, text: str) -> str:
    return f"printf %s {shlex.quote(text)} >{path}"


def _inspection(work: Work) -> str:
    """Prints the number of logins so far, then a line for each fact."""
    return f"""
grep -c 'Accepted publickey' /var/log/sshd.log
sysctl {" ".join(work.sysctls)} | sed 's/^/running /'
sed -n 's/^\\([a-z][^ =]*\\) *= */persisted \\1 = /p' {PERSISTED}
stat -c 'mode %n %a' {" ".join(work.files)}
grep -n '' {" ".join(work.files)}
dpkg-query -W -f '${{db:Status-Status}} ${{Package}}\\n' {" ".join(work.packages)} | grep ^installed
"""


def _facts(work: Work) -> set[str]:
    """What the inspection prints on a node that holds this."""
    return {
        *(f"{view} {key} = {value}" for key, value in work.sysctls.items() for view in ("running", "persisted")),
        *(f"mode {path} 644" for path in work.files),
        *(f"{path}:{at}:{line}" for path, text in work.files.items() for at, line in enumerate(text.splitlines(), 1)),
        *(f"installed {name}" for name in work.packages),
    }


class Nodes:
    def __init__(self, lab: Lab, names: list[str]) -> None:
        self.lab = lab
        self.names = names
        self._logins = dict.fromkeys(names, 0)
        self._holding: dict[str, Work] = {}
        self._on_each(names, _PREPARE, lab.run(HEAD, _BUILD_PACKAGES).stdout)

    def _on_each(self, names: list[str], script: str, stdin: str = "", check: bool = True) -> dict[str, str]:
        with ThreadPoolExecutor(2 * (os.cpu_count() or 1)) as pool:
            outputs = pool.map(lambda name: self.lab.run(name, script, stdin, check).stdout, names)
            return dict(zip(names, outputs, strict=True))

    def install_python_modules(self, archive: bytes) -> None:
        script = f"{_UNPACK} && python3 -m compileall -q /usr/lib/python3/dist-packages"
        self._on_each(self.names, script, base64.b64encode(archive).decode())

    def tenfold_work(self) -> Work:
        interfaces = " ".join(f"net.ipv4.conf.{name}" for name in ("eth0", "ib0", "lo", "default"))
        listed = self.lab.run(self.names[0], f"sysctl {interfaces} | grep -v forwarding").stdout
        sysctls = {key: int(value) for key, _, value in map(str.split, listed.splitlines())}
        return tenfold(sysctls, self.lab.run(self.names[0], "dpkg-query -W -f '${Package}\\n'").stdout.split())

    def set(self, names: list[str], work: Work, drift: Drift) -> None:
        state = work.on_node(drift)
        script = [
            "set -e",
            *(_writing(path, text) for path, text in (state.files | {PERSISTED: state.persisted}).items()),
            f"sysctl -q -p {PERSISTED}",
            _INSTALL if state.packages else _REMOVE,
        ]
        self._on_each([name for name in names if self._holding.get(name) != state], "\n".join(script))
        self._holding |= dict.fromkeys(names, state)

    def forget(self, names: list[str]) -> None:
        """A tool has written to these, each in its own way."""
        for name in names:
            del self._holding[name]

    def confirm(self, names: list[str], work: Work, drift: Drift) -> None:
        """Raise NotDone unless each node is in this state, and has seen a new login since the last call."""
        expected = _facts(work.on_node(drift))
        for name, output in self._on_each(names, _inspection(work), check=False).items():
            logins, *facts = output.splitlines()
            if int(logins) <= self._logins[name]:
                raise NotDone(f"nothing logged in to {name}")
            self._logins[name] = int(logins)
            if differences := sorted(expected ^ set(facts)):
                raise NotDone(f"{name} should be left {drift.value}, but differs in: {'; '.join(differences[:5])}")
