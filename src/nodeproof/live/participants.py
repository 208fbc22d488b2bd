"""A site's hosts as a live test sees them."""

from nodeproof.live.readiness import Participant
from nodeproof.site.loader import Target


def participant(target: Target, user: str | None) -> Participant:
    gpu, nccl = (target.role.specs.get(key) for key in ("gpu", "nccl"))
    has_gpus = gpu is not None and gpu.count != 0
    return Participant(
        target.endpoint, has_gpus, gpu.count if gpu else None, nccl.library if nccl else None, user, role=target.role
    )
