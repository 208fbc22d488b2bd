"""Stand-in GPUs, behind the paths and commands that real ones have."""

import json

from nodeproof.lab.node_files import Files, plain, program

GPUS = 2
DRIVER = "550.90.07"


def files(address: str) -> Files:
    gpus = [
        {
            "index": index,
            "name": "Stand-in GPU (no hardware)",
            "uuid": f"GPU-00000000-0000-0000-0000-{index:012}",
            "driver_version": DRIVER,
            "memory.used": 1,
        }
        for index in range(GPUS)
    ]
    texts = {
        "/lab/gpus.json": json.dumps({"gpus": gpus, "processes": []}),
        "/lab/stand-in.conf": f"STAND_IN_GPUS={GPUS}\nSTAND_IN_ADDRESS={address}\n",
        "/lab/proc/driver/nvidia/version": f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {DRIVER}  (stand-in)\n",
        "/usr/local/cuda/version.json": json.dumps({"cuda": {"name": "CUDA SDK (stand-in)", "version": "12.4.1"}}),
    }
    return plain(texts) | {"/usr/bin/nvidia-smi": program("nvidia-smi.py")}
