"""A chain of references from a root."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from heapgraph._wording import shorten
from heapgraph.results.base import Lazy, Result
from heapgraph.results.nodes import Node, Reference, brief_dict, brief_reference

MOST_IN_DICT = 1000


@dataclass(frozen=True)
class Step:
    """One reference of a path, and the part that it plays there."""

    reference: Reference
    name: str  # the reference's, or `[*]` where the merged paths differ
    is_marked: bool
    in_closure: bool
    closes_loop: bool
    leaves_loop: bool
    lap: str  # if so, the names that lead from the loop's start to where it is left


@dataclass(frozen=True)
class Gap:
    """A run of references that an outline leaves out."""

    length: int
    is_autograd: bool  # all of them lead to autograd nodes


@dataclass(frozen=True)
class PathDetails:
    step_count: int  # the references that are worth showing, from the first on
    loop_steps: int  # those, from the first on, that lead back to the root
    marks_many: bool  # the marked reference stands for several
    end: Node
    other_end: Node | None  # that of another of the merged paths
    outline: Callable[[int], list[Step | Gap]]  # of so many references, short enough to show
    title: Lazy[str]  # what the root is: "module train"
    expression: Lazy[str]  # the path on one line: "train.history[*]"
    marked_expression: Lazy[str]  # the same up to the marked reference; nothing without one
    remedy: Lazy[str | None]

    def steps(self) -> list[Step]:
        """Those of the whole path's outline, without its gaps."""
        return [step for step in self.outline(self.step_count) if isinstance(step, Step)]

    def entries(self) -> Reference | None:
        """The last reference that stands for many entries, as `[*]`."""
        return next((step.reference for step in self.steps()[::-1] if step.name == "[*]"), None)


@dataclass(frozen=True, eq=False, repr=False)
class RetainingPath(Result):
    """How a root holds something. It is the first of `count` paths with one fingerprint."""

    root: Node
    references: Sequence[Reference]
    marked: Reference | None  # the reference to drop, if there is one
    count: int
    _details_: PathDetails

    @property
    def remedy(self) -> str | None:
        """One line of advice, if this is a known kind of leak."""
        return self._details_.remedy()

    def __repr__(self) -> str:
        return f"<RetainingPath {shorten(self._details_.expression(), 80)}>"

    def to_dict(self) -> dict[str, Any]:
        """The fields. A path of more than 1,000 references lists its two ends."""
        listed, half = self.references, MOST_IN_DICT // 2
        if len(listed) > MOST_IN_DICT:
            listed = [*listed[:half], *listed[-half:]]
        return {
            "root": brief_dict(self.root),
            "title": self._details_.title(),
            "expression": self._details_.expression(),
            "count": self.count,
            "length": len(self.references),
            "references": [brief_reference(reference) for reference in listed],
            "marked": None if self.marked is None else self.marked.to_dict(),
            "remedy": self.remedy,
        }
