"""The answer of `diff()`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from heapgraph._wording import counted, format_changes, signed_size
from heapgraph.graph.parts import Part
from heapgraph.results.base import Lazy, Result
from heapgraph.results.gpu import GpuChange, UnownedPart
from heapgraph.results.holder import Holder, HolderList
from heapgraph.results.host import HostFinding


@dataclass(frozen=True)
class ResidentChange:
    """The change in a process's resident memory between two snapshots."""

    by_part: dict[str, int]  # the largest growth first
    in_children: int  # the change in child processes' private memory
    left_free: int  # the free space that taking the earlier snapshot may have left
    by_imports: int  # the objects that the diff ignores, and libraries mapped along with them
    findings: Lazy[list[HostFinding]]

    @property
    def nbytes(self) -> int:
        return sum(self.by_part.values())

    @property
    def by_program(self) -> int:
        """The growth in bytes, without what imports and the snapshots themselves explain."""
        own = self.by_part.get(Part.OWN, 0)
        free = sum(self.by_part.get(part, 0) for part in (Part.MALLOC_FREE, Part.PYTHON_FREE))
        return min(self.nbytes, self.nbytes - own - min(free, self.left_free)) - self.by_imports


class NativeOwner(NamedTuple):
    """The extension objects, all held alike, that have gained the most native memory."""

    holder: Holder | None  # their row of the diff; None if they are only a guess
    expression: str
    type_name: str  # of the heaviest of those objects
    nbytes: int


class NativeGrowth(NamedTuple):
    """The growth of memory that native code uses, outside Python objects and storages."""

    nbytes: int
    is_in_malloc: bool  # for the most part; otherwise it is in mappings of its own
    owner: NativeOwner | None

    @property
    def row(self) -> Holder | None:
        """The row of the diff that is known to own it."""
        return None if self.owner is None else self.owner.holder


@dataclass(frozen=True)
class DiffDetails:
    resident: ResidentChange | None
    object_bytes: int  # the change in Python objects, without what snapshots or imports made
    native: NativeGrowth | None  # only if it is the largest growth
    gpus: list[GpuChange]

    @property
    def gpu_growth(self) -> list[UnownedPart]:
        """The parts of all GPUs that have grown outside every holder, the largest first."""
        parts = (part for each in self.gpus for part in each.unowned)
        return sorted(parts, key=lambda part: -part.nbytes)

    @property
    def in_children(self) -> int:
        """The growth of the memory that child processes have for themselves."""
        return self.resident.in_children if self.resident else 0


@dataclass(frozen=True, eq=False, repr=False)
class Diff(Result):
    """What changed from an earlier snapshot to a later one.

    `grown` has the holders that grew; each one's `count` and `retained_bytes` are its growth.
    `bytes_by_device` is the change in tensor and array memory, and `counts_by_type` the change in
    instances. `notes` say what could not be seen, or casts doubt on the comparison.
    """

    grown: HolderList
    bytes_by_device: dict[str, int]
    counts_by_type: dict[str, int]
    notes: list[str]
    _details_: DiffDetails

    @property
    def resident_bytes(self) -> int | None:
        """The change in resident memory; None if either snapshot has no record of that."""
        resident = self._details_.resident
        return None if resident is None else resident.nbytes

    @property
    def bytes_by_part(self) -> dict[str, int]:
        """The change in each of `HostMemory.parts`. These add up to `resident_bytes`."""
        resident = self._details_.resident
        return {} if resident is None else dict(resident.by_part)

    @property
    def gpu_bytes_by_part(self) -> dict[str, dict[str, int]]:
        """The change in each of `GpuMemory.parts` that both snapshots know, by device."""
        return {each.device: dict(each.by_part) for each in self._details_.gpus}

    def __repr__(self) -> str:
        changes = format_changes(self.bytes_by_device)
        resident = f", {signed_size(self.resident_bytes)} resident" if self.resident_bytes else ""
        return f"<Diff: {changes}{resident}, {counted(len(self.grown), 'holder')} grew>"

    def to_dict(self) -> dict[str, Any]:
        resident = self._details_.resident
        return {
            "bytes_by_device": self.bytes_by_device,
            "grown": [holder.to_dict() for holder in self.grown],
            "counts_by_type": self.counts_by_type,
            "resident_bytes": self.resident_bytes,
            "bytes_by_part": self.bytes_by_part,
            "gpu_bytes_by_part": self.gpu_bytes_by_part,
            "findings": [each.to_dict() for each in resident.findings()] if resident else [],
            "notes": self.notes,
        }
