"""Simulates dropping references: what loses its root, and when the collector frees it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.steps import banned_mask, whole_entries
from heapgraph.graph._reach import UNSEEN
from heapgraph.graph.schema import Array
from heapgraph.graph.search import Subgraph, ids
from heapgraph.graph.sets import appended


@dataclass(frozen=True)
class AfterDrop:
    """The heap as it would be without some references."""

    heap: Heap
    dropped: Array
    banned: Array  # the mask of the edges that are gone
    rerouted: tuple[Array, Array]  # the nodes that now have another path, and its last edge
    lost: Array  # the nodes that a root held, and none does now
    is_unrooted: Array  # a mask of those, and of the nodes that had no root before

    @cached_property
    def via(self) -> Array:
        """The last edge of the path to each node that a root still holds."""
        via, (nodes, edges) = self.heap.via, self.rerouted
        if len(nodes):
            via = via.copy()
            via[nodes], via[self.lost] = edges, UNSEEN
        return via

    def frees(self, nodes: Array, collections: int) -> Array:
        """Tell for each node whether it is freed after `collections` garbage collections."""
        needed = self.collections_needed(nodes)
        result: Array = (needed >= 0) & (needed <= collections)
        return result

    def collections_needed(self, nodes: Array) -> Array:
        """Return the number of garbage collections that free each node, or -1 if none does."""
        heap, is_unrooted = self.heap, self.is_unrooted[nodes]
        needed = np.full(len(nodes), -1)
        if len(unrooted := nodes[is_unrooted]):
            holders = heap.search(unrooted, self.is_unrooted, backward=True, banned=self.banned)
            region = Subgraph(heap.graph, holders.nodes, self.banned)
            needed[is_unrooted] = region.freed_by[region.local(unrooted)]
        return needed


def held_only_by(heap: Heap, node: int) -> Array:
    """Return a rooted node and all that it dominates, in time proportional to what is below it."""
    edges, banned = heap.graph.edges_of(ids(node)), np.zeros(heap.graph.edge_count, np.uint8)
    banned[edges] = 1
    rooted = heap.is_rooted.view(np.uint8)
    lost, _, _ = heap.links.reattach(heap.via, rooted, heap.root, edges, banned)
    return appended(np.int32(node), lost)


def drop(heap: Heap, edges: Array, known: AfterDrop | None = None) -> AfterDrop:
    """Simulate dropping some references. `known` is returned if it is that simulation already."""
    if known is not None and np.array_equal(edges, known.dropped):
        return known
    banned = banned_mask(heap.graph, edges)
    rooted, gone = heap.is_rooted.view(np.uint8), whole_entries(heap.graph, edges)
    lost, saved, saved_via = heap.links.reattach(heap.via, rooted, heap.root, gone, banned)
    is_unrooted = heap.is_unrooted.copy()
    is_unrooted[lost] = True
    return AfterDrop(heap, edges, banned, (saved, saved_via), lost, is_unrooted)
