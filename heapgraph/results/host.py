"""Where a process's resident memory is."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from heapgraph._wording import format_size
from heapgraph.results.base import Result


class Child(NamedTuple):
    """A descendant of the snapshot's process, with its resident and private bytes."""

    pid: int
    name: str
    resident: int  # with the pages that it shares
    private: int | None  # None if the kernel did not say in time, or at all


class HostCause(StrEnum):
    """A known reason why resident memory is large."""

    UNTRIMMED = "untrimmed"  # free pages that malloc has kept
    ARENAS = "arenas"
    KERNEL_CACHE = "kernel cache"  # oneDNN's cache of compiled kernels
    COPYING_WORKERS = "copying workers"
    NATIVE = "native"  # in use by native code, and owned by no Python object


class HostFinding(NamedTuple):
    """A diagnosed cause of resident memory, with the bytes that it explains and a remedy."""

    cause: HostCause
    nbytes: int
    advice: str

    def to_dict(self) -> dict[str, Any]:
        return {"cause": str(self.cause), "nbytes": self.nbytes, "advice": self.advice}


class Mapped(NamedTuple):
    """The bytes of storages that are mapped from one file, or are in shared memory."""

    file: str | None  # None for shared memory
    nbytes: int
    resident: int


@dataclass(frozen=True)
class HostDetails:
    limit: int  # of the cgroup; 0 if there is none
    swapped: int
    findings: list[HostFinding]
    notes: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class HostMemory(Result):
    """The resident memory of the process, just before the snapshot was taken.

    `parts` divides the `resident` bytes by their use, largest first. `trimmable` is what
    `malloc_trim(0)` would return to the system. `children` are the descendant processes.
    """

    resident: int
    parts: dict[str, int]
    trimmable: int
    children: tuple[Child, ...]
    _details_: HostDetails

    def __repr__(self) -> str:
        return f"<HostMemory: {format_size(self.resident)} resident>"

    def to_dict(self) -> dict[str, Any]:
        details = self._details_
        return {
            "resident": self.resident,
            "parts": dict(self.parts),
            "trimmable": self.trimmable,
            "children": [child._asdict() for child in self.children],
            "limit": details.limit or None,
            "swapped": details.swapped,
            "findings": [finding.to_dict() for finding in details.findings],
            "notes": list(details.notes),
        }
