"""A rank on one GPU, through libcuda and libnccl."""

import ctypes
import time
from ctypes import byref, c_int, c_ulonglong, c_void_p
from typing import Any, Dict

from .cuda import CUDA_NOT_READY, NCCL_IN_PROGRESS, NCCL_SUM, NCCL_TYPES, Cuda, Nccl, UniqueId
from .patterns import Pattern
from .rank import Rank

_SPOILED = 0xFFFFFFFF  # in every type, not a number or -1
_ROOT = 0


class NcclRank(Rank):
    def prepare(self) -> Dict[str, Any]:
        self.cuda = cuda = Cuda()
        device, context = cuda.number("cuDeviceGet", self.job["device"]), c_void_p()
        cuda.call("cuDevicePrimaryCtxRetain", byref(context), device)
        cuda.call("cuCtxSetCurrent", context)  # NCCL takes the thread's current device
        self.nccl = Nccl(self.job["library"])
        self.stream, self.communicator = c_void_p(), c_void_p()
        cuda.call("cuStreamCreate", byref(self.stream), 0)
        self.sent = self.received = 0
        answer = {"device": cuda.device_name(device), "nccl": self.nccl.number("ncclGetVersion")}
        if self.rank == 0:
            meeting = UniqueId()
            self.nccl.call("ncclGetUniqueId", byref(meeting))
            answer["meeting"] = bytes(meeting).hex()
        return answer

    def _allocate(self, words: int) -> int:
        pointer = c_ulonglong()
        self.cuda.call("cuMemAlloc_v2", byref(pointer), 4 * words)
        return pointer.value

    def load(self, pattern: Pattern) -> None:
        for pointer in filter(None, (self.sent, self.received)):
            self.cuda.call("cuMemFree_v2", pointer)
        self.pattern, data = pattern, pattern.sent()
        self.words = pattern.received_count * pattern.width // 4 + 1
        self.sent, self.received = self._allocate(len(data) // 4 + 1), self._allocate(self.words)
        self.cuda.call("cuMemcpyHtoD_v2", self.sent, data, len(data))

    def _state(self, name: str) -> int:
        """The communicator's: well, or in progress. An error is raised, as coming from the call `name`."""
        state = c_int()
        self.nccl.call("ncclCommGetAsyncError", self.communicator, byref(state))
        self.nccl.check(name, state.value)
        return state.value

    def _call_to_its_end(self, name: str, *arguments: Any) -> None:
        """Under NCCL_COMM_BLOCKING=0 a call returns early, and the communicator takes no other until it is done."""
        self.nccl.call(name, *arguments)
        while self._state(name) == NCCL_IN_PROGRESS:
            time.sleep(0)

    def join(self, meeting: Any) -> None:
        identity = UniqueId.from_buffer_copy(bytes.fromhex(meeting))
        self._call_to_its_end("ncclCommInitRank", byref(self.communicator), self.ranks, identity, self.rank)

    def clear(self) -> None:
        self.cuda.call("cuMemsetD32_v2", self.received, _SPOILED, self.words)
        self.cuda.call("cuCtxSynchronize")

    def run(self, times: int) -> None:
        pattern = self.pattern
        name, operation = {
            "all-reduce": ("ncclAllReduce", [NCCL_SUM]),
            "all-gather": ("ncclAllGather", []),
            "reduce-scatter": ("ncclReduceScatter", [NCCL_SUM]),
            "broadcast": ("ncclBroadcast", [_ROOT]),
        }[pattern.collective]
        count = min(pattern.sent_count, pattern.received_count)  # where they differ, NCCL takes one rank's share
        arguments = (self.sent, self.received, count, NCCL_TYPES[pattern.dtype], *operation)
        for _ in range(times):
            self._call_to_its_end(name, *arguments, self.communicator, self.stream)
        # Polled, because a network error never ends the stream: it only shows on the communicator.
        while True:
            state = self.cuda.raw.cuStreamQuery(self.stream)
            self._state(name)
            if state != CUDA_NOT_READY:
                return self.cuda.check("cuStreamQuery", state)
            time.sleep(0)

    def result(self) -> bytes:
        copy = ctypes.create_string_buffer(self.pattern.received_count * self.pattern.width)
        self.cuda.call("cuMemcpyDtoH_v2", copy, self.received, len(copy))
        return copy.raw

    def leave(self) -> None:
        self.nccl.call("ncclCommDestroy", self.communicator)
