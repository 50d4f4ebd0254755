"""Lets one node of a flow network stand for thousands of objects that are held alike.

They then lie on one side of the cut together. That cut is still enough, and the network stays
small for a list of 100,000 records.
"""

import numpy as np

from heapgraph.analysis.index import fingerprints
from heapgraph.analysis.index.heap import Heap
from heapgraph.graph.schema import Array
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, combined, groups, positions_in

MIN_MERGED = 1000


class StandIns:
    """Maps objects that are held alike to the one node that represents them in a flow network."""

    def __init__(self) -> None:
        self._nodes, self._stand_ins = ids(), ids()  # the first is ascending

    def of(self, nodes: Array) -> Array:
        """Return the node that stands for each node in the flow network, usually itself."""
        if not len(self._nodes):
            return nodes
        at = positions_in(self._nodes, nodes)
        return np.where(at >= 0, self._stand_ins[at], nodes)

    def merge(self, heap: Heap, edges: Array, targets: Array) -> None:
        """Merge those sources of `edges` that are held alike. Each must have only one referrer."""
        if len(edges) < MIN_MERGED:
            return
        nodes = heap.sources[edges]
        tree, at = heap.path_tree(nodes)
        paths = fingerprints.of_tree(heap, tree)[at]
        order, bounds = groups(combined(paths, heap.graph.descriptor[nodes], targets))
        counts = np.diff(bounds)
        is_merged = np.repeat(counts >= MIN_MERGED, counts)
        members = appended(self._nodes, nodes[order][is_merged])
        stand_ins = np.repeat(nodes[order[bounds[:-1]]], counts)[is_merged]
        ascending = np.argsort(members)
        self._nodes = members[ascending]
        self._stand_ins = appended(self._stand_ins, stand_ins)[ascending]
