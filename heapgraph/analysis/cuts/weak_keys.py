"""Moves a cut from a weak dictionary's entries to what keeps their keys alive."""

import numpy as np

from heapgraph.analysis.cuts.choice import choose_cut, fixed_holders
from heapgraph.analysis.cuts.costs import MAX_PRICED, DropCosts
from heapgraph.analysis.cuts.prices import ENTRY, SELF
from heapgraph.analysis.index.dropping import AfterDrop, drop
from heapgraph.analysis.index.steps import one_per_entry
from heapgraph.analysis.index.weak import keep_own_keys, watched_by, with_expired_entries
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended, distinct, is_among


def at_weak_keys(after: AfterDrop, costs: DropCosts) -> AfterDrop:
    """Replace a cut's weak entries, and its references under them, where a key is to blame.

    That is so if a value keeps its own key, or if the keys pile up in a collection elsewhere.
    """
    heap, cut = after.heap, after.dropped
    if not len(heap.graph.weak_references) or not len(cut):
        return after
    tree, _ = heap.path_tree(heap.sources[cut])
    edges = distinct(cut, tree.via[tree.parents >= 0])
    if not len(entries := edges[watched_by(heap, edges) >= 0]):
        return after
    keeps_key = keep_own_keys(heap, entries)
    if len(own := entries[keeps_key]):
        is_container = np.zeros(heap.graph.node_count, bool)
        is_container[heap.sources[own]] = True
        among = is_container | (drop(heap, own).is_unrooted & heap.is_rooted)
        after = _moved(after, costs, own, among, is_container, SELF)
    if len(others := entries[~keeps_key & is_among(entries, cut)]):
        after = _moved(after, costs, others, heap.is_rooted, heap.root, ENTRY)
    return after


def _moved(
    after: AfterDrop, costs: DropCosts, entries: Array, among: Array, is_root: Array, limit: float
) -> AfterDrop:
    """Free some entries by cutting their keys off, if no reference for that costs over `limit`.

    The keys are cut off from the nodes in the mask `is_root`, within the mask `among`.
    """
    heap, old = after.heap, after.dropped
    keys = distinct(watched_by(heap, entries))
    fixed = fixed_holders(heap, keys[heap.is_rooted[keys]], among)
    if is_root[fixed.nodes].any():
        return after
    new = choose_cut(heap, costs.sparing(heap.graph.indices[entries]), fixed, among, is_root)
    if max((cost for cost, _ in costs.priced(new[:MAX_PRICED])), default=0) > limit:
        return after
    is_replaced = is_among(old, entries) | drop(heap, entries).is_unrooted[heap.sources[old]]
    cut = one_per_entry(heap.graph, appended(old[~is_replaced], new))
    moved = drop(heap, cut[~drop(heap, cut).is_unrooted[heap.sources[cut]]])
    return moved if with_expired_entries(moved).is_unrooted[after.lost].all() else after
