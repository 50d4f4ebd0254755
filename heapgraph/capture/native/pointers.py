"""Finds the part of native memory that leads to some targets, as a graph of pointers."""

from dataclasses import dataclass

import numpy as np

from heapgraph.capture.native import pybind
from heapgraph.capture.native._scan import PointerScan
from heapgraph.capture.native.block_types import SHARED_OBJECT, BlockTypes
from heapgraph.capture.native.libraries import constants
from heapgraph.capture.native.origin import Origin
from heapgraph.capture.native.roots import RootColumn, Roots
from heapgraph.graph._labels import find_addresses
from heapgraph.graph._reach import Links
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended

OBJECT_HEADERS = (0, 16, 32)  # the bytes that can come before a Python object, in its block


@dataclass(frozen=True)
class Pointers:
    """Pointers among places: first the targets, in their order, then blocks."""

    starts: Array  # of each place
    sizes: Array
    sources: Array  # of each pointer: a place, or -1 - n for the nth root
    targets: Array
    addresses: Array  # where each pointer is
    of_container: Array  # whether it is that of a vector or a string, to its items


def without_blocks_at(blocks: Array, addresses: Array) -> Array:
    """The blocks in which none of these addresses lies."""
    at = np.searchsorted(blocks[:, 0], addresses, side="right") - 1
    return np.delete(blocks, at[(at >= 0) & (addresses < blocks[at].sum(axis=1))], axis=0)


def without_objects(blocks: Array, graph: Graph) -> Array:
    """The blocks that are no Python object. One starts after the headers that its type has."""
    starts = blocks[:, 0].astype(np.uint64)
    is_object = np.zeros(len(blocks), bool)
    for header in OBJECT_HEADERS:
        nodes = find_addresses(
            graph.address_runs.reshape(-1), graph.address_low, starts + np.uint64(header)
        )
        is_object |= (nodes >= 0) & (blocks[:, 1] > header)
    found: Array = blocks[~is_object]
    return found


def leading_to(targets: Array, blocks: Array, roots: Roots) -> Pointers:
    """The pointers on any path from a root through these blocks to one of these addresses."""
    starts = appended(targets, blocks[:, 0])
    sizes = appended(np.zeros(len(targets), np.int64), blocks[:, 1])
    sources, ends, addresses, of_container = live_pointers(
        PointerScan(starts, sizes), starts, roots
    ).T

    order, indptr, indices = links_among(len(starts), sources[sources >= 0], ends[sources >= 0])
    links = Links(indptr, indices, np.zeros(len(indices), np.uint32))
    seeds = np.flatnonzero(order < len(targets)).astype(np.int32)
    places = np.sort(order[links.search(seeds, np.ones(len(starts), np.uint8), True)[0]])
    numbers = np.full(len(starts), -1)
    numbers[places] = np.arange(len(places))
    kept = np.flatnonzero(numbers[ends] >= 0)
    return Pointers(
        starts[places],
        sizes[places],
        np.where(sources[kept] < 0, sources[kept], numbers[np.maximum(sources[kept], 0)]),
        numbers[ends[kept]],
        addresses[kept],
        of_container[kept] != 0,
    )


def _objects_taken_for_items(pointers: Array, used: Array, starts: Array, roots: Roots) -> Array:
    """The blocks that a container seems to point to, but that are known to be objects.

    The words of a vector outlive it. Once its block is an object's, they would make that object's
    fields look like spare room.
    """
    sources, targets, addresses, of_container = pointers.T
    vtables, claimed = constants(roots.libraries), np.flatnonzero(used >= 0)
    counted = claimed[BlockTypes(starts[claimed], 0, vtables).are_counted()]

    in_roots = np.flatnonzero(sources < 0)
    origins = roots.rows[-1 - sources[in_roots], RootColumn.ORIGIN]
    wrapped = targets[in_roots[origins == Origin.OWNING_NODE]]

    offsets = np.where(sources < 0, -1, addresses - starts[np.maximum(sources, 0)])
    shared = np.flatnonzero((offsets == SHARED_OBJECT) & (used[targets] >= 0))
    shared = shared[BlockTypes(starts[sources[shared]], 0, vtables).count_other_blocks()]

    entries = sources[(offsets == pybind.PATIENTS) & (of_container != 0)]
    entries = entries[used[entries] >= 0]
    entries = entries[pybind.nurses(starts[entries]) != 0]
    return np.concatenate([counted, wrapped, targets[shared], entries])


def live_pointers(scan: PointerScan, starts: Array, roots: Roots) -> Array:
    """Scan from the roots, and return the pointers that are not in a container's spare room."""
    ranges = np.ascontiguousarray(roots.rows[:, [RootColumn.START, RootColumn.END]])
    pointers, used = scan.run(ranges)
    used[_objects_taken_for_items(pointers, used, starts, roots)] = -1
    sources, _, addresses, _ = pointers.T
    limits = np.where(used >= 0, starts + used, 2**62)
    found: Array = pointers.compress(
        (sources < 0) | (addresses < limits[np.maximum(sources, 0)]), 0
    )
    found[:, 3] &= used[found[:, 1]] >= 0
    return found


def links_among(size: int, sources: Array, ends: Array) -> tuple[Array, Array, Array]:
    """A graph of places: the place of each node, `indptr` and `indices`.

    A place's pointers are in one run. Numbered in the order of those, the places need no sorting.
    """
    firsts = np.flatnonzero(np.diff(sources, prepend=-1))
    has_run = np.zeros(size, bool)
    has_run[sources[firsts]] = True
    order = appended(sources[firsts], np.flatnonzero(~has_run))
    numbers = np.empty(size, np.int32)
    numbers[order] = np.arange(size)
    indptr = appended(firsts, np.full(size + 1 - len(firsts), len(ends))).astype(np.int32)
    return order, indptr, numbers[ends]
