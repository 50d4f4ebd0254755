"""Chooses the cut: the references to drop."""

import numpy as np

from heapgraph.analysis.cuts.costs import (
    MOST_KEYS,
    Costs,
)
from heapgraph.analysis.cuts.mincut import SINK, FlowNetwork
from heapgraph.analysis.cuts.stand_ins import StandIns
from heapgraph.analysis.index.dropping import drop
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.plumbing import is_plumbing
from heapgraph.analysis.index.steps import one_per_entry
from heapgraph.graph.schema import ALL_KINDS, DROPPABLE, ENTRIES, Array
from heapgraph.graph.search import Search
from heapgraph.graph.sets import (
    combined,
    groups,
    is_among,
    positions_in,
)

# How far back from the target the paths are compared, in references.
LOOK_BACK = 250
LOOK_BACK_PER_HOLDER = 8
MOST_TO_RETEST = 64


def fixed_holders(heap: Heap, targets: Array, among: Array) -> Search:
    """Find what holds the targets by references that cannot be dropped.

    The search stays in the mask `among`. Its border is made of the nearest droppable references.
    """
    return heap.search(targets, among, backward=True, along=ALL_KINDS - DROPPABLE)


def choose_cut(heap: Heap, costs: Costs, fixed: Search, among: Array, is_root: Array) -> Array:
    """The cheapest references that part the fixed holders from every root.

    The search goes back only so far, and takes the nodes where it stopped for roots. So the cut is
    always enough, but may have references whose source is itself held only through the cut.
    """
    network, in_sink, stand_ins = FlowNetwork(), np.sort(fixed.nodes), StandIns()
    is_met = np.zeros(heap.graph.node_count, bool)
    edges, budget = fixed.border, LOOK_BACK + LOOK_BACK_PER_HOLDER * len(fixed.border)
    while len(edges):
        edges = edges[among[heap.sources[edges]] & (positions_in(in_sink, heap.sources[edges]) < 0)]
        targets = heap.graph.indices[edges]
        targets = np.where(positions_in(in_sink, targets) >= 0, SINK, stand_ins.of(targets))
        order, bounds = groups(heap.sources[edges])
        firsts = np.sort(order[bounds[:-1]])
        firsts = firsts[~is_met[heap.sources[edges[firsts]]]]
        layer = heap.sources[edges[firsts]]
        is_met[layer] = True

        degrees = heap.links.in_degrees(layer, budget + 1)
        opened = (is_root[layer] == 0) & ~heap.hubs[layer] & (degrees <= budget)
        opened &= np.cumsum(degrees * opened) <= budget
        simple = firsts[opened & (degrees == 1)]
        stand_ins.merge(heap, edges[simple], targets[simple])
        _add_edges(network, costs, heap, edges, stand_ins.of(heap.sources[edges]), targets)
        for node in layer[~opened].tolist():
            network.add_root(node)
        edges = heap.links.edges_into(layer[opened])
        budget -= len(edges)
    return one_per_entry(heap.graph, np.array(network.cheapest_cut(), np.int32))


def _add_edges(
    network: FlowNetwork, costs: Costs, heap: Heap, edges: Array, sources: Array, targets: Array
) -> None:
    """Add references between these nodes of the network.

    A large collection's entries that are alike go in as one, and so do the like references of the
    objects that one node stands for.
    """
    graph, owners = heap.graph, heap.sources[edges]
    is_entry = graph.is_kind(edges, ENTRIES) & ~is_plumbing(graph, owners)
    is_bulk = is_entry & (graph.length_of(owners) >= MOST_KEYS)
    is_merged = is_among(sources, sources[sources != owners])
    names = np.where(is_merged, graph.names[edges].astype(np.int64), edges)
    order, bounds = groups(combined(sources, targets, np.where(is_bulk, -1, names)))
    runs = np.argsort(order[bounds[:-1]])
    firsts, ordered = order[bounds[runs]], edges[order].tolist()
    # To drop an entry of each of many small collections takes as many edits.
    edits = np.where((is_entry & ~is_bulk)[firsts], np.diff(bounds)[runs], 1)
    for source, target, start, end, count, (cost, edit) in zip(
        sources[firsts].tolist(),
        targets[firsts].tolist(),
        bounds[runs].tolist(),
        bounds[runs + 1].tolist(),
        edits.tolist(),
        costs.priced(edges[firsts]),
        strict=True,
    ):
        network.add_edges(source, target, ordered[start:end], cost * count, edit)


def without_needless(heap: Heap, cut: Array, targets: Array, collections: int) -> Array:
    """Leave out each reference of a cut without which the targets are freed all the same.

    They are tried in order, so the last stay where there is a choice. Each try is a simulation,
    so a large cut is left as it is.
    """
    if 1 < len(cut) <= MOST_TO_RETEST:
        for edge in cut.tolist():
            others = cut[cut != edge]
            if drop(heap, others).frees(targets, collections).all():
                cut = others
    return np.sort(cut)
