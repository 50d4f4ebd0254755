"""Sums up the free blocks of each device's allocator, and finds the holders that strand them."""

import numpy as np

from heapgraph._devices import device_matches
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.listing import holder_of
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array, BlockColumn, BlockFlag
from heapgraph.graph.sets import appended, combined, distinct, groups, positions_in
from heapgraph.results.base import Listing
from heapgraph.results.fragmentation import Fragmentation, FragmentationDetails, Stranding
from heapgraph.results.holder import Holder

NO_TENSOR = 0  # stands for the holder of a block that is no storage's


def blocks_on(graph: Graph, device: int) -> Array:
    """Return the rows of one device's allocator blocks, in the order of their addresses."""
    blocks = graph.blocks[graph.blocks[:, BlockColumn.DEVICE] == device]
    ordered: Array = blocks[np.argsort(blocks[:, BlockColumn.ADDRESS], kind="stable")]
    return ordered


def storages_in(attribution: Attribution, device: int, blocks: Array) -> tuple[Array, Array]:
    """Find the storages inside `blocks`. Returns their attribution indices, and their blocks."""
    memory, starts = attribution.heap.memory, blocks[:, BlockColumn.ADDRESS]
    members = np.flatnonzero(memory.device_numbers(attribution.storages) == device)
    addresses = memory.addresses(attribution.storages[members])
    at = np.searchsorted(starts, addresses, side="right") - 1
    is_inside = (at >= 0) & (addresses < starts[at] + blocks[at, BlockColumn.NBYTES])
    return members[is_inside], at[is_inside]


def fragmentation(attribution: Attribution, device: str | None) -> Listing[Fragmentation]:
    """List the fragmentation of each matching device whose allocator has listed any blocks."""
    graph = attribution.heap.graph
    names, numbers = graph.facts.devices, distinct(graph.blocks[:, BlockColumn.DEVICE]).tolist()
    numbers = [n for n in numbers if device_matches(names[n], device)]
    numbers.sort(key=names.__getitem__)
    return Listing(
        len(numbers), lambda at: _of_device(attribution, numbers[at]), "caching allocator"
    )


def _of_device(attribution: Attribution, number: int) -> Fragmentation:
    """Total one device's releasable and stranded free bytes, and find who strands them."""
    graph = attribution.heap.graph
    blocks = blocks_on(graph, number)
    sizes, releasable = blocks[:, BlockColumn.NBYTES], blocks[:, BlockColumn.RELEASABLE]
    is_free, is_expandable, is_private = (
        blocks[:, BlockColumn.FLAGS] & flag != 0
        for flag in (BlockFlag.FREE, BlockFlag.EXPANDABLE, BlockFlag.PRIVATE)
    )
    stranded, is_ordinary = np.where(is_free, sizes, 0) - releasable, ~is_private & ~is_expandable
    ordinary = np.where(is_ordinary, stranded, 0)
    holders, strandings, by_no_tensor = _pins(attribution, number, blocks, ordinary)
    details = FragmentationDetails(
        reserved=int(sizes.sum()),
        in_private_pools=int(stranded[is_private].sum()),
        in_expandable=int(stranded[is_expandable & ~is_private].sum()),
        by_no_tensor=by_no_tensor,
        expandable_gain=int(blocks[is_ordinary & (stranded > 0), BlockColumn.WHOLE_PAGES].sum()),
        strandings=strandings,
    )
    largest = int(sizes[is_free & ~is_private].max(initial=0))
    totals = int(releasable.sum()), int(stranded.sum())
    return Fragmentation(graph.facts.devices[number], *totals, largest, holders, details)


def _pins(
    attribution: Attribution, number: int, blocks: Array, stranded: Array
) -> tuple[Listing[Holder], list[Stranding], int]:
    """Find the holders whose blocks keep partly free segments from being released.

    Returns them, the bytes that each strands, and the bytes stranded only by blocks with no tensor.

    A holder is ranked by its share, for which a segment's bytes are split evenly among its holders.
    """
    segments = distinct(blocks[:, BlockColumn.SEGMENT])
    segment_of = positions_in(segments, blocks[:, BlockColumn.SEGMENT])
    free = np.bincount(segment_of, stranded, len(segments)).astype(np.int64)

    members, at = storages_in(attribution, number, blocks)
    is_pinning = free[segment_of[at]] > 0
    members, at = members[is_pinning], at[is_pinning]
    is_unowned = blocks[:, BlockColumn.FLAGS] & BlockFlag.FREE == 0
    is_unowned[at] = False

    order, bounds = groups(attribution.fingerprints[members])
    members, count = members[order], len(bounds) - 1
    numbers = np.repeat(np.arange(count) + 1, np.diff(bounds))
    holders = appended(numbers, np.full(is_unowned.sum(), NO_TENSOR))
    places = appended(segment_of[at[order]], segment_of[is_unowned])
    order, pairs = groups(combined(holders, places))
    holders, places = holders[order[pairs[:-1]]], places[order[pairs[:-1]]]
    sharers = np.bincount(places, minlength=len(segments))[places]
    alone, shared, share = (
        np.bincount(holders, free[places] * weights, count + 1).astype(np.int64)
        for weights in (np.where(sharers == 1, 1, 0), np.where(sharers > 1, 1, 0), 1 / sharers)
    )
    ranked = np.argsort(-share[1:], kind="stable")

    def make(rank: int) -> Holder:
        return holder_of(attribution, members[bounds[ranked[rank]] : bounds[ranked[rank] + 1]])

    strandings = list(map(Stranding, alone[1:][ranked].tolist(), shared[1:][ranked].tolist()))
    return Listing(count, make, "holder"), strandings, int(alone[NO_TENSOR])
