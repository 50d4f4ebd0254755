"""What each kind of saving reports."""

from typing import NamedTuple

from heapgraph.analysis.index.dropping import drop
from heapgraph.analysis.index.heap import Heap
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import distinct
from heapgraph.results.holder import Holder
from heapgraph.results.nodes import Reference

MIN_BYTES = 2**20


class Saving(NamedTuple):
    """Memory that following `advice` would free, without changing what the job computes."""

    device: str
    nbytes: int
    summary: str  # follows "Could save 1.2 GiB: ", and ends in a period
    advice: str
    holder: Holder | None = None
    references: tuple[Reference, ...] = ()  # whose lines are the ones to change


class Waste(NamedTuple):
    """Storages that following `advice` would free, on whichever devices they are."""

    storages: Array
    summary: str
    advice: str
    edges: list[int]  # of the references whose lines are the ones to change
    copied: Array | None = None  # for each storage, the bytes that would take its place


def freed_without(heap: Heap, edges: Array) -> Array:
    """Return the storages that dropping some references, and one collection, would free."""
    after = drop(heap, distinct(edges))
    storages = after.lost[heap.memory.is_storage(after.lost)]
    freed: Array = storages[after.frees(storages, 1)]
    return freed
