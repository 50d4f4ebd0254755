"""Finds the tensors of an object that stay when the object itself is dropped."""

from dataclasses import replace

import numpy as np

from heapgraph.analysis.index.dropping import AfterDrop
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.memory import ARRAYS
from heapgraph.analysis.index.plumbing import is_plumbing
from heapgraph.analysis.index.tensors import gradient_edges, parameters, storages_of
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.sets import distinct, is_among

MAX_NESTING = 64  # of the parts that outlive an object, in edges
PARTS = Trait.MODEL | Trait.OPTIMIZER | Trait.CONTAINER | Trait.RECORD | ARRAYS
# What these lead to is not the object's own: other models' weights, and any variable.
FOREIGN = Trait.AUTOGRAD | Trait.FUNCTION | Trait.FRAME | Trait.CLASS


def surviving_storages(after: AfterDrop, targets: Array) -> Array:
    """Find the storages of the targets' own tensors that a drop does not free, largest first."""
    heap, graph = after.heap, after.heap.graph
    passable = after.is_unrooted.copy()
    passable[after.lost[graph.has_trait(after.lost, FOREIGN)]] = False
    layer = heap.search(targets, passable).nodes
    is_met = np.zeros(graph.node_count, bool)
    found = [layer]
    for _ in range(MAX_NESTING):
        is_met[layer] = True
        below = graph.indices[graph.edges_of(layer)]
        below = distinct(below[~is_met[below] & ~heap.hubs[below]])
        is_part = graph.has_trait(below, PARTS) | is_plumbing(graph, below)
        if not len(layer := below[is_part & ~graph.has_trait(below, FOREIGN)]):
            break
        found.append(layer)
    own = np.concatenate(found)
    storages = storages_of(heap, own[graph.has_trait(own, ARRAYS)])
    storages = storages[heap.memory.nbytes(storages) > 0]
    return heap.memory.largest_first(storages[~after.frees(storages, 1)])


def kinds_among(heap: Heap, storages: Array) -> list[str]:
    """List the kinds of tensor that use some storages: "parameters", "gradients" or others."""
    weights = parameters(heap)
    gradients = heap.graph.indices[gradient_edges(heap, weights)]
    is_weight = is_among(storages, storages_of(heap, weights))
    is_gradient = is_among(storages, storages_of(heap, gradients))
    is_other = ~is_weight & ~is_gradient
    other = "tensors" if is_other.all() else "other tensors"
    masks = {"parameters": is_weight, "gradients": is_gradient, other: is_other}
    return [name for name, mask in masks.items() if mask.any()]


def heap_after(after: AfterDrop) -> Heap:
    """Build a heap without the dropped references. They lead to a root, so that all ids stay."""
    heap, indices = after.heap, after.heap.graph.indices.copy()
    indices[after.banned != 0] = np.argmax(heap.hubs & (heap.root != 0))
    return Heap(replace(heap.graph, indices=indices), heap.original)
