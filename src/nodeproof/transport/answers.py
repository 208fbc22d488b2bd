"""What each of the agent's functions may answer. Nothing that a node says gets further without fitting."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nodeproof.transport.endpoint import AgentError
from nodeproof.transport.shapes import (
    Shape,
    either,
    flag,
    integer,
    list_of,
    map_of,
    nothing,
    number,
    one_of,
    plain,
    record,
    row,
    text,
    word,
)
from nodeproof.transport.worker_answers import Conversations

PATH = word(1 << 16)
DISRUPTION = one_of("live", "restart", "reboot")
COMMAND_SECONDS = number(0, 1e6)
_LONGEST_ERROR = 1 << 14
_NAME = word(255)
_ACCOUNT = word(1024)  # Active Directory allows 256 characters, and then its domain
_ID = integer(0, 1 << 32)
_TIME = number(0, 1e10)

_IDENTITY = record(
    {"uid": _ID, "time": _TIME} | dict.fromkeys(("hostname", "kernel", "machine", "python", "ssh_connection"), _NAME)
)
_FAILURE = record({"error": one_of("absent", "denied", "timeout", "invalid", "failed"), "detail": text})
_OUTPUT = record({"status": integer(-255, 255), "stdout": text, "stderr": text})
_STAT = {"target": PATH, "mode": integer(0, 0o7777), "uid": _ID, "gid": _ID, "owner": _ACCOUNT, "group": _ACCOUNT}
_VIEWS = {
    "read": either(record(_STAT | {"text": text}), _FAILURE),
    "digest": either(record(_STAT | {"sha256": word(64)}, {"inode": word(64)}), _FAILURE),
    "attributes": either(record(_STAT, {"inode": word(64)}), _FAILURE),
    "stat": either(record(_STAT), _FAILURE),
    "value": either(record({"text": text}), _FAILURE),
}
_GLOBS = {name: either(record({"matches": map_of(PATH, view)}), _FAILURE) for name, view in _VIEWS.items()}
_PROCESSES = either(record({"pids": list_of(_ID)}), _FAILURE)
_RUN = either(_OUTPUT, _FAILURE)

_OUTCOME = record({"state": one_of("done", "already", "moved", "failed", "skipped"), "error": text})
_JOURNAL_ENTRY = record(
    {"type": _NAME, "step": _ID, "undone": flag, "possible": flag, "edited": either(nothing, PATH)},
    {"check": text, "diff": text, "undo_diff": text, "stage": integer(0, 4), "disruption": DISRUPTION}
    | {"cuts_access": flag, "secret": flag, "loses_jobs": flag}
    | {"together": list_of(_NAME), "timeout": COMMAND_SECONDS},
)
_APPLY = record(
    {"run": _NAME, "site": either(nothing, _NAME), "planned": either(nothing, list_of(text))}
    | {"checks": list_of(text), "in_place": list_of(text)}
)
_EVENT = either(
    record({"worker": _NAME, "line": text}), record({"worker": _NAME, "exit": integer(-255, 255), "log": text})
)


def _to_probe(probe: Sequence[Any]) -> Shape:
    if probe[0] in ("one", "glob"):
        return (_VIEWS if probe[0] == "one" else _GLOBS)[probe[1]]
    return {"processes": _PROCESSES, "parameters": _VIEWS["value"]}.get(probe[0], _RUN)


_FIXED: dict[str, Shape] = {
    "server.hello": _IDENTITY,
    "probes.clock": _TIME,
    "processes.run": _OUTPUT,
    "undo.applies": list_of(_APPLY),
    "undo.plan": list_of(_JOURNAL_ENTRY),
    "undo.read_back": map_of(PATH, flag),
    "timer.confirm": one_of("confirmed", "none", "wait"),
    "workers.exchange": list_of(_EVENT),
    "workers.stop": map_of(_NAME, text),
    "relay.exchange": list_of(row(_NAME, one_of("out", "err", "end"), text)),
}
_BY_REQUEST: dict[str, Callable[[Mapping[str, Any]], Shape]] = {
    "probes.answer_all": lambda arguments: row(*map(_to_probe, arguments["probes"])),
    "executor.apply": lambda arguments: list_of(_OUTCOME, len(arguments["changes"])),
}
_REFUSAL = record({"error": text})


def _clipped(error: str) -> str:
    half = _LONGEST_ERROR // 2
    return error if len(error) <= _LONGEST_ERROR else f"{error[:half]} ... {error[-half:]}"


class Reader:
    """Of one session's answers."""

    def __init__(self) -> None:
        self._conversations = Conversations()

    def value(self, line: bytes, function: str, arguments: Mapping[str, Any]) -> Any:
        """Raises AgentError if the agent reports one, and ValueError if this is not how an agent answers."""
        try:
            answer = json.loads(line.decode())
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        except ValueError:
            raise ValueError("it is not JSON") from None
        if _REFUSAL(answer):
            raise AgentError(_clipped(answer["error"]))
        shape = _BY_REQUEST[function](arguments) if function in _BY_REQUEST else _FIXED.get(function, plain)
        if not record({"value": shape})(answer):
            raise ValueError(f"it is not what {function} returns")
        value = answer["value"]
        if function == "workers.exchange":
            self._conversations.follow(arguments["send"], value)
        elif function == "executor.apply":
            value = [outcome | {"error": _clipped(outcome["error"])} for outcome in value]
        return value
