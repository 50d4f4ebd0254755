"""Finds the part of native memory that leads to some targets, as a graph of pointers."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from heapgraph.capture.native._pointer_scan import PointerScan
from heapgraph.capture.native.root_kind import RootKind
from heapgraph.capture.native.roots import RootColumn, SearchRoots
from heapgraph.graph._labels import find_addresses
from heapgraph.graph._reach import Links
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended
from heapgraph.system.cpython import PREHEADER_SIZES
from heapgraph.system.cxx.block_types import BlockTypes
from heapgraph.system.cxx.objects import SHARED_OBJECT
from heapgraph.system.elf.loaded import constants
from heapgraph.system.glibc.layout import MallocColumn
from heapgraph.system.structs import c10, pybind


class PointerColumn(IntEnum):
    """The columns of the table that `PointerScan.run` returns. `PointerGraph` explains them."""

    SOURCE = 0
    TARGET = 1
    ADDRESS = 2
    OF_CONTAINER = 3


@dataclass(frozen=True, eq=False, repr=False)
class PointerGraph:
    """A graph of pointers. Its nodes are *places*: the search's targets, then malloc's blocks."""

    starts: Array  # of each place
    sizes: Array
    sources: Array  # of each pointer: a place, or -1 - n for the nth root
    targets: Array
    addresses: Array  # where each pointer is
    of_container: Array  # whether it is that of a vector or a string, to its items


def without_blocks_at(blocks: Array, addresses: Array) -> Array:
    """Return the malloc blocks that contain none of these addresses."""
    at = np.searchsorted(blocks[:, MallocColumn.START], addresses, side="right") - 1
    return np.delete(blocks, at[(at >= 0) & (addresses < blocks[at].sum(axis=1))], axis=0)


def without_objects(blocks: Array, graph: Graph) -> Array:
    """Return the malloc blocks that are not Python objects."""
    starts = blocks[:, MallocColumn.START].astype(np.uint64)
    is_object = np.zeros(len(blocks), bool)
    for header in PREHEADER_SIZES:
        nodes = find_addresses(
            graph.address_runs.reshape(-1), graph.address_low, starts + np.uint64(header)
        )
        is_object |= (nodes >= 0) & (blocks[:, MallocColumn.NBYTES] > header)
    found: Array = blocks[~is_object]
    return found


def leading_to(targets: Array, blocks: Array, roots: SearchRoots) -> PointerGraph:
    """Find the pointers on any path from a root, through these blocks, to a target address."""
    starts = appended(targets, blocks[:, MallocColumn.START])
    sizes = appended(np.zeros(len(targets), np.int64), blocks[:, MallocColumn.NBYTES])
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
    return PointerGraph(
        starts[places],
        sizes[places],
        np.where(sources[kept] < 0, sources[kept], numbers[np.maximum(sources[kept], 0)]),
        numbers[ends[kept]],
        addresses[kept],
        of_container[kept] != 0,
    )


def _objects_taken_for_items(
    pointers: Array, used: Array, starts: Array, roots: SearchRoots
) -> Array:
    """Return the blocks that a container seems to point to, but that are known to be objects.

    The words of a vector outlive it. Once its block is an object's, they would make that object's
    fields look like spare room.
    """
    sources, targets, addresses, of_container = pointers.T
    vtables, claimed = constants(roots.libraries), np.flatnonzero(used >= 0)
    counted = claimed[BlockTypes(starts[claimed], 0, vtables).are_counted()]

    in_roots = np.flatnonzero(sources < 0)
    origins = roots.rows[-1 - sources[in_roots], RootColumn.KIND]
    wrapped = targets[in_roots[origins == RootKind.OWNING_NODE]]

    offsets = np.where(sources < 0, -1, addresses - starts[np.maximum(sources, 0)])
    shared = np.flatnonzero((offsets == SHARED_OBJECT) & (used[targets] >= 0))
    shared = shared[BlockTypes(starts[sources[shared]], 0, vtables).are_separate_counts()]

    entries = sources[(offsets == pybind.PATIENTS) & (of_container != 0)]
    entries = entries[used[entries] >= 0]
    entries = entries[pybind.nurses(starts[entries]) != 0]
    return np.concatenate([counted, wrapped, targets[shared], entries])


def live_pointers(scan: PointerScan, starts: Array, roots: SearchRoots) -> Array:
    """Scan from the roots, and return the pointers that are not in a container's spare room."""
    ranges = np.ascontiguousarray(roots.rows[:, [RootColumn.START, RootColumn.END]])
    pointers, used = scan.run(ranges)
    used[_objects_taken_for_items(pointers, used, starts, roots)] = -1
    sources, _, addresses, _ = pointers.T
    limits = np.where(used >= 0, starts + used, 2**62)
    found: Array = pointers.compress(
        (sources < 0) | (addresses < limits[np.maximum(sources, 0)]), 0
    )
    found[:, PointerColumn.OF_CONTAINER] &= used[found[:, PointerColumn.TARGET]] >= 0
    return found


def links_among(size: int, sources: Array, ends: Array) -> tuple[Array, Array, Array]:
    """Turn pointers into a CSR graph. Returns the place of each node, `indptr` and `indices`.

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


def in_empty_slots(pointers: PointerGraph) -> Array:
    """Return a mask of the stale pointers that lie in empty slots of c10's hash tables."""
    starts, sizes, addresses = pointers.starts, pointers.sizes, pointers.addresses
    sources, targets = pointers.sources, pointers.targets
    is_empty = np.zeros(len(sources), bool)
    tables = np.flatnonzero(c10.are_tables(addresses))
    is_slots = np.zeros(len(starts) + 1, bool)  # the last stands for every root
    is_slots[targets[tables]] = True
    inside = np.flatnonzero(is_slots[np.maximum(sources, -1)])
    inside = inside[np.argsort(sources[inside], kind="stable")]
    blocks = sources[inside]
    for table, block in zip(addresses[tables].tolist(), targets[tables].tolist(), strict=True):
        own = inside[np.searchsorted(blocks, block) : np.searchsorted(blocks, block, "right")]
        if len(own) and (found := c10.empty_slots(table, int(sizes[block]))):
            slot_bytes, are_empty = found
            slots = np.minimum((addresses[own] - starts[block]) // slot_bytes, len(are_empty) - 1)
            is_empty[own] = are_empty[slots]
    return is_empty
