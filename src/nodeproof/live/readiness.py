"""Whether a node can take part in a collective, and with how many ranks."""

from dataclasses import dataclass, field

from nodeproof import probe
from nodeproof.facts import Facts, NoEvidence
from nodeproof.formats import FormatError, nvidia
from nodeproof.probing import ask
from nodeproof.results import Status
from nodeproof.transport.endpoint import Endpoint
from nodeproof.transport.session import Session

_PROCESSES = probe.run("nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader")
_MEMORY = probe.run("nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits")
_IDLE_MIB = 1024
"""A container's processes may be hidden, but not their memory."""


@dataclass(frozen=True)
class Participant:
    endpoint: Endpoint
    has_gpus: bool = False
    """By its role."""
    gpu_count: int | None = None
    library: str | None = None
    user: str | None = None
    env: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.endpoint.name


class NotReady(Exception):
    def __init__(self, status: Status, why: str, fix: str = "") -> None:
        super().__init__(why)
        self.status, self.fix = status, fix


def _require_idle(facts: Facts) -> None:
    try:
        pids = [row["pid"] for row in nvidia.query_rows(facts.stdout(_PROCESSES), ["pid"])]
        used = [row["used"] for row in nvidia.query_rows(facts.stdout(_MEMORY), ["used"])]
    except (NoEvidence, FormatError) as error:
        raise NotReady(Status.UNKNOWN, f"its GPUs may be busy: {error}", "--force tests them regardless") from None
    most = max((int(amount) for amount in used if amount.isdigit()), default=0)
    if pids or most > _IDLE_MIB:
        why = f"process {pids[0]} is using a GPU" if pids else f"a GPU has {most} MiB in use"
        raise NotReady(Status.SKIP, f"busy: {why}", "wait for the job to end, or use --force")


def idle_gpus(node: Participant, session: Session, env: dict[str, str], force: bool, deadline: float) -> int:
    facts = Facts(session.identity)
    devices = probe.script("cuda", "devices", user=node.user, env=env)
    library = probe.script("cuda", "nccl", *filter(None, [node.library]), user=node.user, env=env)
    ask(session, facts, [devices, library, *(() if force else (_PROCESSES, _MEMORY))], deadline)
    try:
        answers = facts.json(devices) | facts.json(library)
    except NoEvidence as error:
        raise NotReady(Status.UNKNOWN, str(error), error.fix) from None
    if "problem" in answers:
        raise NotReady(Status.FAIL, answers["problem"], "see `nodeproof check`; --backend tcp tests the network alone")
    if not force:
        _require_idle(facts)
    found, wanted = len(answers["devices"]), node.gpu_count or 1
    if not found or (found < wanted and "CUDA_VISIBLE_DEVICES" not in env):
        raise NotReady(Status.FAIL, f"CUDA sees {found} of its {wanted} GPUs", "see `nodeproof check --only gpu`")
    return found
