"""The settings that sites commonly make. NCCL has hundreds more, and ignores a name that it does not know."""

import difflib
from functools import lru_cache

NUMBER_SETTINGS = (
    "NCCL_CROSS_NIC",
    "NCCL_IB_ADAPTIVE_ROUTING",
    "NCCL_IB_DISABLE",
    "NCCL_IB_GID_INDEX",
    "NCCL_IB_PCI_RELAXED_ORDERING",
    "NCCL_IB_QPS_PER_CONNECTION",
    "NCCL_IB_RETRY_CNT",
    "NCCL_IB_ROCE_VERSION_NUM",
    "NCCL_IB_SL",
    "NCCL_IB_TC",
    "NCCL_IB_TIMEOUT",
    "NCCL_NVLS_ENABLE",
    "NCCL_P2P_DISABLE",
    "NCCL_SHM_DISABLE",
)
_COMMON = (
    *NUMBER_SETTINGS,
    "NCCL_DEBUG",
    "NCCL_IB_HCA",
    "NCCL_NET_GDR_LEVEL",
    "NCCL_SOCKET_FAMILY",
    "NCCL_SOCKET_IFNAME",
)


@lru_cache(maxsize=256)
def meant_by(name: str) -> str | None:
    """The common setting that this is a slip of the finger for."""
    words = [common.removeprefix("NCCL_") for common in _COMMON]
    close = difflib.get_close_matches(name.removeprefix("NCCL_"), words, n=1, cutoff=0.9)
    return f"NCCL_{close[0]}" if close and name.startswith("NCCL_") and name not in _COMMON else None
