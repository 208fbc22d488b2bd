"""Someone at the command line, with a site of their own."""

import contextlib
import io
import json
import sqlite3
import sys
import textwrap
import zlib
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from unittest import mock

import pytest

from nodeproof.cli import main


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @cached_property
    def json(self):
        assert self.stdout.startswith("{"), self.stderr
        return json.loads(self.stdout)

    @property
    def results(self):
        return [SimpleNamespace(**result) for result in self.json["results"]]

    @property
    def changes(self):
        return [SimpleNamespace(**change) for change in self.json["changes"]]

    @property
    def wrong(self):
        return [result for result in self.results if result.status not in ("pass", "skip")]

    def result(self, check, host=None):
        """The one result with this id, or else whose id starts so."""
        own = [result for result in self.results if host in (None, result.host)]
        found = [each for each in own if each.check == check] or [each for each in own if each.check.startswith(check)]
        assert len(found) == 1, self.stdout
        return found[0]


def nodeproof(*arguments, stdin=""):
    """Run a command line in this process, which saves a second over starting Python."""
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        mock.patch.object(sys, "stdin", io.StringIO(stdin)),
        pytest.raises(SystemExit) as ended,
    ):
        main([str(argument) for argument in arguments])
    return Outcome(ended.value.code, stdout.buffer.getvalue().decode(), stderr.buffer.getvalue().decode())


class Admin:
    def __init__(self, site, inventory=None):
        """With no inventory, the site has this machine alone, as `here`."""
        self.site = site
        self.options = ["--site", site, *(("-i", inventory) if inventory else ())]
        if not inventory:
            self.write("inventory/hosts", "here ansible_connection=local\n")

    def write(self, name, text):
        (self.site / name).parent.mkdir(parents=True, exist_ok=True)
        (self.site / name).write_text(textwrap.dedent(text))

    def declare(self, role, hosts="all", **play):
        self.write("roles/tested.yml", role)
        self.write("playbooks/site.yml", json.dumps([{"hosts": hosts, "roles": ["tested"], **play}]))
        return self

    def text(self, command, *more, stdin=""):
        return nodeproof(*command.split(), *self.options, *more, stdin=stdin)

    def run(self, command, *more, stdin=""):
        return self.text(command, "--format", "json", *more, stdin=stdin)

    def check(self, *more):
        return self.run("check", *more)

    def plan(self, *more):
        return self.run("plan", *more)

    def apply(self, *more):
        return self.run("apply --yes", *more)

    def fix(self, *more):
        """Apply, and require that it changes something, ends well, and leaves nothing for a second apply."""
        first = self.apply(*more)
        assert first.status == 0, first.stdout + first.stderr
        assert first.changes
        second = self.apply(*more)
        assert (second.status, second.changes) == (0, [])
        return first

    def everything_stored(self):
        """The history's whole content, unpacked."""
        with contextlib.closing(sqlite3.connect(self.site / ".nodeproof/history.sqlite")) as database:
            blobs = [zlib.decompress(data).decode() for (data,) in database.execute("SELECT data FROM blobs")]
            return "\n".join([*blobs, *database.iterdump()])
