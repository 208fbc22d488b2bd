"""pyinfra, testinfra and Ansible. Each takes the same steps: the packages, each file, and the running sysctls."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

from .meter import Finished
from .tool import CHECKOUT, Job, Tool, require_of_each, require_status
from .work import PERSISTED, Drift, NotDone

_PEERS = CHECKOUT / ".tools/peers"
_INPUTS = Path(__file__).parent / "inputs"
_TASK = re.compile(r"^TASK \[(\w+)\].*\n((?:.+\n)*)", re.MULTILINE)
_OUTCOME = re.compile(r"^(ok|changed): \[(\w+)\](?: => \(item=(.*)\))?", re.MULTILINE)


def _ask(code: str) -> str:
    if not (_PEERS / "installed").exists():
        raise NotDone("The peers are not installed: run `make bench`, or choose `--tools nodeproof,clush`.")
    return subprocess.check_output([_PEERS / "bin/python", "-I", "-c", code], text=True).strip()


def _versions(*packages: str) -> str:
    code = "from importlib.metadata import version; print(version({!r}))"
    return ", ".join(f"{package} {_ask(code.format(package))}" for package in packages)


def _write_work(job: Job, program: str) -> None:
    files = job.work.files | {PERSISTED: job.work.persisted}
    for path, text in files.items():
        job.write(f"files{path}", text)
    work = {"sysctls": job.work.sysctls, "persisted": PERSISTED, "files": list(files), "packages": job.work.packages}
    job.write("work.json", json.dumps(work))
    shutil.copy2(_INPUTS / program, job.directory)


def _require_steps(job: Job, reported: dict[str, set[str]]) -> None:
    settings = {*job.work.files, PERSISTED, "sysctls"}
    drifted = {Drift.NONE: set(), Drift.SETTINGS: settings, Drift.ALL: settings | {"packages"}}[job.drift]
    require_of_each(job.names, "the drift that it reported", reported, drifted)


class Pyinfra(Tool):
    name = "pyinfra"

    def version(self) -> str:
        return _versions("pyinfra", "paramiko")

    def command(self, job: Job) -> list[str | Path]:
        _write_work(job, "pyinfra_deploy.py")
        job.write("inventory.py", f"nodes = ({job.names!r}, {{'ssh_config_file': {str(job.ssh_config)!r}}})\n")
        job.write("config.py", "CONNECT_TIMEOUT = 60\nFAIL_PERCENT = 0\n")
        # --yes skips the search for changes: quicker for an apply, but with --dry nothing would be checked.
        mode = ["--yes", "--no-wait"] if job.fix else ["--dry"]
        options = [*mode, "--json", "--parallel", str(job.forks)]
        return [_PEERS / "bin/pyinfra", *options, "inventory.py", "pyinfra_deploy.py"]

    def confirm(self, job: Job, finished: Finished) -> None:
        require_status(finished, 0)
        report = json.loads(finished.stdout)
        steps = report["results"]["operations"] if job.fix else report["plan"]
        hosts = "success" if job.fix else "hosts_with_change"
        _require_steps(job, {name: {step["name"] for step in steps if name in step[hosts]} for name in job.names})


class TunedPyinfra(Pyinfra):
    """With an operation of its own that reads all the sysctls in one command."""

    name = "pyinfra-tuned"

    def environment(self, home: Path) -> dict[str, str]:
        return super().environment(home) | {"SYSCTLS_AT_ONCE": "1"}


class Testinfra(Tool):
    name = "testinfra"
    slow = True
    mends = False

    def version(self) -> str:
        return _versions("pytest-testinfra", "pytest-xdist", "paramiko")

    def command(self, job: Job) -> list[str | Path]:
        _write_work(job, "testinfra_checks.py")
        job.write("pytest.ini", "[pytest]\njunit_family = xunit1\naddopts = -q --tb=no -p no:cacheprovider\n")
        hosts = ",".join(f"paramiko://{name}?timeout=60" for name in job.names)
        options = [f"--hosts={hosts}", f"--ssh-config={job.ssh_config}", "--junitxml=results.xml"]
        return [_PEERS / "bin/pytest", *options, "-n", str(min(job.forks, len(job.names))), "testinfra_checks.py"]

    def confirm(self, job: Job, finished: Finished) -> None:
        require_status(finished, 0 if job.drift is Drift.NONE else 1)
        findings = ElementTree.parse(job.directory / "results.xml").iter("property")
        _require_steps(job, {each.attrib["name"]: set(each.attrib["value"].split()) for each in findings})


class Ansible(Tool):
    name = "ansible"
    slow = True

    def version(self) -> str:
        return _versions("ansible-core")

    def python_modules(self) -> bytes:
        return (_PEERS / "python3-apt.tgz").read_bytes()

    def _strategy(self) -> str:
        return "strategy = linear"

    def _ssh_arguments(self) -> str:
        return "-o ControlMaster=auto -o ControlPersist=30m"

    def command(self, job: Job) -> list[str | Path]:
        _write_work(job, "playbook.yml")
        variables = "ansible_python_interpreter=/usr/bin/python3\nmitogen_ssh_compression=False\n"
        job.write("hosts.ini", "\n".join([*job.names, "[all:vars]", variables]))
        job.write(
            "ansible.cfg",
            f"[defaults]\ninventory = hosts.ini\nforks = {job.forks}\ntimeout = 60\n{self._strategy()}\n"
            "[ssh_connection]\npipelining = true\ntransfer_method = piped\n"
            f"ssh_args = -F {job.ssh_config} {self._ssh_arguments()}\n",
        )
        return [_PEERS / "bin/ansible-playbook", *([] if job.fix else ["--check"]), "-e", "@work.json", "playbook.yml"]

    def confirm(self, job: Job, finished: Finished) -> None:
        require_status(finished, 0)
        changed: dict[str, set[str]] = {}
        for task, lines in _TASK.findall(finished.stdout):
            for outcome, name, item in _OUTCOME.findall(lines):
                changed.setdefault(name, set()).update([item or task] if outcome == "changed" else [])
        _require_steps(job, changed)


class Mitogen(Ansible):
    name = "mitogen"

    def version(self) -> str:
        return _versions("ansible-core", "mitogen")

    def _strategy(self) -> str:
        package = _ask("import ansible_mitogen; print(ansible_mitogen.__path__[0])")
        return f"strategy = mitogen_linear\nstrategy_plugins = {package}/plugins/strategy"

    def _ssh_arguments(self) -> str:
        """It keeps one connection to each node by itself."""
        return ""
