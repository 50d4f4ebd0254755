"""Chooses the cut: the references to drop."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from heapgraph.analysis.cuts.costs import MAX_KEYS, DropCosts
from heapgraph.analysis.cuts.mincut import SINK, FlowNetwork
from heapgraph.analysis.cuts.stand_ins import StandIns
from heapgraph.analysis.index.dropping import AfterDrop, drop
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.keepers import keeper_of
from heapgraph.analysis.index.steps import are_entries, banned_mask, one_per_entry
from heapgraph.analysis.index.temporaries import copied_references
from heapgraph.graph.schema import ALL_KINDS, DROPPABLE, Array, Kind, Root, kinds
from heapgraph.graph.search import SearchTree
from heapgraph.graph.sets import appended, combined, groups, is_among, positions_in

# How far back from the target the paths are compared, in references.
LOOK_BACK = 250
LOOK_BACK_PER_HOLDER = 8
MAX_TO_RETEST = 64


def fixed_holders(heap: Heap, targets: Array, among: Array) -> SearchTree:
    """Find what holds the targets by references that cannot be dropped.

    The search stays in the mask `among`. Its border is made of the nearest droppable references.
    """
    search = partial(heap.search, targets, among, backward=True, along=ALL_KINDS - DROPPABLE)
    found = search()
    copied = copied_references(heap)
    copied = copied[is_among(heap.sources[copied], found.nodes) & ~is_among(copied, found.border)]
    if not len(unfixed := appended(_registrations(heap, found.nodes), copied)):
        return found
    found = search(banned=banned_mask(heap.graph, unfixed))
    positions = found.positions(heap.graph.indices[unfixed])
    border = appended(found.border, unfixed[positions >= 0])
    parents = appended(found.border_parents, positions[positions >= 0])
    return replace(found, border=border, border_parents=parents)


def _registrations(heap: Heap, nodes: Array) -> Array:
    """Find the edges to some nodes that the interpreter drops when it is told to, as atexit's."""
    edges = heap.graph.edges_of(nodes[heap.root[nodes] == Root.INTERPRETER])
    edges = edges[heap.graph.is_kind(edges, kinds(Kind.INTERNAL))]
    edges = edges[is_among(heap.graph.indices[edges], nodes)]
    names = heap.graph.names[edges]
    samples = edges[np.unique(names, return_index=True)[1]].tolist()
    kept = [heap.graph.names[edge] for edge in samples if keeper_of(heap, edge)]
    found: Array = edges[is_among(names, kept)]
    return found


def choose_cut(
    heap: Heap, costs: DropCosts, fixed: SearchTree, among: Array, is_root: Array
) -> Array:
    """Find the cheapest references that disconnect the nodes in `fixed` from every root.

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
        opened &= np.cumsum(np.where(opened, degrees, 0)) <= budget
        stand_ins.merge(heap, edges[firsts[opened]], targets[firsts[opened]])
        _add_edges(network, costs, heap, edges, stand_ins.of(heap.sources[edges]), targets)
        for node in layer[~opened].tolist():
            network.add_root(node)
        edges = heap.links.edges_into(layer[opened])
        budget -= len(edges)
    return one_per_entry(heap.graph, np.array(network.cheapest_cut(), np.int32))


def _add_edges(
    network: FlowNetwork, costs: DropCosts, heap: Heap, edges: Array, sources: Array, targets: Array
) -> None:
    """Add references, with their costs, to the flow network between the given sources and targets.

    A large collection's entries that are alike go in as one, and so do the like references of the
    objects that one node stands for.
    """
    graph, owners = heap.graph, heap.sources[edges]
    is_entry = are_entries(heap, edges)
    is_bulk = is_entry & (graph.length_of(owners) >= MAX_KEYS)
    is_merged = is_among(sources, sources[sources != owners])
    names = np.where(is_merged, graph.names[edges].astype(np.int64), edges)
    order, bounds = groups(combined(sources, targets, np.where(is_bulk, -1, names)))
    runs = np.argsort(order[bounds[:-1]])
    firsts, ordered = order[bounds[runs]], edges[order].tolist()
    # To drop an entry of each of many small collections takes as many edits.
    edits = np.where((is_entry & ~is_bulk)[firsts], np.diff(bounds)[runs], 1)
    columns = sources[firsts], targets[firsts], bounds[runs], bounds[runs + 1], edits
    priced = zip(np.column_stack(columns).tolist(), costs.priced(edges[firsts]), strict=True)
    for (source, target, start, end, count), (cost, edit) in priced:
        network.add_edges(source, target, ordered[start:end], cost * count, edit)


def without_needless(heap: Heap, cut: Array, is_enough: Callable[[AfterDrop], np.bool_]) -> Array:
    """Remove each reference from a cut without which `is_enough` still holds.

    They are tried in order, so the last stay where there is a choice. Each try is a simulation,
    so a large cut is left as it is.
    """
    if 1 < len(cut) <= MAX_TO_RETEST:
        for edge in cut.tolist():
            if is_enough(drop(heap, others := cut[cut != edge])):
                cut = others
    return np.sort(cut)
