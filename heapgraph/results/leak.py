"""What the leak assertions found."""

from dataclasses import dataclass

from heapgraph.results.gpu import UnownedPart
from heapgraph.results.retention import Retention


@dataclass(frozen=True)
class LeakHolder:
    """A holder that has grown, and what keeps its new memory alive."""

    device: str  # on which it grew most
    nbytes: int
    answer: Retention


@dataclass(frozen=True)
class BlockLeak:
    """The storages that a `no_leaks()` block left behind."""

    storage_count: int
    nbytes: dict[str, int]
    net_bytes: int  # their bytes, minus those of the storages that they replaced
    answer: Retention  # about all of them


@dataclass(frozen=True)
class ResidentGrowth:
    nbytes: int
    threshold_mb: float
    advice: list[str]  # on its known causes


@dataclass(frozen=True)
class RepeatedLeak:
    """What grew in the last round of `assert_no_leak()`."""

    calls: int  # in a round
    rounds: int
    resident: ResidentGrowth | None  # if that is what failed
    bytes_by_device: dict[str, int]
    on_gpus: list[UnownedPart]  # outside every holder
    gpu_threshold_mb: float | None  # if that is what failed
    counts_by_type: dict[str, int]
    holders: list[LeakHolder]
    notes: list[str]
