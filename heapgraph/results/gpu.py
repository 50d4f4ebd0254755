"""Where a GPU's memory is, and how that has changed."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from heapgraph._wording import format_size
from heapgraph.graph.gpu_record import GpuPart
from heapgraph.results.base import Result

# If one of these grows the GPU fills, yet this process may have no leak: a cache is given up when
# its library runs short, and the rest may be another process's.
NOT_HELD = (GpuPart.CACHE, GpuPart.JAX, GpuPart.CUPY, GpuPart.OTHERS, GpuPart.MERGED)


class OtherProcess(NamedTuple):
    pid: int
    name: str
    nbytes: int | None


@dataclass(frozen=True)
class GpuDetails:
    free: int
    others: list[OtherProcess]  # those that the driver lists, largest first
    counts: dict[str, int]  # by `GpuCount`
    texts: dict[str, str]  # each part's name, with what is known of its contents
    is_idle: bool  # the process has only a context there
    advice: list[str]
    notes: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class GpuMemory(Result):
    """The memory of one GPU on which the process has a context, as `nvidia-smi` counts it.

    `used` is the bytes of all processes, and `process` those of this one, or None if the driver
    does not say. `parts` divides the `used` bytes by their use, largest first.
    """

    device: str
    total: int
    used: int
    process: int | None
    parts: dict[str, int]
    _details_: GpuDetails

    def __repr__(self) -> str:
        sizes = f"{format_size(self.used)} of {format_size(self.total)}"
        return f"<GpuMemory of {self.device}: {sizes} used>"

    def to_dict(self) -> dict[str, Any]:
        details = self._details_
        return {
            "device": self.device,
            "total": self.total,
            "used": self.used,
            "free": details.free,
            "process": self.process,
            "parts": dict(self.parts),
            "other_processes": [each._asdict() for each in details.others],
            "counts": dict(details.counts),
            "advice": list(details.advice),
            "notes": list(details.notes),
        }


class UnownedPart(NamedTuple):
    """Some bytes in a part of a GPU's memory, such as its growth, that no holder accounts for."""

    device: str
    part: str
    nbytes: int
    text: str  # the part's name, with what is known of its contents
    advice: str | None

    @property
    def is_held(self) -> bool:
        """Whether this process is known to hold it, so that steady growth is its leak."""
        return self.part not in NOT_HELD

    @property
    def is_lasting(self) -> bool:
        """Whether it is held and stays by itself, so that one large gain is enough to fail by."""
        return self.is_held and self.part != GpuPart.PENDING


class GpuChange(NamedTuple):
    """The change in one GPU's memory between two snapshots."""

    device: str
    by_part: dict[str, int]  # the largest growth first
    texts: dict[str, str]
    unowned: list[UnownedPart]
