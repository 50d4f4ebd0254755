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
    """The TARGET argument of `heapgraph retainers`: a node's id, or a path."""

    argument: int | str
    is_whole: bool  # otherwise it stands only for the largest of several things


@dataclass(frozen=True)
class HolderDetails:
    unit: str | None  # what `count` counts, if it is not the objects at the end of the path
    storage_ids: Array
    object_ids: Array  # of a holder that has no storages: the outermost of its objects
    charged_ids: Lazy[Array] | None  # all of them, unless that is all that lies below those
    sharing: Lazy[Sharing]
    remedy: Lazy[str | None]


@dataclass(frozen=True, eq=False, repr=False)
class Holder(Result):
    """A place where memory accumulates. Memory that it shares is counted here and nowhere else.

    `path` leads to it, and `count` is how many objects or graphs it has. `retained_bytes` is its
    memory by device, and `storages` are those buffers, largest first. `role` is "parameters",
    "gradients", "optimizer state", "buffers", "activations" or "". `fingerprint` is a hash of
    the path that is the same in any run of the program.
    """

    path: RetainingPath
    count: int
    retained_bytes: dict[str, int]
    fingerprint: str
    role: str
    storages: Sequence[Storage]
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
    """Return the ids of a holder's storages, or of its objects if it has no storages."""
    details = details_of(holder)
    return details.storage_ids if len(details.storage_ids) else details.object_ids


def graph_count(holder: Holder) -> int:
    """Return how many autograd graphs a holder's memory is in; 0 if it is in none."""
    return holder.count if details_of(holder).unit == "graph" else 0


def example_node(holder: Holder) -> Node:
    """Return a holder's largest storage, or if it has none, the object at the end of its path."""
    return holder.storages[0] if holder.storages else details_of(holder.path).end


@dataclass(frozen=True)
class HolderListDetails(ListingDetails):
    sizes: Array  # the total bytes of each holder, which are known without making it
    is_minor: Array | None  # whether each belongs to a library and is too small for a row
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
