"""What the workers of live tests may answer to each order."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from nodeproof.transport.shapes import Shape, either, flag, integer, list_of, number, one_of, plain, record, row, text

_PORT = integer(0, 65535)
_SECONDS = number(1e-12, 1e9)
_DIALLED = {"state": one_of("open", "reset", "rejected", "silent", "unrouted", "cut"), "source": row(text, _PORT)}
_CALL = either(record(_DIALLED), record(_DIALLED | {"packet": integer(0, 1 << 17), "carried": flag}))
_PINGPONG = record({"status": integer(-255, 255), "said": text}, {"port": text})
_RUNNER = either(record({"problem": text, "fix": text}), record({"user": text, "memlock": text, "whose": text}))
_BY_NAME: dict[str, Shape] = {
    "close": flag,
    "prepare": _RUNNER,
    "alone": _PINGPONG,
    "serve": _PORT,
    "dial": _PINGPONG,
    "finish": _PINGPONG,
}
_RANK = {"device": text, "nccl": integer(0), "interface": text, "address": text}
_TORCH_RESULT = either(record({"torch": text}, extensible=True), record({"case": integer(0), "seconds": _SECONDS}))
_LAUNCHED = record({"results": list_of(_TORCH_RESULT), "output": text})


def _of_a_named_order(name: str, arguments: Mapping[str, Any]) -> Shape:
    """`live ports` and `live rdma`."""
    if "places" in arguments:
        return list_of(one_of("ours", "service", "nobody"), len(arguments["places"]))
    return list_of(_CALL, len(arguments["calls"])) if "calls" in arguments else _BY_NAME.get(name, plain)


class Conversations:
    def __init__(self) -> None:
        self._awaited: dict[str, Shape] = {}
        self._cases: dict[str, int] = {}

    def _answer_to(self, worker: str, order: Any) -> Shape:
        match order:
            case [str(name), dict(arguments)]:
                return _of_a_named_order(name, arguments)
            case {"backend": _, "rank": rank, "cases": cases}:
                self._cases[worker] = len(cases)
                return record({} if rank else {"meeting": plain}, _RANK, extensible=True)
            case "go":
                return list_of(_SECONDS, self._cases.get(worker))
            case {"argv": _}:
                return _LAUNCHED
        return record({"port": _PORT}) if order == {} else plain

    def follow(self, orders: Mapping[str, str], events: Iterable[Mapping[str, Any]]) -> None:
        """Raises ValueError."""
        for worker, order in orders.items():
            self._awaited[worker] = self._answer_to(worker, json.loads(order))
        for event in events:
            if "line" not in event:
                continue
            members = {"done": self._awaited.get(event["worker"], plain), "stage": text, "doing": text, "error": text}
            try:
                fits = record({}, members)(json.loads(event["line"]))
            except (ValueError, RecursionError):
                fits = False
            if not fits:
                raise ValueError(f"its worker said {event['line'][:80]!r}")
