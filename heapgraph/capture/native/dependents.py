"""Finds, among extension objects that share native memory, those that are not its owner.

A *dependent* does not outlive its *principal*, so their memory goes when the principal does. It
either borrows from it, as an element of a tree does from the document that it refers to, or is a
part of it, as a statement is of the connection that has cached it.
"""

import numpy as np

from heapgraph.graph._reach import Forest
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, is_among, positions_in

NO_PARTS = Trait.MODULE | Trait.CLASS | Trait.FUNCTION | Trait.FRAME
MAX_DEPTH = 3  # references from an object to the container that has one of its parts
NAMED, HELD = 1, 2  # tiers of a forest


def dependents_among(graph: Graph, nodes: Array) -> tuple[Array, Array]:
    """Pair each dependent among some objects with its principals, as positions in `nodes`."""
    if len(nodes) < 2:
        return ids(), ids()
    order = np.argsort(nodes)
    objects = nodes[order].astype(np.int32)
    is_object = np.zeros(graph.node_count, bool)
    is_object[objects] = True
    edges = np.flatnonzero(is_object[graph.indices])
    referrers = _sources(graph, edges)
    referents = positions_in(objects, graph.indices[edges])

    direct = positions_in(objects, referrers)
    borrowers, lenders = direct[direct >= 0], referents[direct >= 0]
    parts, wholes = _parts(graph, objects, referrers, referents)
    is_part = ~is_among(parts, lenders)
    dependents, principals = appended(borrowers, parts[is_part]), appended(lenders, wholes[is_part])
    is_final = ~is_among(dependents, dependents[is_among(principals, dependents)])
    return order[dependents[is_final]], order[principals[is_final]]


def _sources(graph: Graph, edges: Array) -> Array:
    """Return the node that each edge starts from."""
    return np.searchsorted(graph.indptr, edges, side="right") - 1


def _parts(graph: Graph, objects: Array, referrers: Array, referents: Array) -> tuple[Array, Array]:
    """Pair each object whose referrers are all below one other object with that one."""
    forest = Forest(graph.indptr, graph.indices, np.zeros(graph.node_count, np.uint8))
    forest.reserve(graph.nodes_with(NO_PARTS), NAMED)
    forest.grow(objects, HELD)
    for _ in range(MAX_DEPTH):
        edges = np.where(forest.tier[referrers] == HELD, forest.via[referrers], -1)
        referrers = np.where(edges >= 0, _sources(graph, edges), referrers)
    above = positions_in(objects, referrers)
    lowest, highest = np.full(len(objects), len(objects)), np.full(len(objects), -1)
    np.minimum.at(lowest, referents, above)
    np.maximum.at(highest, referents, above)
    parts = np.flatnonzero((lowest == highest) & (highest >= 0))
    return parts, highest[parts]
