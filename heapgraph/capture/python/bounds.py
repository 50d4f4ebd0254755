"""Reads the maximum lengths of the standard library's bounded containers."""

from _collections import deque  # type: ignore[import-not-found]

import numpy as np

from heapgraph.capture.tables import InspectColumn
from heapgraph.capture.walked import TraitRule, WalkedHeap, node_of
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array, BoundColumn, Trait, TypeColumn
from heapgraph.graph.tables import table
from heapgraph.system.introspect import builtin_attribute, is_a, member

# Under their private names, since a program may have replaced the public ones.
CACHE, CACHE_INFO = (member("functools", name) for name in ("_lru_cache_wrapper", "_CacheInfo"))
RULES = [TraitRule(kind, Trait.MAY_HAVE_BOUND | Trait.INSPECT) for kind in (deque, CACHE)]


def _length_and_bound(container: object) -> tuple[int, int | None]:
    if is_a(container, deque):
        bound = builtin_attribute(container, deque, "maxlen")
        return deque.__len__(container), bound
    _, _, bound, length = CACHE.cache_info(container)
    return length, bound


def _plain_caches(graph: Graph, nodes: Array) -> set[int]:
    """Return the caches whose `cache_info` makes the standard tuple, and so runs no other code."""
    owners = np.repeat(nodes, graph.indptr[nodes + 1] - graph.indptr[nodes])
    return set(owners[graph.indices[graph.edges_of(nodes)] == node_of(graph, CACHE_INFO)].tolist())


def read_bounds(walked: WalkedHeap) -> Array:
    """Return the table of the deques and caches that have a maximum length, and are not empty."""
    nodes = walked.rows_with(Trait.MAY_HAVE_BOUND)[:, InspectColumn.NODE]
    is_cache = walked.graph.types[walked.graph.type_of(nodes), TypeColumn.ADDRESS] == id(CACHE)
    readable = _plain_caches(walked.graph, nodes[is_cache]) | set(nodes[~is_cache].tolist())
    rows = (
        (node, *_length_and_bound(container))
        for container, node, _ in walked.with_trait(Trait.MAY_HAVE_BOUND)
        if node in readable
    )
    return table([row for row in rows if all(row[1:])], BoundColumn)
