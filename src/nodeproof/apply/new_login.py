"""The new login that stops a node's undo timer, by showing that its changes leave SSH working."""

import time
from dataclasses import dataclass

from nodeproof.check.node_state import ROOT
from nodeproof.transport.connector import Connector
from nodeproof.transport.endpoint import AgentError, Endpoint, NodeDown, TransportError
from nodeproof.transport.session import Session

ATTEMPT_SECONDS = 15
_PENALTY_SECONDS = 10
"""What OpenSSH charges for a refused login, which takes a connection by Fabric and another by ssh."""


@dataclass(frozen=True)
class Login:
    session: Session | None
    """None if no login got in. It is the caller's to release."""
    stopped_the_timer: bool
    refused: str
    """Why the first attempt failed, if one did."""


def _pause_after_refusal(times: int, timer_left: float) -> float:
    """sshd and fail2ban ban an address that keeps failing to log in, and the ban would outlast the undo."""
    if timer_left <= 0:
        return max(1, -timer_left)
    until_undone = timer_left + 1
    if times > 2:
        return until_undone
    return min(until_undone, max(_PENALTY_SECONDS, timer_left / 2 if times == 2 else 0))


def log_in(endpoint: Endpoint, connector: Connector, run: str | None, confirm_timeout: float) -> Login:
    """Try until a login stops the run's timer or, once that has undone the run, finds none. None is any run."""
    timer_ends = time.monotonic() + confirm_timeout
    give_up = timer_ends + connector.timeout
    # Short attempts: one unanswered packet must not use up the timer.
    patience = max(ATTEMPT_SECONDS, min(connector.timeout, confirm_timeout) / 2)
    refused, times_turned_away = "", 0
    while time.monotonic() < give_up:
        deadline, pause, session = time.monotonic() + patience, 0.5, None
        try:
            session = connector.acquire(endpoint, deadline, anew=True)
            answer = session.call("timer", "confirm", deadline, root=ROOT, run=run)
            if answer != "wait":
                return Login(session, answer == "confirmed", refused)
        except (TransportError, AgentError) as error:
            refused = refused or str(error)
            if not isinstance(error, NodeDown):
                times_turned_away += 1
                pause = _pause_after_refusal(times_turned_away, timer_ends - time.monotonic())
        if session:  # only a login made after the changes counts
            session.close()
            connector.release(session)
        time.sleep(max(0, min(pause, give_up - time.monotonic())))
    return Login(None, False, refused)
