"""The answer of `cycles()`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from heapgraph._wording import format_bytes
from heapgraph.graph.schema import Array
from heapgraph.results.base import Lazy, Listing, Result, details_of
from heapgraph.results.nodes import Reference, Storage
from heapgraph.results.path import RetainingPath
from heapgraph.results.picture import Picture
from heapgraph.results.verdict import Verdict


@dataclass(frozen=True)
class CycleDetails:
    """Nearly all is lazy, since many cycles are made only to be ranked by their bytes."""

    members: Array  # node ids
    verdict: Lazy[Verdict]
    retained_bytes: Lazy[dict[str, int]]
    storages: Lazy[Sequence[Storage]]
    path: Lazy[RetainingPath]
    fingerprint: Lazy[str]
    picture: Lazy[Picture]


@dataclass(frozen=True, eq=False, repr=False)
class Cycle(Result):
    """Objects that keep one another alive, shown by their shortest loop."""

    _details_: CycleDetails

    @property
    def verdict(self) -> Verdict:
        return self._details_.verdict()

    @property
    def references(self) -> Sequence[Reference]:
        """The loop: the last one's target is the first one's source."""
        path = self.path
        return Listing(details_of(path).loop_steps, path.references.__getitem__, "reference")

    @property
    def retained_bytes(self) -> dict[str, int]:
        """The memory that it holds and no root does; without any, that of the objects."""
        return self._details_.retained_bytes()

    @property
    def storages(self) -> Sequence[Storage]:
        """The storages that it holds and no root does, largest first."""
        return self._details_.storages()

    @property
    def path(self) -> RetainingPath:
        """The loop, then the path from it to the largest tensor."""
        return self._details_.path()

    @property
    def fingerprint(self) -> str:
        """A hash that is the same for like cycles, in any process, wherever each is entered."""
        return self._details_.fingerprint()

    def __repr__(self) -> str:
        return f"<Cycle: {self.verdict}, holds {format_bytes(self.retained_bytes)}>"

    def to_dict(self) -> dict[str, Any]:
        path = self.path.to_dict()
        return {
            "verdict": str(self.verdict),
            "references": path["references"][: len(self.references)],
            "path": path,
            "retained_bytes": self.retained_bytes,
            "largest_storage": self.storages[0].id if self.storages else None,
            "fingerprint": self.fingerprint,
        }


class CycleKind(NamedTuple):
    """Cycles that are alike."""

    largest: Cycle
    cycles: int
    nbytes: dict[str, int]  # of the storages that they hold together


class CycleCensus(NamedTuple):
    """Some cycles, by kind."""

    kinds: list[CycleKind]  # largest first
    cycles: int  # with any that are too small to have been sorted into a kind
    nbytes: dict[str, int]  # what those of the kinds hold together
