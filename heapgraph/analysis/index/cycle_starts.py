"""Picks the node at which paths start in each cycle that no root holds.

The choice depends only on a cycle's shape, never on where it lies in memory. So like cycles get
like paths, and make one row.
"""

from collections.abc import Set

import numpy as np

from heapgraph.analysis.index.starts import start_keys
from heapgraph.graph._labels import text_features
from heapgraph.graph.schema import KIND_BITS, KIND_MASK, WITH_TEXT, Array, Flag, Kind, kinds
from heapgraph.graph.search import Subgraph
from heapgraph.graph.sets import appended, combined

SHAPE_RADIUS = 4  # in edges: how far around a node its surroundings are compared
SPELLED = WITH_TEXT - kinds(Kind.KEY, Kind.KEY_LITERAL)  # a dict's keys may be data


def cycle_roots(unrooted: Subgraph, libraries: Set[str]) -> Array:
    """Pick a node to start paths at in each garbage component that no other one refers to."""
    candidates = np.flatnonzero(unrooted.topmost())
    keys = start_keys(unrooted.graph, unrooted.nodes[candidates], libraries)
    candidates = _lowest_in_component(unrooted, candidates, keys)
    is_tied = np.bincount(unrooted.component[candidates], minlength=len(unrooted.nodes)) > 1
    if is_tied.any():
        is_bare = ~_hold_more(unrooted)[candidates]
        candidates = _lowest_in_component(unrooted, candidates, is_bare)
        shapes = _shapes(unrooted, is_tied[unrooted.component[unrooted.sources]])
        candidates = _lowest_in_component(unrooted, candidates, shapes[candidates])
    firsts = np.unique(unrooted.component[candidates], return_index=True)[1]
    return unrooted.nodes[candidates[firsts]]


def _lowest_in_component(region: Subgraph, members: Array, keys: Array) -> Array:
    """Keep those of a region's members that have the lowest key of their component."""
    order = np.lexsort((keys, region.component[members]))
    components, keys = region.component[members[order]], keys[order]
    is_first = appended(True, components[1:] != components[:-1])[: len(order)]
    lowest = keys[is_first][np.cumsum(is_first) - 1]
    found: Array = members[order][keys == lowest]
    return found


def _hold_more(region: Subgraph) -> Array:
    """Tell for each node whether it, or its `__dict__`, holds a structure outside its cycle."""
    graph, nodes = region.graph, region.nodes
    is_structure = np.diff(region.indptr) > 0
    holds = np.zeros(len(nodes), bool)
    holds[region.sources[~region.in_cycle & is_structure[region.targets]]] = True
    to_dict = graph.is_kind(region.edges, kinds(Kind.NAMESPACE))
    holds[region.sources[to_dict & holds[region.targets]]] = True
    return holds


def _shapes(region: Subgraph, is_wanted: Array) -> Array:
    """Hash the names around each node, along the edges of a mask, but not how often they occur."""
    graph, edges = region.graph, region.edges[is_wanted]
    sources, targets = region.sources[is_wanted], region.targets[is_wanted]
    is_attribute = graph.flags[region.nodes[sources]] & Flag.NAMESPACE != 0
    is_named = graph.is_kind(edges, SPELLED) | (
        is_attribute & graph.is_kind(edges, kinds(Kind.KEY))
    )
    texts = np.where(is_named, graph.names[edges] >> KIND_BITS, 0).astype(np.int32)
    hashes = text_features(graph.text, graph.text_ends, texts)[0]
    labels = combined(hashes, np.where(is_named, 0, graph.names[edges] & KIND_MASK))
    shapes, inner = np.zeros(len(region.nodes), np.uint64), region.in_cycle[is_wanted]
    for _ in range(SHAPE_RADIUS):
        below, above = np.zeros((2, len(shapes)), np.uint64)
        np.maximum.at(below, sources, combined(labels, np.where(inner, shapes[targets], 0)))
        np.maximum.at(above, targets[inner], combined(labels, shapes[sources])[inner])
        shapes = combined(below, above)
    return shapes
