"""A chain of references from a root."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from heapgraph._wording import shorten
from heapgraph.results.base import Lazy, Result, details_of
from heapgraph.results.nodes import Node, Reference, Syntax, brief_dict, brief_reference

MAX_IN_DICT = 1000


@dataclass(frozen=True)
class Step:
    """One reference of a path, and the part that it plays there."""

    reference: Reference
    name: str  # the reference's, or `[*]` where the merged paths differ
    is_wildcard: bool  # they do
    is_marked: bool
    in_closure: bool
    closes_loop: bool
    leaves_loop: bool
    lap: str  # if so, the names that lead from the loop's start to where it is left

    @property
    def syntax(self) -> Syntax:
        return details_of(self.reference).syntax


@dataclass(frozen=True)
class Gap:
    """A run of references that is left out when a long path is shown."""

    length: int
    is_autograd: bool  # all of them lead to autograd nodes


@dataclass(frozen=True)
class PathDetails:
    step_count: int  # how many of the first references are worth showing
    loop_steps: int  # how many of the first references form a loop back to the root
    marks_many: bool  # the marked reference stands for several
    end: Node
    other_end: Node | None  # the last node of another of the merged paths
    outline: Callable[[int], list[Step | Gap]]  # the first n references, abridged for display
    title: Lazy[str]  # what the root is: "module train"
    expression: Lazy[str]  # the path on one line: "train.history[*]"
    is_abridged: Lazy[bool]  # that line leaves out a part of the path
    marked_expression: Lazy[str]  # the same up to the marked reference; empty without one
    remedy: Lazy[str | None]

    def steps(self) -> list[Step]:
        """Return the steps that are shown for the whole path, without the gaps between them."""
        return [step for step in self.outline(self.step_count) if isinstance(step, Step)]

    def entries(self) -> Reference | None:
        """Return the path's last reference that stands for many entries (`[*]`), if any."""
        return next((step.reference for step in self.steps()[::-1] if step.is_wildcard), None)


@dataclass(frozen=True, eq=False, repr=False)
class RetainingPath(Result):
    """A chain of `references` by which a `root` keeps something alive.

    It stands for `count` paths of the same shape. `marked` is the reference to drop, or None.
    """

    root: Node
    references: Sequence[Reference]
    marked: Reference | None
    count: int
    _details_: PathDetails

    @property
    def remedy(self) -> str | None:
        """One line of advice, if this is a known kind of leak."""
        return self._details_.remedy()

    def __repr__(self) -> str:
        return f"<RetainingPath {shorten(self._details_.expression(), 80)}>"

    def to_dict(self) -> dict[str, Any]:
        """Return the fields. Of more than 1,000 references, only the first and last 500."""
        listed, half = self.references, MAX_IN_DICT // 2
        if len(listed) > MAX_IN_DICT:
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
