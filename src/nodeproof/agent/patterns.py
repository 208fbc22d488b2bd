"""The numbers that each rank puts into a collective, and those that it must get back.

All are whole and small, so that sums are exact in every type, in whatever order they are made.
"""

import struct
from typing import Any, Callable, Dict, Optional

# Primes, so that data landing at a wrong offset, or coming from a wrong rank, changes the result.
_POSITIONS, _RANKS, _NARROW_TERMS, _NARROW_LIMIT = 251, 61, 7, 127
_CODES = {"int8": "b", "int32": "i", "int64": "q", "float16": "e", "bfloat16": "f", "float32": "f", "float64": "d"}
DTYPES = tuple(_CODES)
COLLECTIVES = ("all-reduce", "all-gather", "reduce-scatter", "broadcast")
_SUMMING = ("all-reduce", "reduce-scatter")


def width(dtype: str) -> int:
    return 2 if dtype == "bfloat16" else struct.calcsize("<" + _CODES[dtype])


def whole_bytes(collective: str, size: int, dtype: str, ranks: int) -> int:
    """`size` rounded to what the ranks can share out. As in nccl-tests, it is that of the whole buffer."""
    unit = width(dtype) * (ranks if collective in ("all-gather", "reduce-scatter") else 1)
    return max(1, size // unit) * unit


class Pattern:
    def __init__(self, case: Dict[str, Any], rank: int, ranks: int) -> None:
        self.collective, self.dtype = str(case["collective"]), str(case["dtype"])
        self.rank, self.ranks, self.width = rank, ranks, width(self.dtype)
        self.count = whole_bytes(self.collective, case["size"], self.dtype, ranks) // self.width
        self.sent_count = self.count // ranks if self.collective == "all-gather" else self.count
        self.received_count = self.count // ranks if self.collective == "reduce-scatter" else self.count

    def _encoded(self, number: int) -> bytes:
        return struct.pack("<" + _CODES[self.dtype], number)[-self.width :]  # bfloat16 is float32's upper half

    def _decoded(self, data: bytes) -> float:
        code = "<" + _CODES[self.dtype]
        return float(struct.unpack(code, data.rjust(struct.calcsize(code), b"\0"))[0])

    def _number(self, rank: int, position: int) -> int:
        number = position + 1 + rank % _RANKS
        if self.width >= 4:
            return number
        if self.collective not in _SUMMING:
            return number % _NARROW_LIMIT
        # A narrow type holds the sum of only a few ranks, so they take turns.
        turns = -(-self.ranks // (_NARROW_LIMIT // _NARROW_TERMS))
        return 0 if (rank - position) % turns else 1 + number % _NARROW_TERMS

    def _tiled(self, count: int, value: Callable[[int], int], start: int = 0) -> bytes:
        period = b"".join(self._encoded(value((start + position) % _POSITIONS)) for position in range(_POSITIONS))
        return (period * (count // _POSITIONS + 1))[: count * self.width]

    def _sent_by(self, rank: int) -> bytes:
        return self._tiled(self.sent_count, lambda position: self._number(rank, position))

    def sent(self) -> bytes:
        return self._sent_by(self.rank)

    def expected(self) -> bytes:
        if self.collective == "broadcast":
            return self._sent_by(0)
        if self.collective == "all-gather":
            parts = [self._sent_by(rank) for rank in range(min(self.ranks, _RANKS))]
            return b"".join(parts[rank % _RANKS] for rank in range(self.ranks))
        start = self.rank * self.received_count if self.collective == "reduce-scatter" else 0
        return self._tiled(self.received_count, lambda at: sum(self._number(r, at) for r in range(self.ranks)), start)

    def mistake(self, received: bytes) -> Optional[str]:
        expected, size = self.expected(), self.width
        if received == expected:
            return None
        what = "wrong sum" if self.collective in _SUMMING else "wrong data"
        if len(received) != len(expected):
            return "{}: {} bytes, not {}".format(what, len(received), len(expected))
        low, high = 0, self.received_count
        while high - low > 1:
            middle = (low + high) // 2
            same = received[size * low : size * middle] == expected[size * low : size * middle]
            low, high = (middle, high) if same else (low, middle)
        found, wanted = (self._decoded(data[size * low : size * high]) for data in (received, expected))
        return "{}: element {} is {:.10g}, not {:.10g}".format(what, low, found, wanted)
