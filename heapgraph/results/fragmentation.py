"""The answer of `fragmentation()`, and the cause of an out-of-memory error."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from heapgraph._wording import format_size, printable
from heapgraph.results.base import Listing, Result
from heapgraph.results.gpu import UnownedPart
from heapgraph.results.holder import Holder

MAX_HOLDERS_IN_DICT = 20
EXPANDABLE = "expandable_segments:True"
OLD_EXPANDABLE = re.compile(r"(^|,)\s*expandable_segments\s*:[^,]*")
MAX_SETTING_CHARACTERS = 1000


class Stranding(NamedTuple):
    """The free bytes that cannot be released because one holder uses part of their segments."""

    alone: int  # where nothing else is in use
    with_others: int


@dataclass(frozen=True)
class FragmentationDetails:
    reserved: int
    in_private_pools: int  # these three are parts of `stranded`
    in_expandable: int
    by_no_tensor: int  # stranded only by blocks that no tensor owns, such as cuBLAS's workspaces
    expandable_gain: int  # what could be returned as well, if all segments were expandable
    strandings: Sequence[Stranding]  # of each holder


@dataclass(frozen=True, eq=False, repr=False)
class Fragmentation(Result):
    """The memory that one device's allocator has reserved, but that is free.

    `releasable` is the bytes that `empty_cache()` would return, and `stranded` the free bytes in
    segments that stay. `largest_free_block` leaves out private pools. `pinned_by` has the holders
    of storages in those segments, ordered by the bytes that they strand.
    """

    device: str
    releasable: int
    stranded: int
    largest_free_block: int
    pinned_by: Listing[Holder]
    _details_: FragmentationDetails

    def __repr__(self) -> str:
        sizes = f"{format_size(self.releasable)} releasable, {format_size(self.stranded)} stranded"
        return f"<Fragmentation of {printable(self.device)}: {sizes}>"

    def to_dict(self) -> dict[str, Any]:
        details = self._details_
        holders = zip(self.pinned_by[:MAX_HOLDERS_IN_DICT], details.strandings, strict=False)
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
    """Why an allocation ran out of memory."""

    HELD = "held"  # too little was free
    FRAGMENTATION = "fragmentation"  # enough was free, but not in one piece
    TOO_LARGE = "too large"  # for the whole device


@dataclass(frozen=True)
class OutOfMemory:
    """An allocation that failed, and how its device's memory was used at the time."""

    device: str
    nbytes: int
    cause: Cause
    capacity: int  # 0 if it is not known
    held: int  # by tensors
    free: int  # in the allocator or outside it, but not in private pools
    elsewhere: int  # in use outside the allocator, as by other processes
    fragmentation: Fragmentation | None
    expandable_would_help: bool
    variable: str  # the environment variable that the allocator reads; empty if not known
    settings: str  # its value
    rest: list[UnownedPart] | None  # the large parts of a GPU beside its tensors, if they are known

    def to_dict(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "requested": self.nbytes,
            "cause": str(self.cause),
            "capacity": self.capacity or None,
            "held_by_tensors": self.held,
            "held_by_others": (self.rest and {each.part: each.nbytes for each in self.rest}) or {},
            "expandable_segments_would_help": self.expandable_would_help,
        }


def _expandable_advice(failure: OutOfMemory) -> str:
    """Advise turning on expandable segments, in the job's own variable: torch reads only one."""
    if not failure.variable:
        return (
            f"Add {EXPANDABLE} to the job's PYTORCH_CUDA_ALLOC_CONF, or to PYTORCH_ALLOC_CONF if "
            "it sets only that, which lets torch reuse it."
        )
    others = "".join(OLD_EXPANDABLE.sub("", failure.settings).split()).strip(",")
    value = shlex.quote(f"{others},{EXPANDABLE}" if others else EXPANDABLE)
    setting = printable(f"{failure.variable}={value}", MAX_SETTING_CHARACTERS)
    return f"Set {setting}, which lets torch reuse it."


def failure_sentences(failure: OutOfMemory) -> tuple[str, list[str], str]:
    """Explain an out-of-memory error: a headline without its period, reasons, and any remedy."""
    capacity, held, free = map(format_size, (failure.capacity, failure.held, failure.free))
    amount = format_size(failure.nbytes) if failure.nbytes else "memory"
    what = f"A request for {amount} on {printable(failure.device)} failed"
    if failure.cause is Cause.TOO_LARGE:
        why = [f"The process can have {capacity} there in all."]
        return f"{what}: it could never fit", why, "Make that one tensor smaller, or split it."
    rest = [f"{format_size(each.nbytes)} is in {each.text}." for each in failure.rest or []]
    if failure.cause is Cause.FRAGMENTATION:
        why = [f"{free} is free, but not in one piece. Tensors hold {held}.", *rest]
        remedy = _expandable_advice(failure) if failure.expandable_would_help else ""
        return f"{what} through fragmentation", why, remedy
    if failure.device == "cpu":  # whose other users, and whose limit, are not known
        return what, [f"Tensors hold {held} there."], ""
    whole = f" of {capacity}" if failure.capacity else ""
    why = [f"Tensors hold {held}{whole}, and {free} is free.", *rest]
    if failure.rest and sum(each.nbytes for each in failure.rest) > failure.held:
        remedy = failure.rest[0].advice or ""
        return f"{what}: the memory is held, mostly not by tensors", why, remedy
    if failure.rest is None and failure.elsewhere > failure.held:
        others = f"{format_size(failure.elsewhere)} is in use outside torch's allocator"
        why.append(f"{others}, by other processes or by libraries such as NCCL.")
        return f"{what}: the memory is held, mostly not by tensors", why, ""
    return f"{what}: the memory is held by tensors", why, ""
