"""Trees and subgraphs: the small parts of a heap that the kernels cut out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heapgraph.graph._labels import marked_ancestors, trace
from heapgraph.graph._structure import collections_survived, strong_components
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import UNTRAVERSED, Array, Flag
from heapgraph.graph.sets import positions_in

MAX_COLLECTIONS = 100


def ids(*values: int) -> Array:
    """Make an array of node or edge ids, in the type that the kernels take."""
    return np.array(values, np.int32)


@dataclass(frozen=True, eq=False, repr=False)
class Tree:
    """A tree of nodes, listed parents first. `via` has the edge between each and its parent."""

    nodes: Array
    via: Array
    parents: Array

    def edges_from(self, position: int) -> Array:
        """Return the edges between a position and the top of the tree, nearest first."""
        edges: Array = self.via[trace(self.parents, position)[:-1]]
        return edges

    def tops(self) -> Array:
        """Return, for each position, the position at which its path starts."""
        return marked_ancestors(self.parents, self.parents < 0, False)

    def most_apart(self, positions: Array) -> int:
        """Return the index in `positions` of the path that branches off the first one's soonest.

        Of several that do so equally soon, it is the last.
        """
        on_path = np.zeros(len(self.nodes), bool)
        on_path[trace(self.parents, int(positions[0]))] = True
        forks = marked_ancestors(self.parents, on_path, False)[positions]
        return len(positions) - 1 - int(forks[::-1].argmin())

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.nodes)

    def positions(self, nodes: Array) -> Array:
        """Return where each node stands in the tree, or -1."""
        at = positions_in(self.nodes[self._order], nodes)
        return np.where(at < 0, -1, self._order[at]).astype(np.int32)


@dataclass(frozen=True, eq=False, repr=False)
class SearchTree(Tree):
    """The tree of a breadth-first search, and the edges at which it stopped."""

    border: Array
    border_parents: Array  # the position that each of those touches


class Subgraph:
    """The graph among some nodes, renumbered from 0 in ascending order, without banned edges."""

    def __init__(self, graph: Graph, nodes: Array, banned: Array | None = None) -> None:
        self.graph = graph
        self.nodes = np.sort(nodes).astype(np.int32)
        edges = graph.edges_of(self.nodes)
        degrees = graph.indptr[self.nodes + 1] - graph.indptr[self.nodes]
        sources = np.repeat(np.arange(len(self.nodes), dtype=np.int32), degrees)
        targets = self.local(graph.indices[edges])
        kept = targets >= 0
        if banned is not None:
            kept &= banned[edges] == 0
        self.edges, self.sources, self.targets = edges[kept], sources[kept], targets[kept]
        self.indptr = np.zeros(len(self.nodes) + 1, np.int32)
        np.cumsum(np.bincount(self.sources, minlength=len(self.nodes)), out=self.indptr[1:])

    def local(self, nodes: Array) -> Array:
        """Translate nodes of the graph into their numbers in the subgraph, or -1."""
        if len(nodes) < self.graph.node_count // 16:
            return positions_in(self.nodes, nodes)
        table = np.full(self.graph.node_count, -1, np.int32)
        table[self.nodes] = np.arange(len(self.nodes))
        return table.take(nodes)

    @cached_property
    def opaque(self) -> Array:
        """For each edge, whether the collector is blind to it."""
        blind = self.graph.flags[self.nodes[self.sources]] & Flag.OPAQUE != 0
        result: Array = blind | self.graph.is_kind(self.edges, UNTRAVERSED)
        return result

    @cached_property
    def freed_by(self) -> Array:
        """For each node, the nth collection that frees it once unheld; 0 if none is needed.

        It is -1 for a node that no collection frees.
        """
        frozen = self.graph.flags[self.nodes] & Flag.FROZEN != 0
        return collections_survived(
            self.indptr,
            self.targets,
            self.opaque.view(np.uint8),
            frozen.view(np.uint8),
            MAX_COLLECTIONS,
        )

    @cached_property
    def component(self) -> Array:
        """For each node, the number of its strongly connected component."""
        return strong_components(self.indptr, self.targets)

    @cached_property
    def in_cycle(self) -> Array:
        """For each edge, whether it lies on a cycle."""
        result: Array = self.component[self.sources] == self.component[self.targets]
        return result

    def topmost(self) -> Array:
        """Return a mask of the nodes whose strongly connected component no other one refers to."""
        entered = np.zeros(len(self.nodes), bool)
        entered[self.component[self.targets[~self.in_cycle]]] = True
        result: Array = ~entered[self.component]
        return result
