"""The answer of `timeline()`."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from heapgraph._wording import counted, format_rate, shorten
from heapgraph.results.base import Lazy, Result
from heapgraph.results.holder import Holder

MIN_SAMPLES = 4  # fewer snapshots cannot tell a leak from warm-up


class Shape(StrEnum):
    """How a series of sizes changes over time. Only STEADY is a leak."""

    STEADY = "steady"  # it is still growing, at about its earlier rate or more
    SLIGHT = "slight"  # the same, but by too little to matter
    FILLING = "filling"  # the same, but in a container whose bound leaves it room enough
    UNCLEAR = "unclear"  # it has risen of late, but too few times to tell
    WARM_UP = "warm-up"  # it grew at the start
    FILLED = "filled"  # it grew for a while, and has stopped or is slowing down
    ONE_STEP = "one step"
    SAWTOOTH = "sawtooth"  # it grows and is freed again
    FELL = "fell"  # it has shrunk, and has not risen again
    LEVEL = "level"


class Point(NamedTuple):
    time: float  # as `time.time()` gives it
    nbytes: int


@dataclass(frozen=True)
class TrendDetails:
    shape: Shape
    device: str | None  # None for a part of resident memory
    holder: Lazy[Holder | None]
    is_temporary: bool  # only a running forward or backward pass holds it, in the newest snapshot
    remark: str = ""  # a sentence on growth that is slight, filling or unclear
    is_gpu_part: bool = False
    role: str = ""  # of a holder


@dataclass(frozen=True, eq=False, repr=False)
class Trend(Result):
    """The size of one holder, or of one part of resident memory or of a GPU's, over time.

    `name` is the holder's path or the part's name, and `series` has points with `time` and
    `nbytes`. `bytes_per_second` is its recent rate, or 0 unless it is growing steadily.
    """

    name: str
    bytes_per_second: float
    series: Sequence[Point]
    _details_: TrendDetails

    @property
    def holder(self) -> Holder | None:
        """The holder in the newest snapshot; None for a part."""
        return self._details_.holder()

    def __repr__(self) -> str:
        return f"<Trend {shorten(self.name, 50)}: {format_rate(self.bytes_per_second)}>"

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "device": self._details_.device,
            "shape": str(self._details_.shape),
            "bytes_per_second": self.bytes_per_second,
            "series": [list(point) for point in self.series],
        }


def gain(trend: Trend) -> int:
    """Return a trend's last size minus its first, in bytes."""
    return trend.series[-1].nbytes - trend.series[0].nbytes


def spread(trend: Trend) -> int:
    """Return a trend's largest size minus its smallest, in bytes."""
    sizes = [point.nbytes for point in trend.series]
    return max(sizes) - min(sizes)


class GpuTrends(NamedTuple):
    """The memory of one GPU over time."""

    device: str
    used: Trend  # by all processes, if the driver has said
    parts: list[Trend]  # those that changed the most first
    unexplained: list[Trend]  # the parts whose growth, if any, is not that of a holder
    seconds_left: float | None  # until it is full

    def to_dict(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "used": self.used.to_dict(),
            "parts": [trend.to_dict() for trend in self.parts],
            "seconds_left": self.seconds_left,
        }


@dataclass(frozen=True)
class TimelineDetails:
    name: str
    pid: int
    rank: int | None
    times: list[float]
    digests: int  # how many of the snapshots were deleted, leaving only a digest
    holders: list[Trend]  # those that changed the most first
    resident: Trend | None
    parts: list[Trend]  # of resident memory, in the same order
    limit: int  # of the cgroup; 0 if there is none
    seconds_left: float | None  # until that is reached
    gpus: list[GpuTrends]
    has_unseen_growing_children: bool  # none of them has saved a snapshot
    command: Lazy[list[object]]  # the `heapgraph` arguments that explain the worst trend, if any
    notes: list[str]
    doubts: list[str]  # about growth that may or may not be a leak
    remarks: list[str]  # about growth that is none


@dataclass(frozen=True, eq=False, repr=False)
class Timeline(Result):
    """One process's memory over time. `growing` has the steady leaks, fastest first."""

    growing: Sequence[Trend]
    _details_: TimelineDetails

    def __repr__(self) -> str:
        snapshots = counted(len(self._details_.times), "snapshot")
        return f"<Timeline of {snapshots}, {len(self.growing):,} growing>"

    def to_dict(self) -> dict[str, Any]:
        details = self._details_
        return {
            "name": details.name or None,
            "pid": details.pid,
            "rank": details.rank,
            "times": list(details.times),
            "digests": details.digests,
            "growing": [
                trend.to_dict() | {"holder": trend.holder and trend.holder.to_dict()}
                for trend in self.growing
            ],
            "holders": [trend.to_dict() for trend in details.holders],
            "resident": details.resident and details.resident.to_dict(),
            "parts": [trend.to_dict() for trend in details.parts],
            "limit": details.limit or None,
            "seconds_left": details.seconds_left,
            "gpus": [each.to_dict() for each in details.gpus],
            "command": list(map(str, details.command())) or None,
            "notes": [*details.doubts, *details.remarks, *details.notes],
        }
