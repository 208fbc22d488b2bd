"""Nodes that are ready for a backend, each with its session."""

import posixpath
from dataclasses import dataclass

from nodeproof import probe
from nodeproof.facts import Facts, NoEvidence
from nodeproof.facts.probing import ask
from nodeproof.live.collective.settings import SCOPES, Plan
from nodeproof.live.readiness import NotReady, Participant, idle_gpus, require_user
from nodeproof.results import Status
from nodeproof.transport.session import Session

_FINDS_TORCH = "import importlib.util, sys; importlib.util.find_spec('torch') or sys.exit('it has no PyTorch')"


@dataclass(frozen=True, eq=False)
class ReadyNode:
    node: Participant
    session: Session
    devices: list[str]
    programs: dict[str, str]
    """The path of nccl-tests' program for each collective."""

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def hostname(self) -> str:
        return str(self.session.identity["hostname"])

    @property
    def ranks(self) -> int:
        return len(self.devices) or 1

    @property
    def kind(self) -> object:
        """Nodes of one kind should be equally fast."""
        return frozenset(self.node.role.names if self.node.role else ()), tuple(self.devices)


def _require_torch(node: Participant, session: Session, plan: Plan, in_job: bool, deadline: float) -> None:
    facts, who = Facts(session.identity), probe.run("id", "-u", user=node.user)
    finding = probe.run(str(plan.settings.python), "-c", _FINDS_TORCH, user=node.user, env=node.env | plan.settings.env)
    try:
        ask(session, facts, [who], deadline)
        if not (node.user or in_job) or facts.stdout(who).strip() == "0":
            why = "a user's interpreter is never run as root or as the SSH account"
            raise NotReady(Status.UNKNOWN, why, "name an ordinary user with --as-user")
        ask(session, facts, [finding], deadline)
        facts.stdout(finding)
    except NoEvidence as error:
        why = f"{plan.settings.python} cannot be used: {str(error).replace(_FINDS_TORCH, '...')}"
        raise NotReady(Status.UNKNOWN, why, "give --python an interpreter of this node that has PyTorch") from None


def _programs(node: Participant, session: Session, plan: Plan, deadline: float) -> dict[str, str]:
    wanted = {case.collective for scope in SCOPES for case in plan.cases(scope, [node])}
    directory = plan.settings.nccl_tests or ""
    names = {
        operation: posixpath.join(directory, f"{operation.replace('-', '_')}_perf") for operation in sorted(wanted)
    }
    finding = probe.script("site_program", *names.values(), user=node.user, env=node.env | plan.settings.env)
    ask(session, facts := Facts(session.identity), [finding], deadline)
    try:
        answer = facts.json(finding)
    except NoEvidence as error:
        raise NotReady(Status.UNKNOWN, str(error), error.fix) from None
    if "problem" in answer:
        raise NotReady(Status.UNKNOWN, answer["problem"], "give --nccl-tests the directory of the site's own build")
    return {collective: answer["paths"][name] for collective, name in names.items()}


def make_ready(node: Participant, session: Session, plan: Plan, in_job: bool, deadline: float) -> ReadyNode:
    """Raises NotReady."""
    require_user(node, session, deadline)
    if plan.backend == "torch":
        _require_torch(node, session, plan, in_job, deadline)
    programs = _programs(node, session, plan, deadline) if plan.backend == "nccl-tests" else {}
    if not plan.on_gpus:
        return ReadyNode(node, session, [], programs)
    env, force = node.env | plan.settings.env, plan.settings.force
    return ReadyNode(node, session, idle_gpus(node, session, env, force, deadline, plan.backend == "nccl"), programs)
