"""Lets one node of a flow network stand for thousands of objects that are held alike.

They then lie on one side of the cut together. That cut is still enough, and the network stays
small for a list of 100,000 records, even if they link to one another.
"""

import numpy as np

from heapgraph.analysis.index import fingerprints
from heapgraph.analysis.index.heap import Heap
from heapgraph.graph.schema import Array
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, combined, groups, positions_in

MIN_MERGED = 1000


def _referrer_kinds(heap: Heap, nodes: Array) -> Array:
    """Hash, for each node, the set of the fingerprints of the paths through its referrers."""
    edges = heap.links.edges_into(nodes)
    tree, at = heap.path_tree(heap.sources[edges])
    kinds = combined(fingerprints.of_tree(heap, tree)[at], fingerprints.tokens(heap, edges))
    targets = heap.graph.indices[edges]
    _, firsts = np.unique(combined(targets, kinds), return_index=True)
    ascending, hashes = np.argsort(nodes), np.zeros(len(nodes), np.uint64)
    np.add.at(hashes, ascending[positions_in(nodes[ascending], targets[firsts])], kinds[firsts])
    return hashes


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
        """Merge those sources of `edges` that have the same kinds of referrer, and one target."""
        if len(edges) < MIN_MERGED:
            return
        nodes = heap.sources[edges]
        holders = _referrer_kinds(heap, nodes)
        order, bounds = groups(combined(holders, heap.graph.descriptor[nodes], targets))
        counts = np.diff(bounds)
        is_merged = np.repeat(counts >= MIN_MERGED, counts)
        members = appended(self._nodes, nodes[order][is_merged])
        stand_ins = np.repeat(nodes[order[bounds[:-1]]], counts)[is_merged]
        ascending = np.argsort(members)
        self._nodes = members[ascending]
        self._stand_ins = appended(self._stand_ins, stand_ins)[ascending]
