"""What Slurm knows of a job, and the job's output as its owner can read it."""

import contextlib
import re
from dataclasses import dataclass, field
from pathlib import Path

from nodeproof import probe
from nodeproof.agent.text import to_bytes
from nodeproof.commands.cluster import Cluster
from nodeproof.errors import InputError
from nodeproof.facts import Facts, NoEvidence
from nodeproof.facts.probing import ask
from nodeproof.formats import FormatError, hostlist
from nodeproof.slurm.client import NoSlurm, SubmitHost
from nodeproof.tickets.logs.reading import Log
from nodeproof.transport.endpoint import AgentError, Endpoint, TransportError

# Only fields that Slurm fills itself: in `scontrol show job`, a job's name can pass for its owner.
_SQUEUE = "%u|%T|%N|%P|%S|%l|%m|%C"
_SACCT = "User,State,NodeList,Partition,Start,Timelimit,ReqMem,ReqCPUS"
_END_BYTES = 4 << 20
"""Of a larger output, this much of each end is fetched."""


@dataclass
class Job:
    id: str
    owner: str
    state: str
    nodes: list[str]
    partition: str
    started: float | None
    limits: dict[str, str]
    outputs: list[str] = field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        return self.state in ("FAILED", "DEADLINE", "SPECIAL_EXIT")


def require_job_id(job: str) -> None:
    if not re.fullmatch(r"[0-9]{1,10}([_+][0-9]{1,10})?", job):
        raise InputError(f"--job takes a job's id, like 4711 or 4711_3, not '{job}'")


def parse_job(job: str, listing: str) -> Job | None:
    rows = [line.split("|") for line in listing.splitlines() if line.strip()]
    if len(rows) > 1:
        raise InputError(f"--job: {job} has {len(rows)} parts; name one, like {job}_1 or {job}+0")
    if not rows:
        return None
    if len(rows[0]) != 8 or not all(rows[0][:2]):
        raise FormatError(f"Slurm said '{listing.strip()[:80]}'")
    owner, state, nodes, partition, start, *limits = rows[0]
    hosts = [] if nodes in ("", "None assigned") else hostlist.expand(nodes)
    started = float(start) if start.isdigit() and hosts else None
    given = {name: value for name, value in zip(("time", "memory", "cpus"), limits, strict=True) if value}
    return Job(job, owner, state.split()[0], hosts, partition, started, given)


def _from_the_controller(job: str, submit_host: SubmitHost) -> Job | None:
    found = parse_job(
        job, submit_host.ask("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--format={_SQUEUE}")
    )
    if found:
        found.outputs = re.findall(
            r"^ +Std(?:Out|Err)=(/.*)$", submit_host.ask("scontrol", "show", "job", job), re.MULTILINE
        )
    return found


def _from_the_accounts(job: str, submit_host: SubmitHost) -> Job | None:
    sacct = ("sacct", "--noheader", "--parsable2", "--allocations", f"--jobs={job}")
    if found := parse_job(job, submit_host.ask(*sacct, f"--format={_SACCT}")):
        found.outputs = [f"{submit_host.ask(*sacct, '--format=WorkDir').strip()}/slurm-{job}.out"]
        with contextlib.suppress(NoSlurm):  # older versions do not keep the names
            named = submit_host.ask(*sacct, "--expand-patterns", "--format=StdOut,StdErr").strip().split("|")
            found.outputs = [path for path in named if path.startswith("/")] or found.outputs
    return found


def find_job(job: str, submit_host: SubmitHost) -> Job:
    submit_host.env, problems = submit_host.env | {"SLURM_TIME_FORMAT": "%s"}, []
    for source in (_from_the_controller, _from_the_accounts):
        try:
            if found := source(job, submit_host):
                found.outputs = list(dict.fromkeys(path for path in found.outputs if path != "/dev/null"))
                return found
        except (NoSlurm, FormatError) as error:
            problems.append(str(error))
    why = f" ({'; '.join(problems)})" if problems else ""
    raise InputError(f"--job: Slurm knows no job {job}{why}; give its log, and its nodes with -l")


def _read_as(owner: str, path: str, endpoint: Endpoint, cluster: Cluster) -> tuple[bytes, bool]:
    """The text, and whether its middle is left out."""
    deadline = cluster.connector.deadline()
    with cluster.connector.session(endpoint, deadline) as session:
        facts = Facts(session.identity)

        def output(*argv: str) -> bytes:
            ask(session, facts, [command := probe.run(*argv, "--", path, user=owner)], deadline)
            return to_bytes(facts.stdout(command))

        size, _, kind = output("stat", "-L", "-c", "%s %F").decode().partition(" ")
        if not kind.startswith("regular"):
            raise NoEvidence(f"it is a {kind.strip()}")
        if int(size) <= 2 * _END_BYTES:
            return output("head", "-c", size), False
        return b"\n".join(output(end, "-c", str(_END_BYTES)) for end in ("head", "tail")), True


def fetch_output(job: Job, endpoints: list[Endpoint], cluster: Cluster, folder: Path) -> tuple[list[Log], list[str]]:
    """From the first of `endpoints` that has each file. Also gives notes on what could not be had."""
    logs, notes = [], [] if job.outputs else [f"Job {job.id} has no output file."]
    for number, path in enumerate(job.outputs):
        problems = []
        for endpoint in endpoints:
            try:
                data, is_cut = _read_as(job.owner, path, endpoint, cluster)
            except (NoEvidence, TransportError, AgentError) as error:
                problems.append(f"on {endpoint.name}, {error}")
                continue
            if data.strip():
                (copy := folder / str(number)).write_bytes(data)
                logs.append(Log(path, copy))
            else:
                notes.append(f"{path} is empty.")
            if is_cut:
                notes.append(f"Only the ends of {path} were read, so its later line numbers are too low.")
            break
        else:
            notes.append(f"{path} cannot be read as {job.owner}: {'; '.join(problems)}")
    return logs, notes
