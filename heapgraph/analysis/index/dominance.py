"""The dominator tree: which objects become unreachable without a given one."""

from functools import cached_property
from typing import Any

import numpy as np

from heapgraph._guard import Hidden
from heapgraph.analysis.index.dropping import held_only_by
from heapgraph.analysis.index.heap import MAX_OF_HEAP, Heap
from heapgraph.graph._dominators import dominators, tree_ranges
from heapgraph.graph.schema import Array
from heapgraph.graph.search import Subgraph
from heapgraph.graph.sets import appended, distinct, is_among

MAX_DROPPED = 100


class Dominance(Hidden):
    """A heap's dominator tree, by position. Position 0 is a virtual node above all roots.

    Garbage counts as held from one node of each cycle, and never keeps a live object.
    """

    def __init__(self, heap: Heap, within: Array | None = None) -> None:
        """Build the tree. `within` confines it to some nodes, which must include all above them."""
        self._heap, graph = heap, heap.graph
        roots = np.flatnonzero((heap.root != 0) & heap.is_rooted).astype(np.int32)
        roots = np.concatenate([roots, heap.cycle_roots])
        tier = np.where(heap.visible, heap.is_unrooted.view(np.uint8), np.uint8(2))  # 0 is live
        if within is None:
            found = dominators(graph.indptr, graph.indices, roots, tier)
            self.nodes, self.parents, self.position = found
        else:
            part = Subgraph(graph, within)
            roots, tier = part.local(roots[is_among(roots, part.nodes)]), tier[part.nodes]
            nodes, self.parents, position = dominators(part.indptr, part.targets, roots, tier)
            self.nodes = appended(part.nodes, np.int32(-1))[nodes]
            self.position = np.zeros(graph.node_count, np.int32)
            self.position[part.nodes] = position
        self._starts, self._sizes = tree_ranges(self.parents)

    def immediate(self, nodes: Any) -> Any:
        """Return each node's immediate dominator, or -1 if several roots share the node."""
        return self.nodes[self.parents[self.position[nodes]]]

    def dominates(self, uppers: Any, lowers: Any) -> Any:
        """Tell for each pair whether every path to the lower node passes through the upper one."""
        upper, lower = self.position[uppers], self.position[lowers]
        offset = self._starts[lower] - self._starts[upper]
        return (offset >= 0) & (offset < self._sizes[upper])

    @cached_property
    def _in_preorder(self) -> Array:
        nodes = np.empty_like(self.nodes)
        nodes[self._starts] = self.nodes
        return nodes

    def retained_nodes(self, node: int) -> Array:
        """Return a node and all the nodes that it dominates."""
        at = self.position[node]
        nodes = self._in_preorder[self._starts[at] : self._starts[at] + self._sizes[at]]
        return nodes[self._heap.visible[nodes]] if at else np.array([node], np.int32)

    def subtree_sums(self, nodes: Array, weights: Array) -> Array:
        """Sum, for each position, the weights of those of `nodes` that it dominates."""
        running = np.zeros(len(self.nodes) + 1, np.int64)
        running[self._starts[self.position[nodes]] + 1] = weights
        np.cumsum(running, out=running)
        sums: Array = running[self._starts + self._sizes] - running[self._starts]
        return sums


def dominates_by_dropping(heap: Heap, uppers: Array, lowers: Array) -> Array | None:
    """Compute `Dominance.dominates` without the tree, or give None if the tree would cost less."""
    left = MAX_OF_HEAP * heap.graph.node_count  # nested uppers could cost many times the heap
    few = distinct(uppers) if len(lowers) < left else None
    if few is None or len(few) > MAX_DROPPED or not heap.is_rooted[few].all():
        return None
    found = np.zeros(len(lowers), bool)
    for upper in few.tolist():
        held = held_only_by(heap, upper)
        if (left := left - len(held)) < 0:
            return None
        found[uppers == upper] = is_among(lowers[uppers == upper], held)
    return found
