"""Putting probes to a node."""

import logging
import shlex
import time
from collections.abc import Iterable

from nodeproof.facts import Facts
from nodeproof.facts.validation import vetted
from nodeproof.formats.secrecy import HIDDEN
from nodeproof.probe import Probe, Processes, Run, Script
from nodeproof.transport import bundle, limits
from nodeproof.transport.session import Session

_log = logging.getLogger(__name__)


def _log_probes(host: str, probes: Iterable[Probe], facts: Facts) -> None:
    for probe in probes:
        if isinstance(probe, Run | Script):
            user = f" as {probe.user}" if probe.user else ""
            if isinstance(probe, Script):
                words = f"the agent's {probe.module}"
            else:
                words = f"{probe.argv[0]} {HIDDEN}" if probe in facts.private else shlex.join(probe.argv)
            _log.info("%s: run%s: %s", host, user, words)
        elif isinstance(probe, Processes):
            _log.debug("%s: look for the process %s", host, probe.name)
        else:
            _log.debug("%s: read %s", host, probe.path)


def _on_the_wire(probe: Probe) -> Probe:
    if not isinstance(probe, Script):
        return probe
    argv = (*(probe.python or ("{python}", "-I")), "-B", "-", *probe.arguments)
    return Run("run", argv, bundle.program(probe.module), probe.env, probe.user, None)


def ask(session: Session, facts: Facts, probes: Iterable[Probe], deadline: float) -> None:
    """Put the answers in `facts`. A probe that hangs may take half the time left, so that later rounds still run."""
    wanted = [probe for probe in dict.fromkeys(probes) if probe not in facts.answers]
    if not wanted:
        return
    if _log.isEnabledFor(logging.INFO):
        _log_probes(session.endpoint.name, wanted, facts)
    patience = max(0.1, (deadline - time.monotonic()) / 2)
    answers = session.call("probes", "answer_all", deadline, probes=list(map(_on_the_wire, wanted)), timeout=patience)
    limits.keep(facts, session.last_weight)
    facts.answers.update((probe, vetted(probe, answer)) for probe, answer in zip(wanted, answers, strict=True))
