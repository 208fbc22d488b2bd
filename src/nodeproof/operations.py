"""What the commands do, for the command line and the pytest plugin alike. Every run is saved."""

import getpass
import os
import secrets
import socket
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from nodeproof.engine import fleet as fleets
from nodeproof.engine.apply import apply_changes
from nodeproof.engine.collect import Survey, collect
from nodeproof.engine.judge import judge
from nodeproof.engine.plan import make_plan
from nodeproof.errors import InputError, did_you_mean
from nodeproof.history.store import history_of
from nodeproof.live import collective
from nodeproof.live.participants import participant
from nodeproof.resources import require_check_glob
from nodeproof.resources.remedy import ALLOWABLE
from nodeproof.results import Run
from nodeproof.site.loader import Site
from nodeproof.transport.connector import Connector
from nodeproof.transport.endpoint import TransportError


@dataclass(frozen=True)
class Options:
    forks: int = 32
    timeout: float = 60
    accept_new_keys: bool = False
    as_user: str | None = None
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    state: Path | None = None

    def __post_init__(self) -> None:
        for name in self.allow:
            if name not in ALLOWABLE:
                raise InputError(f"--allow does not know '{name}'{did_you_mean(name, ALLOWABLE)}")


def _new_run(command: str) -> Run:
    started = time.time()
    name = time.strftime("%Y%m%d-%H%M%S-", time.gmtime(started)) + secrets.token_hex(2)
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return Run(name, command, started, f"{user}@{socket.gethostname()}")


def lint(site: Site) -> Run:
    """Contacts no node, and is not saved."""
    return replace(_new_run("lint"), results=fleets.lint(fleets.fleet_of(site)))


class Cluster:
    """A site's nodes. With `keep`, connections are reused from one operation to the next, until `close`."""

    def __init__(
        self,
        site: Site,
        options: Options = Options(),
        say: Callable[[str], None] = lambda progress: None,
        keep: bool = True,
    ) -> None:
        for flag, globs in (("--only", options.only), ("--skip", options.skip)):
            for glob in globs:
                require_check_glob(glob, flag)
        self.site, self.options, self._say = site, options, say
        self.history = history_of(site.directory, options.state)
        self.history.prepare()
        self.connector = Connector(options.forks, options.timeout, options.accept_new_keys, keep)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.connector.close()

    def _survey(self, known_dead: Mapping[str, TransportError] = {}, exporting: bool = False) -> Survey:
        fleet = fleets.fleet_of(self.site)
        fleet.as_user, fleet.only, fleet.skip = self.options.as_user, self.options.only, self.options.skip
        fleet.earlier, fleet.exporting = self.history.earlier, exporting
        return collect(fleet, self.site.targets, self.connector, known_dead)

    def _saved(self, run: Run) -> Run:
        self.history.save(run)
        return run

    def _examine(self, command: str) -> tuple[Run, Survey]:
        run, survey = _new_run(command), self._survey()
        judged = judge(survey)
        run.results, run.facts = [result for result, _ in judged], survey.facts
        if command != "check":
            plan = make_plan(survey, judged, self.options.allow)
            run.changes, run.refusals = plan.changes, plan.refusals
        return run, survey

    def check(self) -> Run:
        return self._saved(self._examine("check")[0])

    def plan(self) -> Run:
        return self._saved(self._examine("plan")[0])

    def apply(self, confirm: Callable[[Run], bool] = lambda plan: True) -> Run:
        """`confirm` is shown the plan. If it declines, or the run has refusals, no node is touched."""
        run, survey = self._examine("apply")
        if run.changes and not run.refusals and not confirm(replace(run, command="plan")):
            run.refusals.append("the plan was not confirmed")
        if not run.changes or run.refusals:
            return self._saved(run)
        run.facts_before, run.facts, run.results = run.facts, {}, []
        self.history.save(run)  # a controller that dies still leaves a record of what it set out to do
        try:
            apply_changes(run, self.site.targets, self.connector, self._say)
            self._say("Checking again")
            final = self._survey(survey.unreachable)
            run.results, run.facts = [result for result, _ in judge(final)], final.facts
        finally:
            self.history.save(run)
        return run

    def collective(self, settings: collective.Settings) -> Run:
        run = _new_run("live collective")
        participants = [participant(target, self.options.as_user) for target in self.site.targets.values()]
        outcome = collective.run(participants, settings, self.connector, self._say)
        run.results, run.details = outcome.results, outcome.details
        return self._saved(run)
