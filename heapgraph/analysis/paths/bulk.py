"""Picks the storages whose paths explain most of the memory of many."""

import numpy as np

from heapgraph.analysis.index import fingerprints
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.memory import ARRAYS
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph.schema import Array, Kind, Trait, kinds
from heapgraph.graph.sets import combined


def bulk_of(heap: Heap, storages: Array) -> Array:
    """Pick the large storages among those that are held in the ways that hold the most bytes.

    The largest storage alone can mislead: a record may have one slice of a large tensor, beside a
    loss whose graph has many times as much in smaller ones.
    """
    if len(storages) < 2:
        return storages
    nbytes = heap.memory.nbytes(storages)
    _, ways = np.unique(_ways_held(heap, storages), return_inverse=True)
    totals = np.bincount(ways, nbytes)[ways]
    sizes = np.where(2 * totals >= totals.max(), nbytes, -1)
    found: Array = storages[2 * sizes >= sizes.max()]
    return found


def _ways_held(heap: Heap, storages: Array) -> Array:
    """Hash the path to each storage's outermost tensor, and whether an autograd graph is on it.

    Unlike a fingerprint, it tells apart the fields of a small dict or tuple.
    """
    graph, (tree, at) = heap.graph, heap.path_tree(storages)
    is_array = graph.has_trait(tree.nodes, ARRAYS) | heap.memory.is_storage(tree.nodes)
    outer = marked_ancestors(tree.parents, is_array, True)[at]
    is_function = graph.has_trait(tree.nodes, Trait.AUTOGRAD)
    in_graph = marked_ancestors(tree.parents, is_function, True)[at] >= 0
    edges = tree.via[outer].clip(0)
    is_field = (tree.parents[outer] >= 0) & graph.is_kind(edges, kinds(Kind.KEY, Kind.ITEM))
    is_field &= graph.length_of(heap.sources[edges]) <= fingerprints.MAX_RECORD_KEYS
    fields = np.where(is_field, graph.names[edges], 0)
    return combined(fingerprints.of_tree(heap, tree)[outer], fields, in_graph)
