"""Finds the nodes that a question is about."""

import numpy as np

from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.tensors import HAS_MEMORY, edges_to_storages, storages_of
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph.schema import Array, Root
from heapgraph.graph.sets import distinct, is_among, positions_in
from heapgraph.results.retention import MAX_STAYING_SHARE

MAX_INCIDENTAL_BYTES = 2**10  # of a number or a string, and of all those per tensor beside them
MAX_COMMON_BYTES = 2**14  # less, that a row shares, is taken for names and constants


def memory_of(heap: Heap, nodes: Array) -> Array:
    """Replace each tensor or array among `nodes` by its storages, even through a wrapper.

    The storages come first, largest first, and then the other nodes.
    """
    is_tensor = heap.graph.has_trait(nodes, HAS_MEMORY)
    tensors, edges = nodes[is_tensor], edges_to_storages(heap, nodes[is_tensor])
    is_storage = heap.memory.is_storage(heap.graph.indices[edges])
    is_bare = ~is_among(tensors, heap.sources[edges]) | ~is_storage.any()
    found = distinct(nodes[~is_tensor], tensors[is_bare], storages_of(heap, tensors))
    is_storage = heap.memory.is_storage(found)
    return np.concatenate([heap.memory.largest_first(found[is_storage]), found[~is_storage]])


def without_incidentals(heap: Heap, nodes: Array) -> Array:
    """Filter the entries that a `[*]` matched, leaving out those that are beside the point.

    Those are what is never freed, such as None, and a few numbers or strings beside tensors.
    """
    graph, sizes = heap.graph, heap.graph.size_of(nodes)
    is_tensor = graph.has_trait(nodes, HAS_MEMORY) | heap.memory.is_storage(nodes)
    is_atom = (
        (graph.indptr[nodes + 1] == graph.indptr[nodes])
        & ~is_tensor
        & (sizes < MAX_INCIDENTAL_BYTES)
    )
    is_incidental = (heap.root[nodes] != 0) & (heap.hubs[nodes] | is_atom)
    if sizes[is_atom].sum() < MAX_INCIDENTAL_BYTES * is_tensor.sum():
        is_incidental |= is_atom
    return nodes if is_incidental.all() else nodes[~is_incidental]


def without_shared_atoms(heap: Heap, nodes: Array) -> Array:
    """Leave out the small numbers and strings among `nodes` that have other holders, as names do.

    They are kept if they add up to much. If there is nothing else, their collection stands in.
    """
    graph, sizes = heap.graph, heap.graph.size_of(nodes)
    is_atom = (graph.indptr[nodes + 1] == graph.indptr[nodes]) & (sizes < MAX_INCIDENTAL_BYTES)
    is_atom &= heap.via[nodes] >= 0
    is_shared = is_atom.copy()
    is_shared[is_shared] = heap.links.in_degrees(nodes[is_shared], 2) > 1
    is_shared |= is_atom & (heap.root[nodes] == Root.INTERPRETER)  # as the small integers are
    if sizes[is_shared].sum() > max(MAX_COMMON_BYTES, MAX_STAYING_SHARE * sizes.sum()):
        return nodes
    return distinct(heap.sources[heap.via[nodes]]) if is_shared.all() else nodes[~is_shared]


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
    return nodes[ranked[wanted[ranked]]]
