"""The answer of `fragmentation()`, and the cause of an out-of-memory error."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from heapgraph._wording import format_size, printable
from heapgraph.results.base import Listing, Result
from heapgraph.results.holder import Holder

MOST_HOLDERS_IN_DICT = 20


class Stranding(NamedTuple):
    """The free bytes in the segments in which one holder has something."""

    alone: int  # where nothing else is in use
    with_others: int


@dataclass(frozen=True)
class FragmentationDetails:
    reserved: int
    in_private_pools: int  # these three are parts of `stranded`
    in_expandable: int
    by_no_tensor: int  # in segments that only other blocks keep, such as cuBLAS's workspaces
    expandable_gain: int  # what could be returned as well, if all segments were expandable
    strandings: Sequence[Stranding]  # of each holder


@dataclass(frozen=True, eq=False, repr=False)
class Fragmentation(Result):
    """The memory that one device's allocator has reserved, but that is free."""

    device: str
    releasable: int  # what `empty_cache()` would return
    stranded: int  # free, but in segments that stay
    largest_free_block: int  # outside private pools
    pinned_by: Listing[Holder]  # each with its storages in those segments, by what it strands
    _details_: FragmentationDetails

    def __repr__(self) -> str:
        sizes = f"{format_size(self.releasable)} releasable, {format_size(self.stranded)} stranded"
        return f"<Fragmentation of {printable(self.device)}: {sizes}>"

    def to_dict(self) -> dict[str, Any]:
        details = self._details_
        holders = zip(self.pinned_by[:MOST_HOLDERS_IN_DICT], details.strandings, strict=False)
        return {
            "device": self.device,
            "reserved": details.reserved,
            "releasable": self.releasable,
            "stranded": self.stranded,
            "stranded_in_private_pools": details.in_private_pools,
            "stranded_in_expandable_segments": details.in_expandable,
            "largest_free_block": self.largest_free_block,
            "pinned_by": [
                holder.to_dict() | {"strands": alone, "strands_with_others": with_others}
                for holder, (alone, with_others) in holders
            ],
        }


class Cause(StrEnum):
    """Why a request has failed."""

    HELD = "held"  # too little was free
    FRAGMENTATION = "fragmentation"  # enough was free, but not in one piece
    TOO_LARGE = "too large"  # for the whole device


@dataclass(frozen=True)
class OutOfMemory:
    """A failed request, and what else was on its device."""

    device: str
    nbytes: int
    cause: Cause
    capacity: int  # 0 if it is not known
    held: int  # by tensors
    free: int  # in the allocator or outside it, but not in private pools
    elsewhere: int  # in use outside the allocator, as by other processes
    fragmentation: Fragmentation | None
    expandable_would_help: bool
    variable: str  # of the environment, that the allocator reads; nothing if it is not known
    settings: str  # its value

    def to_dict(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "requested": self.nbytes,
            "cause": str(self.cause),
            "capacity": self.capacity or None,
            "held_by_tensors": self.held,
            "expandable_segments_would_help": self.expandable_would_help,
        }
