"""The processes of a job, side by side."""

from dataclasses import dataclass, field
from typing import Any

from heapgraph._wording import counted
from heapgraph.results.base import Result
from heapgraph.results.holder import Target


@dataclass(frozen=True)
class HolderDigest:
    """A summary of one holder, small enough to send between processes."""

    expression: str
    role: str
    nbytes: int  # summed over devices, since each rank has its own
    largest_storage: int
    storage_count: int = 1
    is_temporary: bool = False  # only a running forward or backward pass holds it
    is_pattern: bool = False  # `expression` is a whole path with `[*]`

    @property
    def target(self) -> Target:
        """What to give `heapgraph retainers`: a whole path with `[*]`, or the largest storage."""
        if self.is_pattern:
            return Target(self.expression, True)
        return Target(self.largest_storage, self.storage_count == 1)


@dataclass(frozen=True)
class Gain:
    """The holder that grows the fastest in a process, and its gain since the first snapshot."""

    expression: str
    nbytes: int
    seconds: float
    is_steady: bool

    def to_dict(self) -> dict[str, Any]:
        sizes = {"bytes": self.nbytes, "seconds": self.seconds}
        return {"expression": self.expression, **sizes, "steady": self.is_steady}


@dataclass(frozen=True)
class Digest:
    """A summary of one process's snapshot. `bytes_by_device` is None if taking it failed."""

    rank: int | None
    pid: int
    file: str | None = None
    error: str | None = None
    bytes_by_device: dict[str, int] | None = None
    holders: dict[str, HolderDigest] = field(default_factory=dict)  # the largest, by fingerprint
    ceiling: int = 0  # an upper bound on the bytes of any holder that is not in `holders`
    notes: list[str] = field(default_factory=list)
    name: str | None = None
    parent: int | None = None
    lineage: list[str] = field(default_factory=list)  # see `Metadata`
    growth: Gain | None = None
    resident: int | None = None

    @property
    def nbytes(self) -> int:
        return sum((self.bytes_by_device or {}).values())


@dataclass(frozen=True)
class MergedHolder:
    """The holders that have one fingerprint, across all the processes."""

    fingerprint: str
    largest: HolderDigest
    sizes: list[int | None]  # one for each process; None where it is not known


@dataclass(frozen=True)
class Outlier:
    """A holder that is much larger in one process than in most."""

    process: Digest
    fingerprint: str
    excess: int

    @property
    def holder(self) -> HolderDigest:
        return self.process.holders[self.fingerprint]


@dataclass(frozen=True)
class ComparisonDetails:
    processes: list[Digest]  # each is followed by its descendants
    depths: list[int]  # how many ancestors each has among them
    holders: list[MergedHolder]  # largest first
    outliers: list[Outlier]  # largest first
    notes: list[str]

    @property
    def noun(self) -> str:
        """The word for one of the processes: "rank" or "snapshot"."""
        are_ranks = all(each.rank is not None for each in self.processes) and not any(self.depths)
        return "rank" if are_ranks else "snapshot"

    @property
    def grown(self) -> list[Digest]:
        """The processes in which a holder is growing, by how much it has gained."""
        gains = {at: each.growth.nbytes for at, each in enumerate(self.processes) if each.growth}
        return [self.processes[at] for at in sorted(gains, key=lambda at: -gains[at])]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """The holders of several processes, merged by fingerprint."""

    _details_: ComparisonDetails

    def __repr__(self) -> str:
        details = self._details_
        processes = counted(len(details.processes), details.noun)
        return f"<Comparison of {processes}, {counted(len(details.outliers), 'outlier')}>"

    def to_dict(self) -> dict[str, Any]:
        """Return the fields. A holder's `bytes` follow `processes`, with None if unknown."""
        details = self._details_
        names = ("rank", "pid", "name", "parent", "file", "error", "bytes_by_device", "resident")
        return {
            "processes": [
                {name: getattr(each, name) for name in names}
                | {"growth": each.growth and each.growth.to_dict()}
                for each in details.processes
            ],
            "holder_count": len(details.holders),
            "holders": [
                {
                    "fingerprint": holder.fingerprint,
                    "expression": holder.largest.expression,
                    "role": holder.largest.role or None,
                    "bytes": list(holder.sizes),
                }
                for holder in details.holders
            ],
            "outliers": [
                {
                    "rank": outlier.process.rank,
                    "pid": outlier.process.pid,
                    "file": outlier.process.file,
                    "fingerprint": outlier.fingerprint,
                    "expression": outlier.holder.expression,
                    "excess_bytes": outlier.excess,
                    "largest_storage": outlier.holder.largest_storage,
                }
                for outlier in details.outliers
            ],
            "notes": list(details.notes),
        }
