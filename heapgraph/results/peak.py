"""The answer of `peak()`."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Generic, NamedTuple, TypeVar

from heapgraph._wording import counted, format_bytes
from heapgraph.results.base import Lazy, Listing, Result
from heapgraph.results.fragmentation import OutOfMemory
from heapgraph.results.holder import Holder, HolderList
from heapgraph.results.modules import ModuleList

S = TypeVar("S")  # always Snapshot, which this layer may not import


class Idleness(StrEnum):
    """Why some memory was idle, which decides what to do about it."""

    KEPT = "kept"  # still referenced after its last use
    GRADIENTS = "gradients"  # kept after their last use
    UNUSED = "unused"  # no operator of the last run used it
    GARBAGE = "garbage"  # only a reference cycle holds it
    NO_BACKWARD = "no backward"  # saved for a backward pass that never came


class PeakSaving(NamedTuple):
    """The bytes that dropping some memory would take off the peak."""

    nbytes: int
    moves_to: str  # the operator and the phase at which the peak would be; empty if it stays


class ActivationGroup(NamedTuple):
    """Activations or temporaries of one shape, which one operator has made or has saved."""

    operator: str  # or nothing, if it is not known
    is_output: bool  # of that operator; otherwise it has only saved them
    dtype: str
    shape: tuple[int, ...] | None
    size: int  # in tensors
    nbytes: int
    lines: tuple[str, ...]  # that made them, as "file:line in function", commonest first

    @property
    def title(self) -> str:
        """The group in words, such as "6 softmax outputs of [5000, 5000]"."""
        shape = "" if self.shape is None else f" of {list(self.shape)}"
        if self.operator and self.is_output:
            return counted(self.size, f"{self.operator} output") + shape
        saver = f" saved by {self.operator}" if self.operator else ""
        return counted(self.size, "tensor") + shape + saver

    def to_dict(self) -> dict[str, Any]:
        return {
            "summary": self.title,
            "operator": self.operator or None,
            "dtype": self.dtype,
            "shape": None if self.shape is None else list(self.shape),
            "count": self.size,
            "nbytes": self.nbytes,
            "lines": list(self.lines),
        }


class UntrainedModel(NamedTuple):
    """What a model that no optimizer trains has of a peak, and how to do without that."""

    nbytes: int
    summary: str
    advice: str


@dataclass(frozen=True)
class Finding:
    """One holder of memory that is idle at the peak, and how to free that memory sooner."""

    holder: Holder
    kind: Idleness
    to_drop: list[str]  # the references to drop, as code would spell them
    stored_at: str  # "file:line in function", or empty
    last_used_at: str  # in the same form: the line after which it can be dropped
    named_again_at: int  # a later line that reads its variable without running an operator, or 0
    saving: PeakSaving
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
    saving: PeakSaving  # of them all together


@dataclass(frozen=True)
class PeakDetails:
    line: str  # the user's, as "file:line in function"; empty if there is none
    forward_operator: str  # in a backward pass, the one whose gradient is being computed
    module: Lazy[str | None]
    parts: Lazy[dict[str, int]]  # which add up to the peak
    modules: Lazy[ModuleList]
    groups: Lazy[list[ActivationGroup]]
    untrained: Lazy[list[UntrainedModel]]
    holders: Lazy[HolderList]
    idle: Lazy[Idle]
    failure: Lazy[OutOfMemory | None]
    has_failed: bool  # the step ran out of memory
    notes: Lazy[list[str]]


@dataclass(frozen=True, eq=False, repr=False)
class Peak(Result, Generic[S]):
    """The moment of a step at which the memory on `device` is highest, with `nbytes` in use.

    `operator` was running then, in the `phase` "forward", "backward", "optimizer" or "other".
    `snapshot` is the whole heap at that moment.
    """

    nbytes: int
    device: str
    operator: str
    phase: str
    snapshot: S
    _details_: PeakDetails

    @property
    def module(self) -> str | None:
        """The module that was running or being differentiated, named as in `by_module()`."""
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
            "groups": [group.to_dict() for group in details.groups()],
            "untrained": [model._asdict() for model in details.untrained()],
            "idle": [finding.to_dict() for finding in details.idle().findings],
            "saving": details.idle().saving.nbytes,
            "ran_out_of_memory": details.has_failed,
            "out_of_memory": None if failure is None else failure.to_dict(),
            "notes": list(details.notes()),
        }
