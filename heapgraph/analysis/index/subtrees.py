"""Finds what is charged to some objects: all whose path leads through one of them."""

import numpy as np

from heapgraph.analysis.index.heap import Heap
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import distinct


def _edges_off_paths(heap: Heap) -> Array:
    """Return the mask of the edges that lie on no node's path."""
    is_off = np.ones(heap.graph.edge_count, np.uint8)
    is_off[heap.via[heap.via >= 0]] = 0
    return is_off


def charged_to(heap: Heap, nodes: Array) -> Array:
    """Return some nodes, and all the objects and storages whose path leads through one of them."""
    return heap.search(distinct(nodes), heap.visible, banned=heap.derived(_edges_off_paths)).nodes


def objects_charged_to(heap: Heap, nodes: Array) -> Array:
    """Return what `charged_to` does, without the storages."""
    found = charged_to(heap, nodes)
    objects: Array = found[~heap.memory.is_storage(found)]
    return objects
