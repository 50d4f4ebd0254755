"""The first screen of a snapshot: its memory by device and verdict, and who holds it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from heapgraph.results.base import Result
from heapgraph.results.fragmentation import Fragmentation, OutOfMemory
from heapgraph.results.gpu import GpuMemory
from heapgraph.results.holder import HolderList
from heapgraph.results.host import HostMemory, Mapped
from heapgraph.results.modules import ModuleList
from heapgraph.results.verdict import Verdict

MAX_HOLDERS_IN_DICT = 100


@dataclass(frozen=True)
class Origin:
    """The process that a snapshot is of, and when it was taken."""

    created: float
    pid: int
    rank: int | None
    versions: dict[str, str]
    redacted: bool
    name: str
    parent: int | None


class TypeTotal(NamedTuple):
    """The number and the bytes of one type's instances."""

    name: str
    objects: int
    nbytes: int


@dataclass(frozen=True)
class DeviceTotal:
    storages: int
    by_verdict: dict[Verdict, int]  # bytes, without zeros

    @property
    def nbytes(self) -> int:
        return sum(self.by_verdict.values())

    def to_dict(self) -> dict[str, Any]:
        verdicts = {str(verdict): nbytes for verdict, nbytes in self.by_verdict.items()}
        return {"bytes": self.nbytes, "storages": self.storages, "verdicts": verdicts}


@dataclass(frozen=True, eq=False, repr=False)
class Overview(Result):
    """The summary of a snapshot, which `print(snapshot)` and `Snapshot.to_dict()` give."""

    origin: Origin
    types: list[TypeTotal]  # of the Python objects, largest first
    devices: dict[str, DeviceTotal]
    allocators: dict[str, dict[str, int]]  # by device: the bytes of each part of its reserve
    workspaces: dict[str, int]  # by device: the unattributed bytes that are cuBLAS's workspaces
    gpus: Sequence[GpuMemory]
    holders: HolderList
    python_holders: HolderList  # only the large ones, so these do not add up to the total
    failure: OutOfMemory | None
    modules: ModuleList | None  # only in the middle of a step
    fragmentation: list[Fragmentation]
    host: HostMemory | None
    mapped: list[Mapped]
    notes: list[str]

    @property
    def objects(self) -> int:
        return sum(total.objects for total in self.types)

    @property
    def object_bytes(self) -> int:
        return sum(total.nbytes for total in self.types)

    def to_dict(self, max_holders: int = MAX_HOLDERS_IN_DICT) -> dict[str, Any]:
        return {
            "created": self.origin.created,
            "pid": self.origin.pid,
            "rank": self.origin.rank,
            "name": self.origin.name or None,
            "parent": self.origin.parent,
            "versions": self.origin.versions,
            "redacted": self.origin.redacted,
            "objects": self.objects,
            "object_bytes": self.object_bytes,
            "devices": {name: total.to_dict() for name, total in self.devices.items()},
            "allocators": {name: dict(parts) for name, parts in self.allocators.items()},
            "blas_workspaces": dict(self.workspaces),
            "gpus": [each.to_dict() for each in self.gpus],
            "holder_count": len(self.holders),
            "holders": [holder.to_dict() for holder in self.holders[:max_holders]],
            "python_holders": [holder.to_dict() for holder in self.python_holders[:max_holders]],
            "out_of_memory": None if self.failure is None else self.failure.to_dict(),
            "fragmentation": [each.to_dict() for each in self.fragmentation],
            "host": None if self.host is None else self.host.to_dict(),
            "mapped": [each._asdict() for each in self.mapped],
            "notes": self.notes,
        }
