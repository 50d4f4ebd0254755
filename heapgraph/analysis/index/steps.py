"""Steps: the edges that together make one reference as the user would write it, `box.item`."""

from collections.abc import Sequence

import numpy as np

from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.plumbing import enters_plumbing, is_plumbing
from heapgraph.graph.arrays import Graph
from heapgraph.graph.places import LONGEST_STEP
from heapgraph.graph.schema import DICT_KEY, DROPPABLE, KEYED, Array
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, distinct

MOST_REFERRERS_TRIED = 1000


def step_ending_in(heap: Heap, edge: int) -> list[int]:
    """The edge, after the plumbing that leads to it."""
    graph, step = heap.graph, [edge]
    while len(step) < LONGEST_STEP and is_plumbing(graph, source := int(heap.sources[step[0]])):
        above = int(heap.via[source])
        if above < 0 or not enters_plumbing(graph, above):
            candidates = heap.links.edges_into(ids(source), MOST_REFERRERS_TRIED)
            candidates = candidates[enters_plumbing(graph, candidates)]
            if not len(candidates):
                break
            above = int(candidates[0])
        step.insert(0, above)
    return step


def principal_edge(graph: Graph, step: Sequence[int]) -> int:
    """The edge that dropping the step removes."""
    return next((edge for edge in reversed(step) if graph.is_kind(edge, DROPPABLE)), step[-1])


def whole_entries(graph: Graph, edges: Array) -> Array:
    """The edges that go when these are dropped: a dict's key and its value go together."""
    keys = edges[(graph.names[edges] == DICT_KEY) & (edges + 1 < graph.edge_count)]
    values = edges[graph.is_kind(edges, KEYED) & (edges > 0)]
    values = values[graph.names[values - 1] == DICT_KEY]
    return distinct(np.concatenate([edges, keys + 1, values - 1])).astype(np.int32)


def one_per_entry(graph: Graph, edges: Array) -> Array:
    """The edges, ascending, with a dict's key and its value counted as one."""
    edges = distinct(edges)
    follows_key = appended(False, (np.diff(edges) == 1) & (graph.names[edges[:-1]] == DICT_KEY))
    entries: Array = edges[~follows_key[: len(edges)]]
    return entries


def ban(graph: Graph, edges: Array) -> Array:
    """The mask, for a search, of the edges that go when these are dropped."""
    banned = np.zeros(graph.edge_count, np.uint8)
    banned[whole_entries(graph, edges)] = 1
    return banned
