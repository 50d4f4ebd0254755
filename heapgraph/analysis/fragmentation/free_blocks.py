"""Sums up the free blocks of each device's allocator, and finds the holders that strand them."""

import numpy as np

from heapgraph._devices import device_matches
from heapgraph.analysis.fragmentation.blocks import blocks_on, storages_in
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.query import holder_of
from heapgraph.graph.schema import Array, BlockColumn, BlockFlag
from heapgraph.graph.sets import appended, combined, distinct, groups, positions_in
from heapgraph.results.base import Listing
from heapgraph.results.fragmentation import Fragmentation, FragmentationDetails, Stranding
from heapgraph.results.holder import Holder

NO_TENSOR = 0  # stands for the holder of a block that is no storage's


def fragmentation(attribution: Attribution, device: str | None) -> Listing[Fragmentation]:
    """One for each matching device whose allocator has listed any blocks."""
    graph = attribution.heap.graph
    names, numbers = graph.facts.devices, distinct(graph.blocks[:, BlockColumn.DEVICE]).tolist()
    numbers = sorted(
        (n for n in numbers if device_matches(names[n], device)), key=names.__getitem__
    )
    return Listing(
        len(numbers), lambda at: _of_device(attribution, numbers[at]), "caching allocator"
    )


def _of_device(attribution: Attribution, number: int) -> Fragmentation:
    graph = attribution.heap.graph
    blocks = blocks_on(graph, number)
    sizes, releasable = blocks[:, BlockColumn.NBYTES], blocks[:, BlockColumn.RELEASABLE]
    is_free, is_expandable, is_private = (
        blocks[:, BlockColumn.FLAGS] & flag != 0
        for flag in (BlockFlag.FREE, BlockFlag.EXPANDABLE, BlockFlag.PRIVATE)
    )
    stranded, is_ordinary = sizes * is_free - releasable, ~is_private & ~is_expandable
    holders, strandings, by_no_tensor = _pins(attribution, number, blocks, stranded * is_ordinary)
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
    """The holders in segments with stranded bytes, what each strands, and what no holder does.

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
    holders = appended(
        np.repeat(np.arange(count) + 1, np.diff(bounds)), np.full(is_unowned.sum(), NO_TENSOR)
    )
    places = appended(segment_of[at[order]], segment_of[is_unowned])
    order, pairs = groups(combined(holders, places))
    holders, places = holders[order[pairs[:-1]]], places[order[pairs[:-1]]]
    sharers = np.bincount(places, minlength=len(segments))[places]
    alone, shared, share = (
        np.bincount(holders, free[places] * weights, count + 1).astype(np.int64)
        for weights in (sharers == 1, sharers > 1, 1 / np.maximum(sharers, 1))
    )
    ranked = np.argsort(-share[1:], kind="stable")

    def make(rank: int) -> Holder:
        return holder_of(attribution, members[bounds[ranked[rank]] : bounds[ranked[rank] + 1]])

    strandings = list(map(Stranding, alone[1:][ranked].tolist(), shared[1:][ranked].tolist()))
    return Listing(count, make, "holder"), strandings, int(alone[NO_TENSOR])
