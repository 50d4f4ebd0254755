"""Steps: the edges that together make one reference as the user would write it, `box.item`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.plumbing import enters_plumbing, is_plumbing
from heapgraph.graph.arrays import Graph
from heapgraph.graph.places import MAX_STEP_EDGES
from heapgraph.graph.schema import DICT_KEY, DROPPABLE, ENTRIES, KEYED, Array
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, distinct

MAX_REFERRERS_TRIED = 1000


def step_ending_in(heap: Heap, edge: int) -> list[int]:
    """Return the edges of the whole reference that ends in `edge`, such as object, dict, value."""
    graph, step = heap.graph, [edge]
    while len(step) < MAX_STEP_EDGES and is_plumbing(graph, source := int(heap.sources[step[0]])):
        above = int(heap.via[source])
        if above < 0 or not enters_plumbing(graph, above):
            candidates = heap.links.edges_into(ids(source), MAX_REFERRERS_TRIED)
            candidates = candidates[enters_plumbing(graph, candidates)]
            if not len(candidates):
                break
            above = int(candidates[0])
        step.insert(0, above)
    return step


def are_entries(heap: Heap, edges: Any) -> Any:
    """Tell for each edge whether it is an entry of a collection, and not of a `__dict__`."""
    return heap.graph.is_kind(edges, ENTRIES) & ~is_plumbing(heap.graph, heap.sources[edges])


def principal_edge(graph: Graph, step: Sequence[int]) -> int:
    """Return the one edge of a multi-edge reference that dropping the reference removes."""
    return next((edge for edge in reversed(step) if graph.is_kind(edge, DROPPABLE)), step[-1])


def whole_entries(graph: Graph, edges: Array) -> Array:
    """Add to some edges the other half of each dict entry, since key and value go together."""
    keys = edges[(graph.names[edges] == DICT_KEY) & (edges + 1 < graph.edge_count)]
    values = edges[graph.is_kind(edges, KEYED) & (edges > 0)]
    values = values[graph.names[values - 1] == DICT_KEY]
    return distinct(np.concatenate([edges, keys + 1, values - 1])).astype(np.int32)


def one_per_entry(graph: Graph, edges: Array) -> Array:
    """Sort and deduplicate edges, keeping only one of the key and value edges of a dict entry."""
    edges = distinct(edges)
    follows_key = appended(False, (np.diff(edges) == 1) & (graph.names[edges[:-1]] == DICT_KEY))
    return edges[~follows_key[: len(edges)]]


def banned_mask(graph: Graph, edges: Array) -> Array:
    """Build the mask over all edges of those that vanish when `edges` are dropped."""
    banned = np.zeros(graph.edge_count, np.uint8)
    banned[whole_entries(graph, edges)] = 1
    return banned
