"""One rank of a live collective, as a program. It says what stage it is in, and waits for an order between phases."""

import time
from typing import Any, Dict

from .nccl_rank import NcclRank
from .rank import Line, Rank
from .tcp_rank import TcpRank

_BACKENDS = {"nccl": NcclRank, "tcp": TcpRank}


def _checked(rank: Rank, line: Line, stage: str, times: int) -> Dict[str, Any]:
    line.send(stage=stage)
    rank.all_reduce(1)  # brings the ranks into step
    rank.clear()
    started = time.perf_counter()
    rank.all_reduce(times)
    seconds = (time.perf_counter() - started) / times
    wrong = rank.wrong_sum(rank.result())
    if wrong:
        raise RuntimeError(wrong)
    return {"seconds": seconds}


def main() -> None:
    line = Line()
    job = line.receive()
    try:
        line.send(stage="set-up")
        rank = _BACKENDS[job["backend"]](job, lambda what: line.send(doing=what))
        line.send(done=rank.prepare())
        meeting = line.receive()
        line.send(stage="init")
        rank.join(meeting)
        line.send(done=_checked(rank, line, "warm-up", 1))
        line.receive()
        line.send(done=_checked(rank, line, "all-reduce", job["iterations"]))
        line.receive()
        line.send(stage="clean-up")
        rank.leave()
        line.send(done={})
    except Exception as error:
        line.send(error=str(error) or type(error).__name__)
    # Leaving now would break the peers' connections, and their errors would bury this one.
    line.receive()
