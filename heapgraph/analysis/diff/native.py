"""Decides whether native memory is the largest growth of a diff, and finds its owner."""

from typing import NamedTuple

import numpy as np

from heapgraph.analysis.diff.new_objects import amounts_of
from heapgraph.analysis.diff.object_rows import ObjectRow
from heapgraph.analysis.host.ledger import left_by_use, parts_of
from heapgraph.analysis.index import fingerprints, naming
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.paths.path import path_for_all
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.graph.parts import MIN_NATIVE_GROWTH, Part, usual_malloc_growth
from heapgraph.graph.schema import AmountColumn, Array, HostFigure
from heapgraph.graph.sets import appended, group_sums, groups, is_among
from heapgraph.results.base import details_of
from heapgraph.results.diff import NativeGrowth, NativeOwner

MIN_OWNERS_SHARE = 1 / 3  # of the growth, for an owner to be named with it
IMPORT_OVERHEAD = 0.25  # malloc's bytes that an import takes for each byte of its Python objects
FREE_PARTS = (Part.MALLOC_FREE, Part.PYTHON_FREE)
ROWLESS_PARTS = (Part.STACKS, Part.SHARED, Part.PINNED_CACHE)


class OtherGrowth(NamedTuple):
    """The bytes that a diff has found outside native memory, counted in three ways."""

    in_rows: int
    in_objects: int  # the net change, without noise
    in_storages: int  # the net change


def leading_native_growth(
    later: Heap, earlier: Heap, rows: list[ObjectRow], others: OtherGrowth
) -> NativeGrowth | None:
    """Describe the growth of native memory, if it is the program's and exceeds any other."""
    if not len(later.graph.host_memory) or not len(earlier.graph.host_memory):
        return None
    facts, change = later.graph.facts, parts_of(later, with_weights=False)
    change.subtract(parts_of(earlier, with_weights=False))
    in_malloc = change[Part.OTHER_MALLOC]
    # What a library's own mimalloc has mapped may all be free.
    mapped = 0 if facts.host.get(HostFigure.MIMALLOC) else change[Part.OTHER_MAPPINGS]
    # A weight counts untouched pages too, so it may have taken from the objects more than is its.
    nbytes = in_malloc + mapped + min(change[Part.OBJECTS] - min(others.in_objects, 0), 0)

    left_by_looking = left_by_use(earlier)
    noise = max(change[Part.OBJECTS] - max(others.in_objects, 0), 0)
    excused = usual_malloc_growth(change[Part.FILES]) + int(IMPORT_OVERHEAD * noise)
    if facts.malloc != "glibc" or facts.host.get(HostFigure.UNREAD_ARENAS):
        excused += left_by_looking  # since free space cannot be told from blocks in use
    rivals = (
        others.in_rows,
        others.in_objects + others.in_storages,
        sum(change[part] for part in FREE_PARTS) - left_by_looking,
        *(change[part] for part in ROWLESS_PARTS),
    )
    if nbytes - excused < max(MIN_NATIVE_GROWTH, *rivals):
        return None
    row = max(rows, key=lambda row: row.weights, default=None)
    if row is not None and row.weights < MIN_OWNERS_SHARE * nbytes:
        row = None
    owners = row and _owner(later, row, nbytes), _possible_owner(later, earlier, row, nbytes)
    owner = max(filter(None, owners), key=lambda each: each.nbytes, default=None)
    return NativeGrowth(nbytes, in_malloc >= mapped, owner)


def _heaviest(heap: Heap, nodes: Array) -> int:
    return int(nodes[amounts_of(heap.graph, heap.graph.weights, nodes).argmax()])


def _owner(heap: Heap, row: ObjectRow, nbytes: int) -> NativeOwner:
    """Describe a row as the owner of its part of `nbytes` of native growth."""
    expression = details_of(row.holder.path).expression()
    kind = naming.type_name(heap, _heaviest(heap, row.nodes))
    return NativeOwner(row.holder, expression, kind, min(row.weights, nbytes))


def _possible_owner(
    later: Heap, earlier: Heap, sure: ObjectRow | None, nbytes: int
) -> NativeOwner | None:
    """Return the objects that are nearest to much of `nbytes` of new blocks without an owner.

    The sure owner of another part joins them if it is held in the same way, since a stale pointer
    may have taken the blocks of only some like objects.
    """
    nodes, gains = later.graph.possible_gains[
        later.visible[later.graph.possible_gains[:, AmountColumn.NODE]]
    ].T
    if not len(nodes) or later.graph.facts.created < earlier.graph.facts.created:
        return None
    guessed = gains
    if sure is not None and len(others := sure.nodes[~is_among(sure.nodes, nodes)]):
        nodes, guessed = appended(nodes, _heaviest(later, others)), appended(gains, 0)
        gains = appended(gains, sure.weights)
    tree, at = later.path_tree(nodes := nodes.astype(np.int32))
    order, bounds = groups(
        fingerprints.of_tree(later, tree, fingerprints.tree_tokens(later, tree))[at]
    )
    sums = group_sums(guessed[order], bounds)
    if sums[best := sums.argmax()] < MIN_OWNERS_SHARE * nbytes:
        return None
    members = order[bounds[best] : bounds[best + 1]]
    nodes = nodes[members[np.argsort(-gains[members], kind="stable")]]
    path = PathReader(later, path_for_all(later, nodes, later.via)).result()
    kind = naming.type_name(later, int(nodes[0]))
    owned = min(int(gains[members].sum()), nbytes)
    return NativeOwner(None, details_of(path).expression(), kind, owned)
