"""What a role can say about GPUs."""

from typing import Annotated

from pydantic import Field

from nodeproof.resources.schema import AbsolutePath, Count, FilledLine, Schema, Versions, one_or_many


class GpuSpec(Schema):
    count: Count | None = None
    """Whole GPUs, not MIG instances. With 0, the node must have no usable GPU, and no health check runs. Left out,
    health checks run if the node has an NVIDIA GPU or driver."""
    model: Annotated[tuple[FilledLine, ...], one_or_many] = ()
    """Every GPU's name must hold one of these as whole words: `H100` fits "NVIDIA H100 PCIe", `A10` fits no A100."""
    driver: Versions | None = None
    """The loaded kernel module's version."""
    cuda: Versions | None = None
    """The installed toolkit's version. The "CUDA Version" that nvidia-smi prints is only the driver's ceiling."""
    cuda_home: AbsolutePath = "/usr/local/cuda"
    """Where the toolkit is."""
    persistence_mode: bool = False
    """Require the driver to stay initialised between jobs, now and after a reboot. False leaves it alone."""
    ecc: bool | None = None
    """Whether ECC must be on or off. Errors are judged either way."""
    mig: bool | None = None
    """Whether MIG must be on, with at least one instance on each GPU, or off."""
    nvlinks: Count | None = None
    """At least this many active NVLinks on each GPU: 18 on an SXM H100, 12 on a bridged PCIe one or an A100."""
    pcie_generation: Annotated[int, Field(ge=1)] | None = None
    """At least this generation must be possible for the GPU in its slot. The current one drops when idle."""
    pcie_width: Annotated[int, Field(ge=1)] | None = None
    """At least this many PCIe lanes to each GPU."""
    fabric_manager: bool | None = None
    """Whether the node must run the fabric manager. Left out, it must if it has NVSwitches on its PCI bus. Set it on
    boards whose switches are not PCI devices."""
    xid_window_hours: Annotated[float, Field(gt=0, le=87600)] = 24
    """How far back Xid events count. Those before the last boot never do."""
    ignore_xids: Annotated[tuple[Count, ...], one_or_many] = ()
    """Xid and SXid codes that are never counted against the node."""
    environments: Annotated[tuple[AbsolutePath, ...], one_or_many] = ()
    """Python interpreters whose PyTorch must suit the driver and the GPUs. They run only as --as-user."""
