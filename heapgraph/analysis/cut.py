"""Chooses the references to drop, and works out what dropping them frees."""

from dataclasses import dataclass

import numpy as np

from heapgraph.analysis.costs import Costs
from heapgraph.analysis.heap import Heap, gates_of
from heapgraph.analysis.mincut import SINK, Network
from heapgraph.graph._reach import UNSEEN
from heapgraph.graph.schema import ALL_KINDS, DICT_KEY, DROPPABLE, Array
from heapgraph.graph.search import Flood, Subgraph, ids
from heapgraph.graph.sets import distinct, positions_in

# How far back from the target the routes are compared, in references.
LOOK_BACK = 250
LOOK_BACK_PER_HOLDER = 8
MOST_TO_RETEST = 64


def bound_to(heap: Heap, targets: Array, among: Array) -> Flood:
    """What holds the targets by references that cannot be dropped. Its border can be."""
    return heap.flood(targets, among, backward=True, along=ALL_KINDS - DROPPABLE)


def choose_cut(heap: Heap, costs: Costs, bound: Flood, among: Array, is_root: Array) -> Array:
    """The cheapest references that part the bound nodes from every root.

    The search stops after a while, and takes the nodes where it stopped for roots. So the cut is
    always enough, and its references whose source was held only through it are then left out.
    """
    network, in_sink = Network(), np.sort(bound.nodes)
    met: set[int] = set()
    edges, budget = bound.border, LOOK_BACK + LOOK_BACK_PER_HOLDER * len(bound.border)
    while len(edges):
        edges = edges[among[heap.sources[edges]] & (positions_in(in_sink, heap.sources[edges]) < 0)]
        sources, targets = heap.sources[edges].tolist(), heap.graph.indices[edges]
        targets = np.where(positions_in(in_sink, targets) >= 0, SINK, targets)
        for edge, source, target, (cost, shape) in zip(
            edges.tolist(), sources, targets.tolist(), costs.priced(edges), strict=True
        ):
            network.add_edge(source, target, edge, cost, shape)

        layer = ids(*(node for node in dict.fromkeys(sources) if node not in met))
        met.update(sources)
        degrees = heap.links.in_degrees(layer, budget + 1)
        opened = (is_root[layer] == 0) & ~heap.hubs[layer] & (degrees <= budget)
        opened &= np.cumsum(degrees * opened) <= budget
        for node in layer[~opened].tolist():
            network.add_root(node)
        edges = heap.links.edges_into(layer[opened])
        budget -= len(edges)
    return one_per_entry(heap, np.array(network.cheapest_cut(), np.int32))


def one_per_entry(heap: Heap, edges: Array) -> Array:
    """A dict's key and its value go together, so they count as one reference."""
    edges = distinct(edges)
    is_twin = np.append(False, (np.diff(edges) == 1) & (heap.graph.names[edges[:-1]] == DICT_KEY))
    entries: Array = edges[~is_twin[: len(edges)]]
    return entries


@dataclass(frozen=True)
class Aftermath:
    """The heap once some references are dropped."""

    heap: Heap
    dropped: Array
    banned: Array
    via: Array  # the ways of the nodes that a root still holds
    lost: Array  # the nodes that a root held, and none does now
    loose: Array  # a mask of all the nodes without a root

    def instead(self, edges: Array) -> "Aftermath":
        """With these dropped instead. Often they are the same, which saves copying arrays."""
        return self if np.array_equal(edges, self.dropped) else drop(self.heap, edges)

    def fates(self, nodes: Array) -> Array:
        """For loose nodes, the collection that frees each: 0 for none needed, -1 for never."""
        holders = self.heap.flood(nodes, self.loose, backward=True, banned=self.banned).nodes
        region = Subgraph(self.heap.graph, holders, self.banned)
        fates: Array = region.fate[region.local(nodes)]
        return fates

    def frees(self, nodes: Array, collections: int) -> Array:
        """Which of these nodes are gone after so many collections."""
        result: Array = self.loose[nodes]
        if result.any():
            fates = self.fates(nodes[result])
            result[result] = (fates >= 0) & (fates <= collections)
        return result


def drop(heap: Heap, edges: Array) -> Aftermath:
    banned = heap.ban(edges)
    lost, saved, saved_via = heap.links.reattach(
        heap.via, gates_of(heap.rooted), heap.root, heap.with_twins(edges), banned
    )
    via = heap.via
    if len(saved):
        via = via.copy()
        via[saved], via[lost] = saved_via, UNSEEN
    loose = heap.is_unrooted.copy()
    loose[lost] = True
    return Aftermath(heap, edges, banned, via, lost, loose)


def without_needless(
    heap: Heap, added: Array, first: Array, targets: Array, collections: int
) -> Array:
    """Leave out each reference without which the targets are freed all the same.

    Those of `first` are tried last, so that they stay where there is a choice.
    """
    edges = np.concatenate([added, first])
    if 1 < len(edges) <= MOST_TO_RETEST:
        for edge in edges.tolist():
            others = edges[edges != edge]
            if drop(heap, others).frees(targets, collections).all():
                edges = others
    return np.sort(edges)
