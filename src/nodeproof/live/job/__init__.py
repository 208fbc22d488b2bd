"""A real batch job on each idle node, as an ordinary user, through prolog and epilog."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from nodeproof.formats.hostlist import fold
from nodeproof.live import blame
from nodeproof.live.job import verdicts
from nodeproof.live.job.queue import Job, Queue, Refused
from nodeproof.live.job.request import JobRequest, Settings, spec_of
from nodeproof.live.job.verdicts import Ending
from nodeproof.live.outcome import Outcome, of_blame
from nodeproof.live.readiness import NotReady, Participant
from nodeproof.live.slurm_jobs import Request
from nodeproof.results import Status
from nodeproof.slurm.client import NoSlurm, SubmitHost
from nodeproof.slurm.states import SlurmNode
from nodeproof.transport.connector import Connector

__all__ = ["Settings", "not_run", "run", "user_of"]

_COMPLETING_SECONDS = 10
_NO_LOGIN = "ls /etc/nologin /run/nologin 2>/dev/null | head -n 1"
_NAME_A_USER = "name an ordinary account with --as-user, or in the role as live_job.user"


def user_of(node: Participant) -> str | None:
    return node.user or spec_of(node).user


def _outcome(endings: dict[str, Ending], ids: dict[str, str]) -> Outcome:
    failed = sorted(host for host, ending in endings.items() if ending.status is Status.FAIL)
    jobs = [{"host": host, "id": ids.get(host), "stage": ending.stage or None} for host, ending in endings.items()]
    details = {"blamed": {"nodes": failed, "links": []}, "launcher": "slurm", "jobs": jobs}
    return Outcome([ending.result(host) for host, ending in endings.items()], details)


def not_run(nodes: Sequence[Participant], status: Status, why: str, fix: str = "") -> Outcome:
    return _outcome({node.name: Ending(status, "submit", why, fix) for node in nodes}, {})


class _Test:
    def __init__(self, settings: Settings, request: Request, submit_host: SubmitHost, connector: Connector) -> None:
        self.settings, self.request, self.host, self.connector = settings, request, submit_host, connector
        self.endings: dict[str, Ending] = {}
        self.ids: dict[str, str] = {}
        self.links: list[list[str]] = []
        self.unblamed: set[str] = set()
        """Nodes whose two-node job failed, for a reason that may be the other node or the link."""

    def _state(self, name: str) -> SlurmNode:
        if (state := self.host.nodes.by_name.get(name)) is None:
            raise NoSlurm(f"Slurm no longer has a node {name}")
        return state

    def _user(self, node: Participant) -> str:
        user, own_uid = user_of(node), self.host.session.identity["uid"]
        try:
            user = user or self.host.ask("id", "-un").strip()
            uid = self.host.ask("id", "-u", "--", user).strip()
        except NoSlurm as error:
            raise NotReady(Status.UNKNOWN, str(error), _NAME_A_USER) from None
        if uid == "0":
            raise NotReady(Status.UNKNOWN, "a job of root's would prove nothing for users", _NAME_A_USER)
        if own_uid != 0 and uid != str(own_uid):
            raise NotReady(Status.UNKNOWN, f"only root can submit a job as {user}", "run with -b, or as root")
        if not self.settings.for_apply and (closed := self.host.ask("sh", "-c", _NO_LOGIN).strip()):
            why = f"{closed} keeps {user} from logging in to {self.host.session.endpoint.name}"
            raise NotReady(Status.UNKNOWN, why, "remove it, or name a login node with --submit-from")
        return user

    def _may_borrow(self, state: SlurmNode) -> bool:
        return bool(self.settings.for_apply) and state.is_out and state.reason.startswith(self.settings.for_apply)

    def _partitions(self, node: Participant, state: SlurmNode, open_ones: set[str]) -> tuple[str, ...]:
        if named := self.request.partition or spec_of(node).partition:
            if not any(named in slurm_node.partitions for slurm_node in self.host.nodes.all):
                raise NotReady(Status.UNKNOWN, f"no node is in a partition called {named}", "see sinfo")
            if named not in state.partitions:
                raise NotReady(Status.SKIP, f"it is not in the partition {named}")
        usable = [name for name in ([named] if named else state.partitions) if name in open_ones]
        if not usable:
            raise NotReady(Status.SKIP, "it is in no partition that is up", "see slurm.drain in `nodeproof check`")
        # As users do, it names none where a default should serve. So a missing or wrong default shows.
        default = self.host.default_partition
        has_default = default is None or default in (usable if self.settings.for_apply else state.partitions)
        return () if has_default and not named else tuple(usable)

    def _require_free(self, state: SlurmNode) -> None:
        if state.is_out and not self._may_borrow(state):
            raise NotReady(Status.SKIP, f"Slurm has it out of service: {state.reason}")
        if state.busy:
            raise NotReady(Status.SKIP, "busy: Slurm has jobs on it")
        if state.is_powered_off:
            raise NotReady(Status.SKIP, "Slurm has it powered down")
        is_reserved = state.in_maintenance or "RESERVED" in state.flags
        if is_reserved and not (self.request.reservation or self._may_borrow(state)):
            # An idle node that users are kept from must not hide behind the passes of the others.
            status = Status.SKIP if self.settings.for_apply else Status.UNKNOWN
            raise NotReady(status, "it is idle, but in a reservation", "give --reservation, or delete a forgotten one")

    def _requests(self, group: Sequence[tuple[Participant, str]]) -> list[JobRequest]:
        # A job that has just ended, such as another live test's, leaves its nodes completing for a moment.
        ends = time.monotonic() + _COMPLETING_SECONDS
        self.host.refresh()
        while any("COMPLETING" in self._state(name).flags for _, name in group) and time.monotonic() < ends:
            time.sleep(0.3)
            self.host.refresh()
        rows = map(str.split, self.host.ask("sinfo", "--all", "--noheader", "--format=%P %a").splitlines())
        open_ones = {row[0].rstrip("*") for row in rows if row[1:] == ["up"]}
        requests, users = [], dict[str | None, str]()
        for node, name in group:
            try:
                self._require_free(state := self._state(name))
                partitions = self._partitions(node, state, open_ones)
                if (named := user_of(node)) not in users:
                    users[named] = self._user(node)
                requests.append(JobRequest(node, state, users[named], partitions, self.settings))
            except NotReady as why:
                self.endings[node.name] = Ending(why.status, "submit", str(why), why.fix)
        return requests

    def _submit(self, request: JobRequest, queue: Queue) -> Job | None:
        reservation = self.request.reservation
        try:
            if self._may_borrow(request.state):
                reservation = queue.borrow(request.state, request.user)
            job = queue.submit(request, request.options(self.request, reservation))
        except Refused as error:
            self.endings[request.node.name] = verdicts.of_refusal(str(error))
            return None
        self.ids[request.node.name] = job.id
        return job

    def run_group(self, group: Sequence[tuple[Participant, str]], say: Callable[[str], None]) -> None:
        if not (requests := self._requests(group)):
            return
        with contextlib.closing(Queue(self.host, self.connector.timeout)) as queue:
            jobs = [job for request in requests if (job := self._submit(request, queue))]
            if jobs:
                say(f"Waiting for a job on {fold(job.request.node.name for job in jobs)}")
            queue.wait(jobs, self.request.queue_deadline, self.settings.deadline)
            self.host.refresh()
            for job in jobs:
                ending = verdicts.of_job(job, self._state(job.request.state.name))
                if ending.status is Status.SKIP and self._may_borrow(job.request.state):
                    ending = replace(ending, status=Status.UNKNOWN)  # or its drain would be lifted with no test
                self.endings[job.request.node.name] = ending
        alike: dict[tuple[str, ...], list[JobRequest]] = defaultdict(list)
        for request in requests:
            if self.endings[request.node.name].status is Status.PASS and not self.settings.for_apply:
                alike[request.user, *request.partitions].append(request)
        for passed in alike.values():
            if len(passed) > 1:
                say(f"Waiting for two-node jobs on {fold(request.node.name for request in passed)}")
                self._run_pairs({request.node.name: request for request in passed})

    def _pair_endings(self, requests: Sequence[JobRequest]) -> list[Ending]:
        with contextlib.closing(Queue(self.host, self.connector.timeout)) as queue:
            try:
                jobs = [
                    queue.submit(request, request.options(self.request, self.request.reservation))
                    for request in requests
                ]
            except Refused as error:
                return [Ending(Status.SKIP, "submit", str(error))] * len(requests)
            queue.wait(jobs, self.request.queue_deadline, self.settings.deadline)
            self.host.refresh()
            return [verdicts.of_job(job, self._state(job.request.state.name)) for job in jobs]

    def _run_pairs(self, requests: dict[str, JobRequest]) -> None:
        """A partition may forbid two-node jobs, so one that Slurm does not run is only remarked on."""
        not_run: list[str] = []

        def play(pairs: Sequence[blame.Pair]) -> Iterator[blame.Trial]:
            if not_run:
                return
            job_requests = [replace(requests[one], partner=requests[other].state) for one, other in pairs]
            for pair, ending in zip(pairs, self._pair_endings(job_requests), strict=True):
                if ending.status is Status.PASS:
                    yield blame.Trial(pair)
                elif ending.status is Status.FAIL:
                    yield blame.Trial(pair, f"a job on {' and '.join(pair)}: {ending.message}")
                else:
                    not_run.append(ending.message)

        hosts = list(requests)
        outcome = of_blame(blame.search(hosts, play), hosts, verdicts.CHECK, "", lambda host: self.endings[host].actual)
        self.links += outcome.details["blamed"]["links"]
        for result in outcome.results:
            ending = self.endings[result.host]
            if result.status is Status.PASS:
                self.endings[result.host] = replace(ending, message="it also ran in a two-node job")
            elif result.status is Status.UNKNOWN:
                self.endings[result.host] = replace(ending, message=f"no two-node job ran: {', '.join(not_run[:1])}")
            else:
                self.endings[result.host] = verdicts.of_blame(result)
                if result.host not in outcome.details["blamed"]["nodes"]:
                    self.unblamed.add(result.host)


def run(
    nodes: Sequence[Participant],
    settings: Settings,
    request: Request,
    submit_host: SubmitHost,
    connector: Connector,
    say: Callable[[str], None],
) -> Outcome:
    """As many jobs at a time as the connector has forks. A head or login node gets no result, unless all are such."""
    test = _Test(settings, request, submit_host, connector)
    states = submit_host.locate([node.endpoint for node in nodes], connector)
    known = [(node, states[node.name].name) for node in nodes if node.name in states]
    for node in nodes:
        if node.name in states:
            continue
        if node.has_gpus or not known:
            status = Status.UNKNOWN if node.has_gpus else Status.SKIP
            test.endings[node.name] = Ending(status, "submit", "Slurm has no node of this name", "see slurm.conf")
    try:
        for start in range(0, len(known), connector.forks):
            test.run_group(known[start : start + connector.forks], say)
    except NoSlurm as error:
        for node, _ in known:
            test.endings.setdefault(node.name, Ending(Status.UNKNOWN, "submit", f"Slurm does not answer: {error}"))
    outcome = _outcome({node.name: test.endings[node.name] for node in nodes if node.name in test.endings}, test.ids)
    blamed = [host for host in outcome.details["blamed"]["nodes"] if host not in test.unblamed]
    outcome.details["blamed"] = {"nodes": blamed, "links": test.links}
    return outcome
