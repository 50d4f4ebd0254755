"""Treats many cycles above some targets at once, so that each loses no more than it must."""

import numpy as np

from heapgraph.analysis.cuts.loops import KeepingCycles
from heapgraph.analysis.index.dropping import AfterDrop, drop
from heapgraph.graph.schema import Array
from heapgraph.graph.search import Subgraph, ids
from heapgraph.graph.sets import distinct, is_among


def one_in_each_cycle(
    uprooted: AfterDrop, choices: list[Array], targets: Array, collections: int
) -> Array:
    """Thin out the references that break some cycles, to one wherever that is enough.

    Each of `choices` has like references in all the cycles, and together they break them. Those
    that lead back toward a cycle's start are tried first. One simulation tries all the cycles.
    """
    heap, cut = uprooted.heap, distinct(ids(), *choices)
    if len(cut) < 2:
        return cut
    targets = targets[uprooted.is_unrooted[targets]]
    holders = heap.search(targets, uprooted.is_unrooted, backward=True, banned=uprooted.banned)
    region = Subgraph(heap.graph, holders.nodes, uprooted.banned)

    def cycles_of(nodes: Array) -> Array:
        at = region.local(nodes)
        return np.where(at >= 0, region.component[at], -1)

    for edges in choices:
        cycles = cycles_of(heap.sources[cut])
        is_crowded = np.bincount(cycles, minlength=len(region.nodes)) > 1
        edges = edges[is_crowded[cycles_of(heap.sources[edges])]]
        if not len(edges):
            continue
        edges = edges[np.argsort(heap.via[heap.graph.indices[edges]] == edges, kind="stable")]
        tried, firsts = np.unique(cycles_of(heap.sources[edges]), return_index=True)
        fewer = np.concatenate([uprooted.dropped, cut[~is_among(cycles, tried)], edges[firsts]])
        unbroken = cycles_of(KeepingCycles(drop(heap, fewer), targets, collections).nodes)
        is_enough = ~is_among(tried, unbroken)
        cut = distinct(cut[~is_among(cycles, tried[is_enough])], edges[firsts[is_enough]])
    return cut
