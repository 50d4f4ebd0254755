"""The answer of `diff()`."""

from dataclasses import dataclass
from typing import Any

from heapgraph._wording import counted, format_changes, signed_size
from heapgraph.graph.parts import Part
from heapgraph.results.base import Lazy, Result
from heapgraph.results.holder import HolderList
from heapgraph.results.host import HostFinding


@dataclass(frozen=True)
class ResidentChange:
    by_part: dict[str, int]  # the largest growth first
    in_children: int  # of their private memory
    left_free: int  # the free space that taking the earlier snapshot may have left
    findings: Lazy[list[HostFinding]]

    @property
    def nbytes(self) -> int:
        return sum(self.by_part.values())

    @property
    def by_program(self) -> int:
        """The growth that looking does not explain."""
        own = self.by_part.get(Part.OWN, 0)
        free = sum(self.by_part.get(part, 0) for part in (Part.MALLOC_FREE, Part.PYTHON_FREE))
        return min(self.nbytes, self.nbytes - own - min(free, self.left_free))


@dataclass(frozen=True)
class DiffDetails:
    resident: ResidentChange | None
    object_bytes: int  # the change in Python objects, without what looking or importing has made


@dataclass(frozen=True, eq=False, repr=False)
class Diff(Result):
    """What changed from an earlier snapshot to a later one."""

    grown: HolderList  # each one's `count` and `retained_bytes` are its growth
    bytes_by_device: dict[str, int]
    counts_by_type: dict[str, int]
    notes: list[str]  # what could not be seen, or casts doubt on the comparison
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
            "findings": [each.to_dict() for each in resident.findings()] if resident else [],
            "notes": self.notes,
        }
