"""The answer of `cycles()`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from heapgraph._wording import format_bytes
from heapgraph.graph.schema import Array
from heapgraph.results.base import Lazy, Listing, ListingDetails, Result, details_of
from heapgraph.results.nodes import Reference, Storage
from heapgraph.results.path import RetainingPath
from heapgraph.results.picture import Picture
from heapgraph.results.verdict import Verdict


@dataclass(frozen=True)
class CycleDetails:
    """A cycle's fields. Most are lazy, since many cycles are built only to be ranked by size."""

    members: Array  # node ids
    verdict: Lazy[Verdict]
    retained_bytes: Lazy[dict[str, int]]
    storages: Lazy[Sequence[Storage]]
    path: Lazy[RetainingPath]
    fingerprint: Lazy[str]
    picture: Lazy[Picture]


@dataclass(frozen=True, eq=False, repr=False)
class Cycle(Result):
    """A reference cycle: objects that keep one another alive. It prints as its shortest loop."""

    _details_: CycleDetails

    @property
    def verdict(self) -> Verdict:
        """Why the cycle is still in memory: "garbage" if a collection would free it."""
        return self._details_.verdict()

    @property
    def references(self) -> Sequence[Reference]:
        """The references of the shortest loop. The last one's target is the first one's source."""
        path = self.path
        return Listing(details_of(path).loop_steps, path.references.__getitem__, "reference")

    @property
    def retained_bytes(self) -> dict[str, int]:
        """The bytes of the cycle's `storages` by device; if it has none, those of its objects."""
        return self._details_.retained_bytes()

    @property
    def storages(self) -> Sequence[Storage]:
        """The storages that the cycle holds and no root does, largest first."""
        return self._details_.storages()

    @property
    def path(self) -> RetainingPath:
        """The loop, then the path from it to the largest tensor."""
        return self._details_.path()

    @property
    def fingerprint(self) -> str:
        """A hash that is equal for cycles of the same shape, in any process, from any start."""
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
    """A group of cycles that are alike: the largest, their number, and their bytes."""

    largest: Cycle
    cycles: int
    nbytes: dict[str, int]  # of the storages that they hold together


class CycleCensus(NamedTuple):
    """A set of cycles, grouped by kind."""

    kinds: list[CycleKind]  # largest first
    cycles: int  # with any that are too small to have been sorted into a kind
    nbytes: dict[str, int]  # what those of the kinds hold together


@dataclass(frozen=True)
class CycleListDetails(ListingDetails):
    census: Lazy[CycleCensus]


class CycleList(Listing[Cycle]):
    """Cycles, largest first. Those that are alike are printed as one."""

    _details_: CycleListDetails

    def __init__(
        self, length: int, make: Callable[[int], Cycle], census: Lazy[CycleCensus]
    ) -> None:
        super().__init__(length, make, "cycle")
        self._details_ = CycleListDetails("cycle", census)
