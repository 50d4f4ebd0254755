"""Finds the nodes that a question is about."""

import numpy as np

from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.tensors import HAS_MEMORY, storages_of, wrapping
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import distinct, is_among, positions_in

LITTLE = 2**10  # bytes: of a number or a string, and of all those for each tensor beside them


def memory_of(heap: Heap, nodes: Array) -> Array:
    """What a question about these nodes is about, with the storages first, and largest first.

    For a tensor or an array that is its storages, even through a wrapper; else the node itself.
    """
    is_tensor = heap.graph.has_trait(nodes, HAS_MEMORY)
    tensors, edges = nodes[is_tensor], wrapping(heap, nodes[is_tensor])
    is_storage = heap.memory.is_storage(heap.graph.indices[edges])
    is_bare = ~is_among(tensors, heap.sources[edges]) | ~is_storage.any()
    found = distinct(nodes[~is_tensor], tensors[is_bare], storages_of(heap, tensors))
    is_storage = heap.memory.is_storage(found)
    return np.concatenate([heap.memory.largest_first(found[is_storage]), found[~is_storage]])


def without_incidentals(heap: Heap, nodes: Array) -> Array:
    """The entries that `[*]` stands for, without those that merely lie among them.

    Those are what is never freed, such as None, and a few numbers or strings beside tensors.
    """
    graph, sizes = heap.graph, heap.graph.size_of(nodes)
    is_tensor = graph.has_trait(nodes, HAS_MEMORY) | heap.memory.is_storage(nodes)
    is_atom = (graph.indptr[nodes + 1] == graph.indptr[nodes]) & ~is_tensor & (sizes < LITTLE)
    is_incidental = (heap.root[nodes] != 0) & (heap.hubs[nodes] | is_atom)
    if sizes[is_atom].sum() < LITTLE * is_tensor.sum():
        is_incidental |= is_atom
    return nodes if is_incidental.all() else nodes[~is_incidental]


def by_memory_held(heap: Heap, nodes: Array, device: str | None) -> Array:
    """Order ascending nodes by the memory on a device whose paths lead through each, most first.

    Tensors on other devices are left out.
    """
    memory, storages = heap.memory, heap.memory.storages(device)
    tree, at = heap.path_tree(storages)
    owners = marked_ancestors(tree.parents, is_among(tree.nodes, nodes), True)[at]
    sizes = memory.nbytes(storages[owners >= 0])
    held = np.bincount(positions_in(nodes, tree.nodes[owners[owners >= 0]]), sizes, len(nodes))
    wanted = ~is_among(nodes, memory.tensor_nodes) | is_among(nodes, memory.tensors(device))
    ranked = np.lexsort((-heap.graph.size_of(nodes), -held))
    result: Array = nodes[ranked[wanted[ranked]]]
    return result
