"""Finds paths that avoid the references which `no_leaks()` does not count as keeping anything."""

from collections.abc import Iterable

import numpy as np

from heapgraph.analysis.diff.noise import bounded_entries
from heapgraph.analysis.index.authorship import library_modules
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.memory import ARRAYS
from heapgraph.analysis.index.plumbing import enters_plumbing
from heapgraph.analysis.index.tensors import gradient_edges, parameters
from heapgraph.graph._reach import UNSEEN
from heapgraph.graph.arrays import Graph
from heapgraph.graph.places import NAMED, called, steps_from
from heapgraph.graph.schema import Array, Root, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, distinct, is_among

CONTAINER_DEPTH = 4  # of an optimizer's param_groups[0]["params"][0]


def counted_paths(heap: Heap, earlier: Heap, names: Iterable[str], holders: Array) -> Array:
    """Find paths like `Heap.via` that avoid exempt references. A node with none gets UNSEEN.

    Exempt are the state of training, the caller's own tensor variables, what is imported since the
    earlier heap, and what the user allows: references with these names, and these holders.
    """
    graph = heap.graph
    named = np.concatenate([ids(), *(_with_dotted_name(graph, name) for name in names)])
    # A name stands for the holder that has it; a tensor may have other names that do count.
    meant = graph.indices[named]
    meant = meant[~graph.has_trait(meant, ARRAYS)]
    allowed = np.concatenate([holders, meant, _imported_since(heap, earlier)])
    banned = np.zeros(graph.edge_count, np.uint8)
    for edges in (named, _training_state(heap), _callers_tensors(graph), _held_by(heap, allowed)):
        banned[edges] = 1
    banned[bounded_entries(heap)] = 1
    return _paths_without(heap, banned)


def _paths_without(heap: Heap, banned: Array) -> Array:
    """Return the last edge of each node's path from the best root, avoiding the banned edges."""
    via = np.full(heap.graph.node_count, UNSEEN, np.int32)
    roots = np.flatnonzero(heap.root).astype(np.int32)
    # A collection has run, so a cycle that no root holds is there to stay.
    layers = [roots[heap.root[roots] == kind] for kind in Root if kind] + [heap.cycle_roots]
    # Each such root is met in its own layer. A namespace that native code holds too is none.
    is_open = heap.visible & ~((heap.root != 0) & (heap.root != Root.NATIVE) & heap.hubs)
    for seeds in layers:
        seeds = seeds[(is_open[seeds] | heap.hubs[seeds]) & (via[seeds] == UNSEEN)]
        search = heap.search(seeds, is_open, banned=banned)
        via[search.nodes] = search.via
        is_open[search.nodes] = False
    return via


def _imported_since(heap: Heap, earlier: Heap) -> Array:
    """Find the library modules that are new since `earlier`. What an import makes is no leak."""
    known = set(library_modules(earlier).values())
    return ids(*(node for node, name in library_modules(heap).items() if name not in known))


def _held_by(heap: Heap, holders: Array) -> Array:
    """Return the edges out of `holders`, and out of their namespaces, which functions share."""
    graph = heap.graph
    edges = graph.edges_of(holders)
    inner = graph.indices[edges[enters_plumbing(graph, edges)]]
    is_own = ~heap.hubs[inner] | is_among(heap.via[inner], edges)  # not a function's globals
    return graph.edges_of(appended(holders, inner[is_own]))


def _callers_tensors(graph: Graph) -> Array:
    """Find the edges from the calling frame, or a script's globals, to tensors and arrays."""
    if graph.facts.caller < 0:
        return ids()
    edges = steps_from(graph, ids(graph.facts.caller))
    edges = edges[graph.is_kind(edges, NAMED)]
    found: Array = edges[graph.has_trait(graph.indices[edges], ARRAYS)]
    return found


def _training_state(heap: Heap) -> Array:
    """Find the edges to optimizers' state, and to parameters' and optimized tensors' grads."""
    graph, rules = heap.graph, heap.rules
    attributes = steps_from(graph, graph.nodes_with(Trait.OPTIMIZER))
    layer = graph.indices[called(graph, attributes, rules.optimizer_parameters)]
    optimized = [parameters(heap)]
    for _ in range(CONTAINER_DEPTH):
        optimized.append(layer[graph.has_trait(layer, Trait.TENSOR)])
        layer = graph.indices[graph.edges_of(layer[graph.has_trait(layer, Trait.CONTAINER)])]
    gradients = gradient_edges(heap, distinct(*optimized))
    return np.concatenate([gradients, called(graph, attributes, rules.optimizer_state)])


def _with_dotted_name(graph: Graph, dotted: str) -> Array:
    """Find the variables, attributes and string keys named like `cache` or `trainer.cache`."""
    first, *others = dotted.lstrip(".").split(".")
    edges = called(graph, np.arange(graph.edge_count, dtype=np.int32), [first])
    for name in others:
        edges = called(graph, steps_from(graph, distinct(graph.indices[edges])), [name])
    return edges
