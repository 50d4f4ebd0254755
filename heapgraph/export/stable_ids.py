"""Ids that fit in 31 bits, and that an object keeps from one snapshot to the next."""

import numpy as np

from heapgraph.analysis.index.fingerprints import text_hashes, type_hashes
from heapgraph.analysis.index.heap import Heap
from heapgraph.graph.schema import Array, DescriptorColumn
from heapgraph.graph.sets import appended, combined, groups

RESERVED = 16  # the ids below this are never given


def identities(heap: Heap, nodes: Array) -> Array:
    """Hash each node's type and address; for a node without one, its label and occurrence."""
    graph = heap.graph
    places = graph.addresses(nodes)
    is_storage = heap.memory.is_storage(nodes)
    places[is_storage] = heap.memory.addresses(nodes[is_storage])

    others = np.flatnonzero(~is_storage & (nodes >= graph.object_count))
    labels = graph.descriptors[graph.descriptor[nodes[others]], DescriptorColumn.LABEL]
    places[others] = text_hashes(graph, labels)
    keys = combined(type_hashes(graph, nodes), places)
    order, bounds = groups(keys[others])
    turns = np.arange(len(others)) - np.repeat(bounds[:-1], np.diff(bounds))
    keys[others[order]] = combined(keys[others[order]], turns)
    return keys


def unique_ids(keys: Array) -> Array:
    """Shorten hashes to distinct 31-bit ids. In a collision the first wins, and the rest rehash."""
    found = np.zeros(len(keys), np.int64)
    taken = np.arange(RESERVED)
    waiting = np.arange(len(keys))
    while len(waiting):
        wishes = (keys >> np.uint64(33)).astype(np.int64)
        packed = np.sort(wishes << 32 | np.arange(len(waiting)))  # far quicker than an argsort
        ordered, order = packed >> 32, packed & 0xFFFFFFFF
        is_free = appended(True, ordered[1:] != ordered[:-1])
        is_free &= taken.take(np.searchsorted(taken, ordered), mode="clip") != ordered
        found[waiting[order[is_free]]] = ordered[is_free]
        taken = np.sort(np.concatenate([taken, ordered[is_free]]), kind="stable")
        waiting, keys = waiting[order[~is_free]], keys[order[~is_free]]
        turns = np.flatnonzero(~is_free) - np.searchsorted(ordered, ordered[~is_free])
        keys = combined(keys, turns + 1)
    return found
