"""Picks the references by which an object can be recognised later."""

import numpy as np

from heapgraph.analysis.index.heap import Heap
from heapgraph.graph.schema import DROPPABLE, Array
from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct

MAX_REFERRERS = 8


def telling_references(heap: Heap, node: int) -> Array:
    """Return the last edge of a node's path, and those of its few holders that code can drop."""
    edges = heap.links.edges_into(ids(node), MAX_REFERRERS + 1)
    if len(edges) > MAX_REFERRERS or heap.hubs[node]:
        edges = ids()
    if heap.is_rooted[node]:
        edges = edges[heap.is_rooted[heap.sources[edges]] & heap.graph.is_kind(edges, DROPPABLE)]
    edges = distinct(edges[heap.visible[heap.sources[edges]]], heap.via[node : node + 1])
    found: Array = edges[edges >= 0].astype(np.int32)
    return found
