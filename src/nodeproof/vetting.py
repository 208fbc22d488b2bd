"""JSON inside an answer that other nodes' results or later runs rest on, so that a surprise would cost those too."""

import json
from collections.abc import Sequence

from nodeproof.agent import ledger
from nodeproof.facts import Answer
from nodeproof.probe import Probe
from nodeproof.transport.answers import COMMAND_SECONDS, DISRUPTION, PATH
from nodeproof.transport.shapes import (
    Shape,
    either,
    flag,
    integer,
    list_of,
    map_of,
    nothing,
    one_of,
    record,
    row,
    text,
    word,
)

_WORDS = list_of(text)
_ADDED = {"check": text, "playbook": text, "disruption": DISRUPTION, "cuts_access": flag, "secret": flag}
_FILE = _ADDED | {"type": one_of("file"), "path": PATH, "created": flag, "validate": _WORDS}
_COMMAND = (
    _ADDED
    | {"type": one_of("command"), "argv": _WORDS, "undo": lambda argv: _WORDS(argv) and bool(argv)}
    | {"stdin": text, "undo_stdin": text, "env": list_of(row(text, text)), "touches": list_of(PATH)}
    | {"phase": integer(1, 7), "timeout": COMMAND_SECONDS}
)
_ORIGIN = {"run": text, "step": integer()}
_ITEM = either(
    record(_FILE | {"digest": text}, _ORIGIN),
    record(_FILE | {"hunks": list_of(row(text, text))}, _ORIGIN),
    record(_ADDED | {"type": one_of("value"), "path": PATH, "before": text, "value": text}, _ORIGIN),
    record(_COMMAND, _ORIGIN | {"snapshot": _WORDS}),
)
_LEDGER = record({"format": integer(), "items": list_of(_ITEM)})

_PROBLEM = record({"problem": text}, extensible=True)
_RESOLVED = map_of(text, either(nothing, record({"addresses": list_of(word(64)), "error": text})))
_ADDRESS = record({}, {"local": word(64), "prefixlen": integer(0, 128), "label": word(255)}, extensible=True)
_LINK = record(
    {},
    {"ifname": word(255), "link_type": text, "flags": _WORDS, "mtu": integer(0), "addr_info": list_of(_ADDRESS)},
    extensible=True,
)


def _of_a_script(module: str, arguments: Sequence[str]) -> Shape | None:
    if module == "names":
        return record({"hostname": text, "fqdn": text, "names": lambda v: _RESOLVED(v) and v.keys() >= {*arguments}})
    if module == "site_program":
        return either(_PROBLEM, record({"paths": record(dict.fromkeys(arguments, PATH))}))
    if module == "rdma_sysfs" and arguments[0] == "counters":  # the next run compares with these
        return map_of(text, map_of(text, integer(0, 1 << 64)))
    if module == "cuda":
        found = {"version": integer(0), "path": text} if arguments[0] == "nccl" else {"devices": _WORDS}
        return either(_PROBLEM, record(found))
    return None


def _fits(shape: Shape, said: str) -> bool:
    try:
        return shape(json.loads(said))
    except (ValueError, RecursionError):
        return False


def vetted(asked: Probe, answer: Answer) -> Answer:
    """The answer or, if what it holds is misshapen, a failure in its place."""
    if asked[:2] == ("one", "value") and asked[2].endswith(f"/nodeproof/{ledger.NAME}") and "text" in answer:
        return answer if _fits(_LEDGER, answer["text"]) else {"error": "failed", "detail": "it is damaged"}
    if answer.get("status") != 0:
        return answer
    if asked[0] == "script":
        shape = _of_a_script(asked[1], asked[2])
    else:
        shape = list_of(_LINK) if asked[1] == ("ip", "-json", "address") else None
    if shape and not _fits(shape, answer["stdout"]):
        return {"error": "failed", "detail": "its output is not JSON of the usual form"}
    return answer
