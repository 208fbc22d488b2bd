"""One ticket, from its logs to a saved run with a verdict on each cause."""

import contextlib
import dataclasses
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from nodeproof.check.fleet import fleet_of
from nodeproof.check.judge import judge
from nodeproof.commands import live_tests
from nodeproof.commands.cluster import Cluster
from nodeproof.errors import InputError
from nodeproof.formats import FormatError, scontrol
from nodeproof.formats.hostlist import fold
from nodeproof.formats.intervals import Intervals
from nodeproof.live.launch import Launch
from nodeproof.live.registry import LIVE_TESTS
from nodeproof.resources.gpu.environments import Interpreter
from nodeproof.resources.ticket import KEY, with_inquiries
from nodeproof.resources.traits import has_gpus
from nodeproof.results import CONNECTION, SITE, Result, Run, Status, kind_of
from nodeproof.site.yaml.source import display
from nodeproof.slurm.client import NoSlurm, SubmitHost
from nodeproof.slurm.states import SHOW_NODES
from nodeproof.tickets.diagnosis import Cause, unexplained
from nodeproof.tickets.knowledge import UNRECOGNISED, Knowledge
from nodeproof.tickets.logs.clues import is_this_host
from nodeproof.tickets.logs.reading import Log
from nodeproof.tickets.script import JobScript
from nodeproof.tickets.ticket import Ticket, cause_named, cite, read_ticket, ticket_run
from nodeproof.tickets.verify import environment, questions, requests, verdicts
from nodeproof.tickets.verify.changes import changes_since
from nodeproof.tickets.verify.hosts import MOST_GUESSED, Directory, Place, compute_nodes, place_of
from nodeproof.tickets.verify.job import Job, fetch_output, find_job
from nodeproof.tickets.verify.questions import Question

_READ_THE_CONTROLLER = {"limits", "slurm"}
_SETTING_JUDGED_BY = {
    "NCCL_SOCKET_IFNAME": ["nccl.interface", "nccl.sockets"],
    "NCCL_IB_HCA": ["nccl.hcas", "nccl.gid"],
}
_MOST_SCRIPT_PORTS = 16


@dataclass(frozen=True)
class Brief:
    files: Sequence[Path] = ()
    script: Path | None = None
    job: str | None = None
    python: str | None = None
    exec_prefix: tuple[str, ...] = ()
    limited: bool = False
    """The site's targets were chosen with -l."""
    launch: Launch = dataclasses.field(default_factory=Launch)
    live: bool = True
    save_to: Path | None = None


def _lies_elsewhere(cause: Cause) -> bool:
    return cause.known.fault in ("application", None)


