"""Simulates dropping references: what loses its root, and when the collector frees it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.steps import ban, whole_entries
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
        """Which of these nodes are gone after so many collections."""
        heap = self.heap
        result: Array = self.is_unrooted[nodes]
        if result.any():
            unrooted = nodes[result]
            holders = heap.search(unrooted, self.is_unrooted, backward=True, banned=self.banned)
            region = Subgraph(heap.graph, holders.nodes, self.banned)
            freed_by = region.freed_by[region.local(unrooted)]
            result[result] = (freed_by >= 0) & (freed_by <= collections)
        return result


def held_only_by(heap: Heap, node: int) -> Array:
    """What a node that a root holds dominates, in time for the size of what is below it."""
    edges, banned = heap.graph.edges_of(ids(node)), np.zeros(heap.graph.edge_count, np.uint8)
    banned[edges] = 1
    lost, _, _ = heap.links.reattach(
        heap.via, heap.is_rooted.view(np.uint8), heap.root, edges, banned
    )
    return appended(np.int32(node), lost)


def drop(heap: Heap, edges: Array, known: AfterDrop | None = None) -> AfterDrop:
    """The heap without these references. `known` is reused if it is that already."""
    if known is not None and np.array_equal(edges, known.dropped):
        return known
    banned = ban(heap.graph, edges)
    lost, saved, saved_via = heap.links.reattach(
        heap.via, heap.is_rooted.view(np.uint8), heap.root, whole_entries(heap.graph, edges), banned
    )
    is_unrooted = heap.is_unrooted.copy()
    is_unrooted[lost] = True
    return AfterDrop(heap, edges, banned, (saved, saved_via), lost, is_unrooted)
