"""What a snapshot stores of the driver's figures, and the parts of a GPU's memory."""

from dataclasses import dataclass, field
from enum import StrEnum

UNKNOWN = -1


class GpuPart(StrEnum):
    """A part of a GPU's memory. Its value is its name in files and in `GpuMemory.parts`."""

    TENSORS = "tensors and arrays"
    ROUNDING = "torch's rounding"
    WORKSPACES = "cuBLAS workspaces"
    UNATTRIBUTED = "other blocks of torch's"
    PENDING = "torch's pending frees"
    PRIVATE_POOLS = "torch's private pools"
    CACHE = "torch's cache"
    JAX = "JAX's pool"
    CUPY = "CuPy's pool"
    NCCL = "NCCL's buffers"
    REST = "context, code and other libraries"
    OTHERS = "other processes"
    MERGED = "context, libraries and other processes"  # in place of those two


class GpuCount(StrEnum):
    """The keys of `Metadata.gpu_counts`."""

    WORKSPACES = "workspaces"
    STREAMS = "streams"  # that have a workspace
    THREADS = "threads"  # the most that have used cuBLAS at once, each of which has a handle
    PLANS = "plans"  # of cuFFT, in torch's cache


class GpuSource(StrEnum):
    """What a capture asks for the parts of a GPU. `Metadata.unread_gpu_sources` lists some."""

    DRIVER = "driver"
    ALLOCATORS = "allocators"
    NCCL = "nccl"


@dataclass(frozen=True)
class OtherProcessRecord:
    pid: int = 0
    name: str = ""
    nbytes: int = UNKNOWN


@dataclass(frozen=True)
class GpuRecord:
    """The driver's figures for a GPU on which the process has a context."""

    device: str = ""
    total: int = 0
    used: int = 0
    free: int = 0  # the driver keeps the rest of the total for itself
    process: int = UNKNOWN
    why_unknown: str = ""
    others: list[OtherProcessRecord] = field(default_factory=list)  # those that the driver lists
