"""Finds the temporary copies that running statements have of references that last.

A loop over `list(callbacks)` holds every callback a second time, but only until it ends. Such a
reference is no mistake, and must not draw a cut away from the one that it copies.
"""

import numpy as np

from heapgraph.analysis.index.dropping import drop
from heapgraph.analysis.index.heap import FRAMES, Heap
from heapgraph.graph.arrays import Graph
from heapgraph.graph.labels import Position
from heapgraph.graph.schema import Array, Root, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, distinct, is_among

ITERATORS = ("iterator", "enumerate", "reversed", "zip", "map", "filter", "chain", "islice")
ITERATORS_MODULES = ("builtins", "itertools", "collections", "_collections")


def copied_references(heap: Heap) -> Array:
    """Return the entries of containers that only temporaries hold, whose objects outlast them."""
    return heap.derived(_find_copied)


def copying_statement(heap: Heap, copied: int) -> Position | None:
    """Return where the function stands that has one of the `copied_references`, if known."""
    root, _ = heap.path_to(int(heap.sources[copied]))
    return heap.graph.position(root) if heap.root[root] in FRAMES else None


def _find_copied(heap: Heap) -> Array:
    graph = heap.graph
    # A loop's iterator has no known holder where its function's stack could not be read.
    unheld = _iterators_among(graph, heap.roots_of(Root.NATIVE))
    after = drop(heap, appended(heap.temporaries, graph.edges_of(unheld)))
    passable = np.zeros(graph.node_count, bool)
    passable[after.lost[graph.has_trait(after.lost, Trait.CONTAINER)]] = True
    passable[_iterators_among(graph, after.lost)] = True
    starts = distinct(graph.indices[after.dropped])
    found = heap.search(starts[passable[starts]], passable).nodes
    entries = graph.edges_of(found[graph.has_trait(found, Trait.CONTAINER)])
    return distinct(entries[~after.is_unrooted[graph.indices[entries]]])


def _iterators_among(graph: Graph, nodes: Array) -> Array:
    """Return those of some nodes that are the interpreter's own iterators, generators aside."""
    types = graph.type_of(nodes)
    samples = nodes[np.unique(types, return_index=True)[1]].tolist()
    named = (each for each in samples if graph.type_name(each).endswith(ITERATORS))
    own = ids(*(each for each in named if graph.type_module(each) in ITERATORS_MODULES))
    found: Array = nodes[is_among(types, graph.type_of(own))]
    return found
