"""The answer of `holders()`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from heapgraph._wording import format_bytes, shorten
from heapgraph.graph.schema import Array
from heapgraph.results.base import Lazy, Listing, ListingDetails, Result, details_of
from heapgraph.results.nodes import Node, Storage
from heapgraph.results.path import RetainingPath


@dataclass(frozen=True)
class Sharing:
    """The part of a holder's memory that something else holds too."""

    nbytes: dict[str, int] = field(default_factory=dict)
    other_holder: str | None = None  # the expression of one, if one was found


class Target(NamedTuple):
    """What `heapgraph retainers` takes to ask a question."""

    argument: int | str
    is_whole: bool  # otherwise it stands only for the largest of several things


@dataclass(frozen=True)
class HolderDetails:
    unit: str | None  # what `count` counts, if it is not the objects at the end of the path
    storage_ids: Array
    object_ids: Array  # of a holder that has no storages: the outermost of its objects
    sharing: Lazy[Sharing]
    remedy: Lazy[str | None]


@dataclass(frozen=True, eq=False, repr=False)
class Holder(Result):
    """A place where memory accumulates. Memory that it shares is counted here and nowhere else."""

    path: RetainingPath
    count: int
    retained_bytes: dict[str, int]
    fingerprint: str
    role: str
    storages: Sequence[Storage]  # largest first
    _details_: HolderDetails

    @property
    def shared_bytes(self) -> dict[str, int]:
        """The part of `retained_bytes` that something else holds too."""
        return self._details_.sharing().nbytes

    def __repr__(self) -> str:
        place = shorten(details_of(self.path).expression(), 50)
        return f"<Holder {place}: {format_bytes(self.retained_bytes)}>"

    def to_dict(self) -> dict[str, Any]:
        return {
            "path": self.path.to_dict(),
            "role": self.role or None,
            "count": self.count,
            "retained_bytes": self.retained_bytes,
            "shared_bytes": self.shared_bytes,
            "shared_with": self._details_.sharing().other_holder,
            "fingerprint": self.fingerprint,
            "largest_storage": self.storages[0].id if self.storages else None,
            "remedy": self._details_.remedy(),
        }


def total_bytes(holder: Holder) -> int:
    return sum(holder.retained_bytes.values())


def targets_of(holder: Holder) -> Array:
    """The nodes that a question about a holder is about."""
    details = details_of(holder)
    return details.storage_ids if len(details.storage_ids) else details.object_ids


def graph_count(holder: Holder) -> int:
    """How many autograd graphs a holder's memory is in; 0 if it is in none."""
    return holder.count if details_of(holder).unit == "graph" else 0


def example_of(holder: Holder) -> Node:
    """The node to ask about: the largest storage, or for growth in plain objects, one of them."""
    return holder.storages[0] if holder.storages else details_of(holder.path).end


@dataclass(frozen=True)
class HolderListDetails(ListingDetails):
    sizes: Array  # the total bytes of each holder, which are known without making it
    is_minor: Array | None  # whether each is a library's, and too small to deserve a row
    is_growth: bool  # each holder's `count` and `retained_bytes` are what it has gained


class HolderList(Listing[Holder]):
    """Holders, in the order in which they are shown."""

    _details_: HolderListDetails

    def __init__(
        self,
        sizes: Array,
        make: Callable[[int], Holder],
        *,
        is_growth: bool,
        is_minor: Array | None = None,
    ) -> None:
        super().__init__(len(sizes), make, "holder")
        self._details_ = HolderListDetails("holder", sizes, is_minor, is_growth)
