"""The answer of `peak()`."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Generic, NamedTuple, TypeVar

from heapgraph._wording import format_bytes
from heapgraph.results.base import Lazy, Listing, Result
from heapgraph.results.fragmentation import OutOfMemory
from heapgraph.results.holder import Holder, HolderList
from heapgraph.results.modules import ModuleList

S = TypeVar("S")  # always Snapshot, which is above the results


class Idleness(StrEnum):
    """Why some memory was idle, which decides what to do about it."""

    KEPT = "kept"  # after its last use
    GRADIENTS = "gradients"  # the same, of gradients
    UNUSED = "unused"  # by the whole of the last run
    GARBAGE = "garbage"
    NO_BACKWARD = "no backward"  # saved for a backward pass that never came


class Saving(NamedTuple):
    """What some change would take off the peak."""

    nbytes: int
    moves_to: str  # the operator and the phase at which the peak would be; nothing if it stays


@dataclass(frozen=True)
class Finding:
    """One holder of idle memory."""

    holder: Holder
    kind: Idleness
    to_drop: list[str]  # as code would spell them
    stored_at: str  # "file:line in function", or nothing
    last_used_at: str  # likewise: the line after which it can go
    named_again_at: int  # a later line there that has its variable, though for no operator; or 0
    saving: Saving
    is_before_backward: bool = False  # `last_used_at` goes on to the backward pass of the peak

    def to_dict(self) -> dict[str, Any]:
        return self.holder.to_dict() | {
            "kind": str(self.kind),
            "to_drop": list(self.to_drop),
            "stored_at": self.stored_at or None,
            "last_used_at": self.last_used_at or None,
            "named_again_at_line": self.named_again_at or None,
            "before_backward": self.is_before_backward,
            "saving": self.saving.nbytes,
        }


@dataclass(frozen=True)
class Idle:
    findings: list[Finding]  # largest first
    saving: Saving  # of them all together


@dataclass(frozen=True)
class PeakDetails:
    line: str  # the user's, as "file:line in function"; nothing if there is none
    forward_operator: str  # in a backward pass, the one whose gradient is being computed
    module: Lazy[str | None]
    parts: Lazy[dict[str, int]]  # which add up to the peak
    modules: Lazy[ModuleList]
    holders: Lazy[HolderList]
    idle: Lazy[Idle]
    failure: Lazy[OutOfMemory | None]
    has_failed: bool  # the step ran out of memory
    notes: Lazy[list[str]]


@dataclass(frozen=True, eq=False, repr=False)
class Peak(Result, Generic[S]):
    """The moment of a step at which a device's memory is highest."""

    nbytes: int
    device: str
    operator: str
    phase: str
    snapshot: S
    _details_: PeakDetails

    @property
    def module(self) -> str | None:
        """The module that was running, or whose gradient was being computed; as `by_module()`."""
        return self._details_.module()

    @property
    def idle(self) -> Sequence[Holder]:
        """The holders of memory that was alive at the peak, and that no operator read again."""
        findings = self._details_.idle().findings
        return Listing(len(findings), lambda at: findings[at].holder, "idle holder")

    def __repr__(self) -> str:
        return f"<Peak of {format_bytes({self.device: self.nbytes})} in {self.phase}>"

    def to_dict(self) -> dict[str, Any]:
        details = self._details_
        failure = details.failure()
        return {
            "nbytes": self.nbytes,
            "device": self.device,
            "operator": self.operator,
            "module": self.module,
            "phase": self.phase,
            "line": details.line or None,
            "parts": dict(details.parts()),
            "idle": [finding.to_dict() for finding in details.idle().findings],
            "saving": details.idle().saving.nbytes,
            "ran_out_of_memory": details.has_failed,
            "out_of_memory": None if failure is None else failure.to_dict(),
            "notes": list(details.notes()),
        }
