"""Reports of which GPUs are idle. A report is a snapshot, and reserves nothing."""

from typing import Literal

from attrs import frozen

Vendor = Literal["nvidia", "amd"]
State = Literal["idle", "busy", "unknown"]


@frozen(kw_only=True)
class Gpu:
    """One GPU of a host. What could not be read is None, or an empty string."""

    index: int
    uuid: str
    vendor: Vendor
    name: str
    state: State
    reason: str = ""  # why it is not idle
    device: str = ""  # its name in CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES
    utilization: float | None = None  # per cent; these three are the highest of the samples
    memory_used: int | None = None  # bytes
    processes: int | None = None


@frozen(kw_only=True)
class PartitionGpus:
    """The GPUs of one type in one partition."""

    partition: str
    type: str | None
    idle: int
    total: int


@frozen(kw_only=True)
class GpuReport:
    """A host fills in `gpus`, and a cluster `partitions`. The counts take each GPU once."""

    idle_gpu_count: int
    gpu_count: int
    gpus: tuple[Gpu, ...] = ()
    partitions: tuple[PartitionGpus, ...] = ()
