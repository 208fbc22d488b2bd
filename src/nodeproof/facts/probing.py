"""Putting probes to a node."""

import logging
import shlex
import time
from collections.abc import Iterable

from nodeproof.facts import Facts
from nodeproof.facts.validation import vetted
from nodeproof.formats.secrecy import HIDDEN
from nodeproof.probe import Probe
from nodeproof.transport import bundle, limits
from nodeproof.transport.session import Session

_log = logging.getLogger(__name__)


def _log_probes(host: str, probes: Iterable[Probe], facts: Facts) -> None:
    for asked in probes:
        if asked[0] == "run":
            user = f" as {asked[4]}" if asked[4] else ""
            words = f"{asked[1][0]} {HIDDEN}" if asked in facts.private else shlex.join(asked[1])
            _log.info("%s: run%s: %s", host, user, words)
        elif asked[0] == "script":
            _log.info("%s: run%s: the agent's %s", host, f" as {asked[4]}" if asked[4] else "", asked[1])
        elif asked[0] == "processes":
            _log.debug("%s: look for the process %s", host, asked[1])
        else:
            _log.debug("%s: read %s", host, asked[1 if asked[0] == "parameters" else 2])


def _on_the_wire(asked: Probe) -> Probe:
    if asked[0] != "script":
        return asked
    _, module, arguments, env, user, python = asked
    interpreter = python or ("{python}", "-I")
    return ("run", (*interpreter, "-B", "-", *arguments), bundle.program(module), env, user, None)


def ask(session: Session, facts: Facts, probes: Iterable[Probe], deadline: float) -> None:
    """Put the answers in `facts`. A probe that hangs may take half the time left, so that later rounds still run."""
    wanted = [asked for asked in dict.fromkeys(probes) if asked not in facts.answers]
    if not wanted:
        return
    if _log.isEnabledFor(logging.INFO):
        _log_probes(session.endpoint.name, wanted, facts)
    patience = max(0.1, (deadline - time.monotonic()) / 2)
    answers = session.call("probes", "answer_all", deadline, probes=list(map(_on_the_wire, wanted)), timeout=patience)
    limits.keep(facts, session.last_weight)
    facts.answers.update((asked, vetted(asked, answer)) for asked, answer in zip(wanted, answers, strict=True))
