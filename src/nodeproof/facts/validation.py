"""JSON inside an answer that other nodes' results or later runs rest on, so that a surprise would cost those too."""

import ipaddress
import json
from functools import lru_cache
from typing import Any

from nodeproof.agent import ledger, unfinished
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
    plain,
    record,
    row,
    text,
    word,
)


def _ip_address(value: object) -> bool:
    """Raises ValueError, as text that is not JSON does."""
    return isinstance(value, str) and bool(ipaddress.ip_address(value).version)


_WORDS = list_of(text)
_ADDED = {"check": text, "playbook": text, "disruption": DISRUPTION, "cuts_access": flag, "secret": flag}
_FILE = _ADDED | {"type": one_of("file"), "path": PATH, "created": flag, "validate": _WORDS}
_COMMAND = (
    _ADDED
    | {"type": one_of("command"), "argv": _WORDS, "undo": lambda argv: _WORDS(argv) and bool(argv)}
    | {"stdin": text, "undo_stdin": text, "env": list_of(row(text, text)), "touches": list_of(PATH)}
    | {"phase": integer(1, 7), "timeout": COMMAND_SECONDS}
)
_ORIGIN = {"run": text, "step": integer(), "site": text}
_ITEM = either(
    record(_FILE | {"digest": text}, _ORIGIN),
    record(_FILE | {"hunks": list_of(row(text, text))}, _ORIGIN),
    record(_ADDED | {"type": one_of("value"), "path": PATH, "before": text, "value": text}, _ORIGIN),
    record(_COMMAND, _ORIGIN | {"snapshot": _WORDS}),
)
_LEDGER = record({"format": integer(), "items": list_of(_ITEM)})
_UNFINISHED_RUN = record({"run": text, "site": text, "playbook": text, "planned": _WORDS, "untested": flag})
_UNFINISHED = record({"format": integer(), "runs": list_of(_UNFINISHED_RUN)})

_PROBLEM = record({"problem": text}, extensible=True)
_RESOLVED = map_of(text, either(nothing, record({"addresses": list_of(word(64)), "error": text})))
_ADDRESS = record({}, {"local": word(64), "prefixlen": integer(0, 128), "label": word(255)}, extensible=True)
_LINK = record(
    {},
    {"ifname": word(255), "link_type": text, "flags": _WORDS, "mtu": integer(0), "addr_info": list_of(_ADDRESS)},
    extensible=True,
)
_DEVICE_FILE = either(nothing, record({"path": text, "mode": integer(0, 0o7777), "group": text, "usable": flag}))
_TEXT_OR_NONE = either(nothing, text)
_RDMA_PORT = record(
    {"number": integer(0, 1 << 32), "interface": _TEXT_OR_NONE}
    | {"gids": either(nothing, list_of(row(integer(0), text, _TEXT_OR_NONE, _TEXT_OR_NONE)))},
    extensible=True,
)
_BY_SCRIPT: dict[tuple[str, ...], Shape] = {
    ("cuda", "nccl"): either(_PROBLEM, record({"version": integer(0), "path": text})),
    ("cuda", "devices"): either(_PROBLEM, record({"devices": _WORDS})),
    ("nccl_host", "addresses"): list_of(row(text, _ip_address, integer(0, 128), flag)),
    ("nccl_host", "conf"): record({"path": text, "entries": list_of(row(integer(1), text, text))}),
    ("netfilter",): _WORDS,
    ("rdma_sysfs", "access"): record(
        {"verbs": map_of(text, _DEVICE_FILE), "rdma_cm": _DEVICE_FILE}
        | {"library": either(nothing, record({"dma_buf": flag}))}
    ),
    ("rdma_sysfs", "counters"): map_of(text, map_of(text, integer(0, 1 << 64))),
    ("rdma_sysfs", "devices"): list_of(record({"name": word(255), "ports": list_of(_RDMA_PORT)}, extensible=True)),
}
_LONGEST_REMEMBERED = 1 << 18
_OWN_FILES = (f"/nodeproof/{ledger.NAME}", f"/nodeproof/{unfinished.NAME}")


def _links(value: Any) -> bool:
    """Every node has a loopback. Believed, an empty list would make its name look wrong on all its peers."""
    return list_of(_LINK)(value) and any("ifname" in link for link in value)


def _shape_of(asked: Probe) -> Shape | None:
    if asked[0] == "one":
        return _LEDGER if asked[2].endswith(ledger.NAME) else _UNFINISHED
    if asked[0] == "run":
        return _links if asked[1] == ("ip", "-json", "address") else None
    module, arguments = asked[1:3]
    if module == "names":
        return record({"hostname": text, "fqdn": text, "names": lambda v: _RESOLVED(v) and v.keys() >= {*arguments}})
    if module == "site_program":
        return either(_PROBLEM, record({"paths": record(dict.fromkeys(arguments, PATH))}))
    return _BY_SCRIPT.get((module, *arguments[:1]))


def _fits(asked: Probe, said: str) -> bool:
    """Where no shape is known, what is not JSON at all is left to its reader, who can say more about it."""
    shape = _shape_of(asked)
    try:
        return (shape or plain)(json.loads(said))
    except RecursionError:
        return False
    except ValueError:
        return not shape


_fits_as_before = lru_cache(maxsize=256)(_fits)  # nodes mostly say the same


def _json_in(asked: Probe, answer: Answer) -> str | None:
    if asked[:2] == ("one", "value") and asked[2].endswith(_OWN_FILES):
        return answer.get("text")
    prints_json = asked[0] == "script" or (asked[0] == "run" and not {"-json", "--json"}.isdisjoint(asked[1]))
    return answer["stdout"] if prints_json and answer.get("status") == 0 else None


def vetted(asked: Probe, answer: Answer) -> Answer:
    """The answer or, if what it holds is misshapen, a failure in its place."""
    said = _json_in(asked, answer)
    if said is None or (_fits if len(said) > _LONGEST_REMEMBERED else _fits_as_before)(asked, said):
        return answer
    return {"error": "failed", "detail": "it is not JSON of the usual form"}
