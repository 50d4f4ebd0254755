"""The answer of `retainers()`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from heapgraph._wording import PYTHON, counted, format_bytes
from heapgraph.graph.schema import Array
from heapgraph.results.base import Lazy, Result, details_of
from heapgraph.results.nodes import Node, Reference, brief_reference
from heapgraph.results.path import RetainingPath
from heapgraph.results.picture import Picture
from heapgraph.results.verdict import Verdict

MAX_STAYING_SHARE = 0.1  # of a row's objects; less is names and small numbers, which all share
MAX_WITH_LINES = 100  # references of a cut whose dicts have `stored_at`


@dataclass(frozen=True)
class TargetMemory:
    """The memory that a `Retention` is about: storages, or a row's Python objects."""

    nbytes: dict[str, int]
    label: str = ""  # the dtype and shape of a tensor that stands for it
    shared_by: int = 0  # the number of tensors, if each has only a small part of it
    storages: int = 1
    growth: dict[str, int] = field(default_factory=dict)  # a diff's row, if it is only a part


class CommonStack(NamedTuple):
    """The stack at which most of an answer's storages were allocated."""

    lines: tuple[str, ...]  # outermost first
    storages: int  # that were allocated there
    out_of: int


class Maker(NamedTuple):
    """The module, operator and phase that allocated a storage."""

    module: str  # empty if none was running
    operator: str  # empty, like the phase, if it was not recorded
    phase: str
    inferred: bool


@dataclass(frozen=True)
class Outcome:
    """What dropping the cut, and then collecting garbage once, would free."""

    freed: dict[str, int] = field(default_factory=dict)
    other_garbage: dict[str, int] = field(default_factory=dict)  # which any collection frees
    frees_target: bool = False
    needs_collection: bool = False
    staying: int = 0  # the bytes of a row's Python objects that would not be freed


class Obstacle(Enum):
    """What holds a target that the cut does not free."""

    NATIVE_CODE = auto()  # of which nothing is known
    NATIVE_VARIABLE = auto()
    RUNNING_CALL = auto()  # of a library's function
    UNBREAKABLE_CYCLE = auto()
    FIXED_REFERENCES = auto()


class Join(NamedTuple):
    """The point from which a path runs as an earlier one does."""

    step: int
    holder: int  # the earlier one's position


@dataclass(frozen=True)
class HoldingPath:
    """A path that counts as a holder, and what it has in common with the holders before it."""

    path: RetainingPath
    join: Lazy[Join | None]
    repeats_mark: Lazy[bool]  # an earlier holder passes its marked reference
    aliases: list[Lazy[str]]  # the expressions of the user's other paths to what is marked


class Survivors(NamedTuple):
    """A target's own tensors that outlive its cut."""

    answer: "Retention"
    kinds: list[str]  # "parameters", and the like


@dataclass(frozen=True)
class RetentionDetails:
    holders: list[HoldingPath]  # a path for each place that is marked, or that cannot be
    holders_left_out: int  # which were counted, but not followed
    routes_left_out: int  # further paths to those holders, also counted but not followed
    object_count: int  # the number of targets that are not storages
    counts_objects: bool  # `freed_bytes` includes Python objects
    cuts_entries: bool  # the cut has only entries of collections
    survivors: Lazy[Survivors | None]
    cut_edges: Array
    outcome: Outcome
    obstacle: Obstacle  # means nothing if the outcome frees the target
    memory: Lazy[TargetMemory | None]  # None if the target is neither a storage nor a row
    stack: Lazy[CommonStack | None]  # None if none was recorded
    maker: Lazy[Maker | None]  # of the target
    notes: Lazy[list[str]]
    picture: Lazy[Picture]


@dataclass(frozen=True, eq=False, repr=False)
class Retention(Result):
    """What keeps something alive, and what to drop to free it.

    `target` is what was asked about (for a tensor, its storage), and `paths` lead to it. `verdict`
    is "reachable", "garbage", "uncollectable" or "native". `cut` has the references to drop: drop
    all of them and the memory is free; keep one and it is not.
    """

    target: Node
    verdict: Verdict
    paths: Sequence[RetainingPath]
    cut: Sequence[Reference]
    _details_: RetentionDetails

    @property
    def freed_bytes(self) -> dict[str, int]:
        """The bytes, by device, that dropping `cut` and one `gc.collect()` would free.

        Python objects are left out only if the question was about tensors, arrays or storages.
        """
        freed, other = self._details_.outcome.freed, self._details_.outcome.other_garbage
        devices = [d for d in freed | other if d != PYTHON or self._details_.counts_objects]
        return {device: freed.get(device, 0) + other.get(device, 0) for device in devices}

    @property
    def survivors(self) -> "Retention | None":
        """The answer for the target's own tensors that outlive its cut; None if there are none.

        Its cut and its `freed_bytes` come on top of this answer's.
        """
        found = self._details_.survivors()
        return None if found is None else found.answer

    @property
    def notes(self) -> list[str]:
        """Warnings about what the snapshot could not see, which may affect this answer."""
        return list(self._details_.notes())

    def __repr__(self) -> str:
        paths, freed = counted(len(self.paths), "path"), format_bytes(self.freed_bytes)
        return f"<Retention: {self.verdict}, {paths}, frees {freed}>"

    def to_dict(self) -> dict[str, Any]:
        return retention_dict(self, len(self.cut))


def retention_dict(answer: Retention, max_cut: int) -> dict[str, Any]:
    """Convert a `Retention` to a dict, with at most `max_cut` references of its cut."""
    cut, survivors = answer.cut[:max_cut], answer.survivors
    maker = details_of(answer).maker()
    return {
        "target": answer.target.to_dict(),
        "made_by": None if maker is None else maker._asdict(),
        "verdict": str(answer.verdict),
        "paths": [path.to_dict() for path in answer.paths],
        "cut": [
            *(reference.to_dict() for reference in cut[:MAX_WITH_LINES]),
            *map(brief_reference, cut[MAX_WITH_LINES:]),
        ],
        "cut_count": len(answer.cut),
        "freed_bytes": answer.freed_bytes,
        "survivors": None if survivors is None else survivors.to_dict(),
        "notes": answer.notes,
    }