class Investigation:
    def __init__(self, brief: Brief, knowledge: Knowledge, cluster: Cluster) -> None:
        self.brief, self.knowledge, self.cluster = brief, knowledge, cluster
        self.directory, self.roles = Directory(cluster), fleet_of(cluster.site).roles
        self.job: Job | None = None
        self.ticket: Ticket
        self.results: list[Result] = []
        self._live: dict[tuple[str, frozenset[str], Intervals], list[Result]] = {}

    @cached_property
    def _submit_host(self) -> SubmitHost | NoSlurm:
        try:
            return live_tests.find_submit_host(self.cluster, self.brief.launch.submit_from)
        except NoSlurm as error:
            return error

    def _slurm(self) -> SubmitHost:
        if isinstance(self._submit_host, NoSlurm):
            raise self._submit_host
        return self._submit_host

    def _read(self) -> None:
        brief, everyone = self.brief, self.cluster.site.everyone
        if brief.job:
            try:
                self.job = find_job(brief.job, self._slurm())
            except NoSlurm as error:
                raise InputError(f"--job: Slurm does not answer ({error}); see --submit-from") from None
        with tempfile.TemporaryDirectory() as folder:
            logs, notes = list[Log](), list[str]()
            if self.job and not brief.files:
                # Without a shared file system, the output is on the job's first node.
                first = [everyone[host].endpoint for host in self._place(self.job.nodes[:1]).named[:1]]
                logs, notes = fetch_output(
                    self.job, [self._slurm().session.endpoint, *first], self.cluster, Path(folder)
                )
            self.ticket = read_ticket(brief.files, self.knowledge, brief.script, logs)
        self.ticket.notes += notes

    def _place(self, names: Sequence[str], several: bool = False) -> Place:
        return place_of(names, self.directory, self.cluster, self.brief.limited, several)

    @cached_property
    def _job_names(self) -> list[str]:
        """Slurm's word, or else whatever in the log is one of the site's hosts."""
        if self.job and self.job.nodes:
            return self.job.nodes
        clues = self.ticket.clues
        named = sorted(name for name in clues.hosts | clues.addresses if not is_this_host(name))
        return [name for name in named if self.directory.find(name)] or sorted(clues.hosts)

    def _place_of(self, cause: Cause) -> Place:
        whole_job = cause.known.between_nodes or _lies_elsewhere(cause) or not cause.hosts
        # Slurm's list is complete, so a job on one node needs no guessed partner, unless a test does.
        several = cause.known.between_nodes and not (self.job and self.job.nodes and not cause.known.live)
        return self._place([*cause.hosts, *(self._job_names if whole_job else ())], several)

    @cached_property
    def _controllers(self) -> list[str]:
        targets = self.cluster.site.targets
        with contextlib.suppress(NoSlurm, FormatError):
            named = scontrol.running_conf(self._slurm().ask("scontrol", "show", "config"), "").controllers
            if hosts := [host for host in map(self.directory.find, named) if host and host in targets]:
                return hosts
        return [host for host in targets if not has_gpus(self.roles[host])][:1]

    def _cause(self, name: str) -> Cause:
        return cause_named(name, self.ticket.causes, self.knowledge)

    def _job_state(self) -> dict[str, list[Result]]:
        if not (job := self.job):
            return {}
        result = Result(SITE, "job.state", Status.FAIL, "COMPLETED", job.state, f"job {job.id} ended as {job.state}")
        return {name: [result] for name, known in self.knowledge.causes.items() if job.state in known.job_states}

    def _try_environment(self) -> list[Result]:
        brief = self.brief
        if not brief.python and not brief.exec_prefix:
            return []
        user = self.cluster.options.as_user or (self.job.owner if self.job else None)
        interpreter = Interpreter(brief.python or "python3", user, brief.exec_prefix)
        places = [self._place_of(cause) for cause in self.ticket.causes if cause.cause in environment.CAUSES]
        hosts = [host for place in places for host in place.hosts]
        hosts = hosts or self._place(self._job_names).named[:1] or compute_nodes(self.cluster)[:1]
        self.cluster.say(f"Trying {interpreter.python} on {fold(hosts)}")
        return environment.try_interpreter(interpreter, list(dict.fromkeys(hosts)), self.cluster, bool(brief.python))

    def _script_hosts(self, script: JobScript) -> list[str]:
        """Also finds the requests that cannot be met."""
        names = self._job_names
        try:
            submit_host = self._slurm()
            partitions = requests.partitions_of(
                submit_host.ask("scontrol", "--all", "show", "partition"), submit_host.ask(*SHOW_NODES)
            )
            script.problems += requests.unmet_requests(script, partitions)
            requested = (
                partitions[name]
                for name in requests.asked_partitions(script.requests, partitions)
                if name in partitions
            )
            names = names or [machine.name for partition in requested for machine in partition.machines]
        except (NoSlurm, FormatError) as error:
            if script.options:
                self.ticket.notes.append(f"The script's requests were not checked against the cluster: {error}")
        hosts = self._place(names).hosts or compute_nodes(self.cluster)
        if len(hosts) > MOST_GUESSED and (script.settings or script.ports):
            self.ticket.notes.append(f"The script's settings were tried on {MOST_GUESSED} of {len(hosts)} nodes.")
        return hosts[:MOST_GUESSED]

    def _script_questions(self, script: JobScript) -> Iterator[tuple[str, int, Question]]:
        hosts = self._script_hosts(script)
        env = questions.judged_env(replace(self.ticket, clues=replace(self.ticket.clues, settings={})))
        for name, checks in _SETTING_JUDGED_BY.items():
            if name in script.settings and name in env:
                yield f"script-{name}", script.settings[name].line, Question(hosts, checks, {"nccl": {}}, env)
            elif name in script.settings:
                self.ticket.notes.append(f"The script's {name} is not a plain list of names, and was not tried.")
        if script.requests.most_nodes != 1:
            beside = [host for host in self.cluster.site.targets if host not in hosts][:1] if len(hosts) == 1 else []
            for port, line in list(script.ports.items())[:_MOST_SCRIPT_PORTS]:
                needs = {"ports": {"fixed": [port]}, "network": {}}
                yield f"script-port-{port}", line, Question(hosts, ["ports.fixed"], needs, beside=beside)

    def _judge_script(self, script: JobScript, lines: dict[str, int], answers: dict[str, list[Result]]) -> None:
        blocked: list[Result] = []
        for name, line in lines.items():
            if failing := [result for result in answers[name] if result.status in (Status.FAIL, Status.WARN)]:
                message = f"on {fold({result.host for result in failing})}, {failing[0].message}"
                is_port = kind_of(failing[0].check) == "ports"
                blocked += failing if is_port else []
                fix = f"use an open port, or have the admin {failing[0].fix}" if is_port else failing[0].fix
                script.problems.append(script.problem("port" if is_port else "setting", line, message, fix))
            unknown = [result for result in answers[name] if result.status is Status.UNKNOWN]
            if unknown or not answers[name]:
                why = f" on {fold({result.host for result in unknown})}: {unknown[0].message}" if unknown else "."
                self.ticket.notes.append(f"{script.file}:{line} could not be checked against the cluster{why}")
        if blocked:
            cite(
                script,
                [problem for problem in script.problems if problem.kind == "port"],
                cause := self._cause("firewall"),
            )
            verdicts.reopen(cause, blocked)
        if problems := [problem for problem in script.problems if problem.kind != "port"]:
            cite(script, problems, cause := self._cause("application"))
            found = any(problem.kind in ("request", "setting") for problem in problems)
            if found and all(evidence.file == script.file for evidence in cause.evidence):
                cause.verdict, cause.reason = "confirmed", "the script asks for what the cluster does not offer"

    def _survey(self, hosts: list[str], posed: dict[str, Question], run: Run) -> dict[str, list[Result]]:
        """Judges the hosts' whole roles, for the run, and answers each question under the checks' own ids."""
        kinds = {key for host in hosts for key in self.roles[host].specs}
        kinds |= {kind for question in posed.values() for kind in question.kinds}
        controllers = self._controllers if kinds & _READ_THE_CONTROLLER else []
        for question in posed.values():
            if question.kinds & _READ_THE_CONTROLLER:
                question.beside = [host for host in controllers if host not in question.hosts]
        inquiries = questions.inquiries_of(posed, self.cluster.site.kinds)
        wanted = {*hosts, *controllers, *(host for inquiry in inquiries for host in inquiry.hosts | inquiry.beside)}
        self.cluster.say(f"Checking {fold(wanted)}")
        roles = {host: with_inquiries(host, role, inquiries) for host, role in self.roles.items()}
        survey = self.cluster.survey([host for host in roles if host in wanted], roles=roles, recording=True)
        run.results, run.facts = [judged.result for judged in judge(survey)], survey.facts
        answers = {}
        for inquiry in inquiries:
            results = (result for result in run.results if result.check.startswith(inquiry.prefix))
            answers[inquiry.name] = [
                replace(result, check=result.check.removeprefix(inquiry.prefix)) for result in results
            ]
            involved = inquiry.hosts | inquiry.beside
            answers[inquiry.name] += (e for e in run.results if e.check in (CONNECTION, KEY) and e.host in involved)
            for cause in self.ticket.causes:
                if cause.cause == inquiry.name:
                    cause.assumed = list(questions.assumptions(posed[inquiry.name], inquiry, self.roles))
        return answers

    def _test(self, test: str, hosts: list[str], cause: Cause) -> list[Result]:
        ports = Intervals.of((port, port) for port in questions.ports_of(cause))
        if (key := (test, frozenset(hosts), ports)) not in self._live:
            chosen = LIVE_TESTS[test]
            # A block between two nodes shows only if those two meet.
            all_pairs = not chosen.disturbs_jobs and len(hosts) <= verdicts.MOST_WITH_EVERY_LINK
            env, owner = questions.live_env(self.ticket), self.job.owner if self.job else None
            settings = chosen.with_settings(env=env, ports=ports, owner=owner, all_pairs=all_pairs)
            launch = replace(self.brief.launch, idle_only=True) if chosen.disturbs_jobs else Launch("ssh", force=True)
            self._live[key] = live_tests.live_test(self.cluster, test, hosts, launch, settings).results
            self.results += self._live[key]
        return self._live[key]

    def _settle(self, cause: Cause, place: Place, fitting: list[Result], others: list[Result]) -> None:
        cause.findings = [*fitting, *(other for other in others if other not in fitting)]
        lost = {finding.host for finding in cause.findings if finding.check == CONNECTION}
        hosts = [host for host in place.hosts if host not in lost]
        is_settled = bool(verdicts.confirms(fitting, place))
        # Nodes that the job may never have used are not worth holding just to vouch for them.
        hosts = [host for host in hosts if host in place.named] if _lies_elsewhere(cause) else hosts
        if hosts and self.brief.live and not is_settled:
            for test in cause.known.live:
                cause.findings += (results := self._test(test, hosts, cause))
                fitting += (
                    result for result in results if result.check == f"live.{test}" and test in cause.known.confirmed_by
                )
        if _lies_elsewhere(cause) and not verdicts.confirms(fitting, place):
            verdicts.vouch(cause, place)
        else:
            verdicts.settle(cause, place, fitting)
        if _lies_elsewhere(cause) and any(
            finding.status is Status.FAIL for finding in cause.findings if finding not in fitting
        ):
            verdicts.advise_fixing(cause)
        cause.hosts = sorted({*place.named, *place.left_out, *place.strangers}) or place.guessed

    def _job_start(self, run: Run) -> tuple[float, str]:
        if self.job and self.job.started:
            return self.job.started, "the job started"
        times = []
        for path in (log.path for log in self.ticket.logs if log.path):
            with contextlib.suppress(OSError):
                times.append(path.stat().st_mtime)
        return (min(times), "the log was last written") if times else (run.started, "now")

    def _save(self, path: Path, posed: dict[str, Question], answers: dict[str, list[Result]]) -> str:
        if not (kept := {name: question for name, question in posed.items() if answers[name]}):
            return "Nothing was saved: the ticket has no check of the site's nodes."
        try:
            questions.save(path, kept, [cause.known.title for cause in self.ticket.causes if cause.cause in kept])
        except OSError as error:
            return f"Nothing was saved: {display(path)} cannot be written: {error.strerror}"
        return f"Saved as {display(path)}; `nodeproof check --only ticket.{path.stem}` asks again."

    def _partition(self) -> str | None:
        script = self.ticket.script
        names = self.job.partition.split(",") if self.job else script.requests.partitions if script else []
        return names[0] if len(names) == 1 and re.fullmatch(r"[\w-]+", names[0], re.ASCII) else None

    def run(self) -> Run:
        self._read()
        ticket, cluster = self.ticket, self.cluster
        run = ticket_run(ticket, cluster.site)
        self.directory.learn({*(self.job.nodes if self.job else ()), *(n for c in ticket.causes for n in c.hosts)})
        shown, tried = self._job_state(), self._try_environment()
        for result in tried:
            if result.status is Status.FAIL:
                shown.setdefault(environment.cause_shown(result) or "application", []).append(result)
        for name in shown:
            cause = self._cause(name)
            cause.hosts = cause.hosts or [result.host for result in shown[name] if result.host != SITE]
        if self.job and self.job.has_failed and not ticket.causes:
            why = f"Slurm has the job as {self.job.state}, but no error was found in what could be read of its output."
            ticket.causes.append(unexplained(why))
        places = {cause.cause: self._place_of(cause) for cause in ticket.causes}
        posed = {
            cause.cause: questions.question_of(cause, places[cause.cause].hosts, ticket, self._partition())
            for cause in ticket.causes
            if cause.known.checks and places[cause.cause].hosts
        }
        of_script = list(self._script_questions(ticket.script)) if ticket.script else []
        posed |= {name: question for name, _, question in of_script}
        hosts = list(dict.fromkeys(host for place in places.values() for host in place.hosts))
        answers = self._survey(hosts, posed, run) if hosts or posed else {}
        for cause in ticket.causes:
            place, results = places[cause.cause], answers.get(cause.cause, [])
            if _lies_elsewhere(cause):
                others = [
                    result for result in run.results if result.host in place.hosts and kind_of(result.check) != KEY
                ]
            else:
                others = tried if cause.cause in environment.CAUSES else []
            self._settle(cause, place, [*shown.get(cause.cause, ()), *results], others)
        if ticket.script:
            self._judge_script(ticket.script, {name: line for name, line, _ in of_script}, answers)
        if any(cause.verdict == "confirmed" for cause in ticket.causes):
            ticket.causes.sort(key=lambda cause: (cause.verdict == "cleared", cause.cause == UNRECOGNISED))
        return self._concluded(run, hosts, tried, posed, answers)

    def _concluded(
        self,
        run: Run,
        hosts: list[str],
        tried: list[Result],
        posed: dict[str, Question],
        answers: dict[str, list[Result]],
    ) -> Run:
        ticket, (before, moment) = self.ticket, self._job_start(run)
        ran_without = sorted(ticket.nccl_settings.keys() - questions.live_env(ticket).keys() - {"NCCL_DEBUG"})
        if ran_without and any(test != "ports" for test, *_ in self._live):
            ticket.notes.append(f"The live tests ran without the job's {', '.join(ran_without)}.")
        if self.brief.save_to:
            ticket.notes.append(self._save(self.brief.save_to, posed, answers))
        since: dict[str, Any] = {"before": moment, "runs": changes_since(before, run, hosts, self.cluster.history)}
        run.results = list(dict.fromkeys([*run.results, *tried, *self.results]))
        run.details = ticket.details() | {
            "job": self.job and asdict(self.job),
            "environment": [result.as_json() for result in tried],
            "changed": since if hosts else None,
        }
        return self.cluster.saved(run)
