import textwrap
from pathlib import Path

import pytest

from nodeproof.errors import InputError
from nodeproof.site.loader import load_site

INVENTORY = "[login]\nhead\n[compute]\ncn[01-02]\n"
PLAYBOOK = "- hosts: all\n  roles: [node]\n"


class Workbench:
    """A small site in the working directory, of which a test replaces the files that it is about."""

    def write(self, files):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())

    def load(self, role="{}", files=(), **options):
        self.write({"inventory/hosts": INVENTORY, "playbooks/site.yml": PLAYBOOK, "roles/node.yml": role} | dict(files))
        return load_site(Path("."), **options)

    def load_only(self, files):
        """With no role or playbook but those given."""
        self.write({"inventory/hosts": INVENTORY} | files)
        return load_site(Path("."))

    def specs(self, role="{}", files=(), **options):
        return self.load(role, files, **options).targets["cn01"].role.specs

    def refusal(self, role="{}", files=(), **options):
        with pytest.raises(InputError) as raised:
            self.load(role, files, **options)
        return str(raised.value)


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workbench()
