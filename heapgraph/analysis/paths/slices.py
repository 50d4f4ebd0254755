"""Tells whether copying a slice would give memory back."""

import numpy as np

from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.memory import ARRAYS
from heapgraph.graph.places import called
from heapgraph.graph.schema import ALL_KINDS, Array, TensorColumn, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct, is_among, positions_in

MAX_BASES = 8  # in a chain of views


def is_mostly_unused(heap: Heap, storage: int) -> bool:
    """Tell whether a storage's views, not counting their bases, together cover under half of it."""
    graph, layer, held = heap.graph, ids(storage), [ids()]
    if any(each.file for each in heap.memory.mapped(layer)):  # a copy would take more
        return False
    edges = heap.links.edges_into(layer)
    layer = distinct(heap.sources[edges[heap.visible[heap.sources[edges]]]])
    if not graph.has_trait(layer, ARRAYS | Trait.STORAGE_HANDLE).all():
        return False
    for _ in range(MAX_BASES):
        edges = heap.links.edges_into(layer)
        edges = edges[heap.visible[heap.sources[edges]]]
        is_base = is_among(edges, called(graph, edges, heap.rules.base_references, ALL_KINDS))
        held += [graph.indices[edges[~is_base]], layer[heap.root[layer] != 0]]
        if not len(layer := distinct(heap.sources[edges[is_base]])):
            break
    views = distinct(*held)
    views = views[graph.has_trait(views, ARRAYS)]
    # Parameters are flattened on purpose.
    if graph.has_trait(views, Trait.PARAMETER).any():
        return False
    return bool(0 < _bytes_of_copies(heap, views) < heap.memory.nbytes(storage) // 2)


def _bytes_of_copies(heap: Heap, views: Array) -> float:
    """Sum the bytes that copies of some views would take, or give infinity if that is unknown."""
    graph, rows = heap.graph, positions_in(heap.memory.tensor_nodes, views)
    total = float(graph.tensors[rows[rows >= 0], TensorColumn.NBYTES].sum())
    arrays = views[rows < 0]
    _, firsts, counts = np.unique(graph.descriptor[arrays], return_index=True, return_counts=True)
    for node, count in zip(arrays[firsts].tolist(), counts.tolist(), strict=True):
        dtype, shape = heap.graph.tensor_type(node)
        if shape is None or not (item_bytes := dict(heap.rules.item_bytes).get(dtype)):
            return np.inf
        total += count * float(np.prod(shape)) * item_bytes
    return total
