"""What a one-node GPU job needs of its node. Runs as the batch script's program, and again as a step."""

import ctypes
import os
import sys

gpus, memlock_kb, open_files = map(int, sys.argv[1:])

for directory in (os.environ["HOME"], "/tmp", "/dev/shm"):
    path = f"{directory}/checkpoint-{os.getpid()}"
    try:
        with open(path, "wb") as file:
            file.write(bytes(1 << 20))
    except OSError as error:
        sys.exit(f"{directory}: {error.strerror}")
    os.remove(path)

cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
if error := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
    sys.exit(f"CUDA error {error}")
if count.value != gpus:
    sys.exit(f"CUDA sees {count.value} of {gpus} GPUs")
for index in range(gpus):
    os.close(os.open(f"/dev/nvidia{index}", os.O_RDWR))  # as the real libcuda does

libc, size = ctypes.CDLL(None, use_errno=True), memlock_kb * 1024
libc.valloc.restype = ctypes.c_void_p
if libc.mlock(ctypes.c_void_p(libc.valloc(size)), ctypes.c_size_t(size)):
    sys.exit(f"mlock: {os.strerror(ctypes.get_errno())}")

shards = [os.dup(1) for _ in range(open_files - 32)]
