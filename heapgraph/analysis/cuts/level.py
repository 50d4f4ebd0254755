"""Moves a cut to the level at which the user can act: above a library's details, below an owner."""

import numpy as np

from heapgraph.analysis.cuts.choice import MAX_TO_RETEST, choose_cut, without_needless
from heapgraph.analysis.cuts.costs import MAX_PRICED, DropCosts
from heapgraph.analysis.cuts.prices import IMPOSSIBLE, LIBRARY_DETAIL, SELF
from heapgraph.analysis.cuts.weak_keys import at_weak_keys
from heapgraph.analysis.index.dropping import AfterDrop, drop
from heapgraph.analysis.index.heap import MODULES, Heap
from heapgraph.analysis.index.steps import one_per_entry
from heapgraph.graph.schema import Array
from heapgraph.graph.search import SearchTree, ids
from heapgraph.graph.sets import distinct, is_among

MAX_ROUNDS = 16  # of marking one path to each object, and looking for another
MAX_EDITS = 4  # to the code, in place of dropping one object


def cut_from_roots(heap: Heap, costs: DropCosts, fixed: SearchTree) -> AfterDrop:
    """Choose the references by which roots hold the nodes in `fixed`, and simulate the drop."""
    if is_among(heap.root[fixed.nodes], MODULES).any():
        return drop(heap, ids())
    return at_weak_keys(_cut_at_best_level(heap, costs, fixed), costs)


def _cut_at_best_level(heap: Heap, costs: DropCosts, fixed: SearchTree) -> AfterDrop:
    """Cut the nodes in `fixed` off from the roots, where the user can act and loses least.

    A few attributes of an object are a better cut than the object, if that has other memory too.
    """
    whole = _drop_pruned(heap, choose_cut(heap, costs, fixed, heap.is_rooted, heap.root))
    whole = _above_library_details(whole, costs, fixed) or whole
    if len(whole.dropped) > MAX_EDITS or not len(owners := costs.whole_objects(whole.dropped)):
        return whole
    sparing = costs.sparing(owners)
    cut = choose_cut(heap, sparing, fixed, heap.is_rooted, heap.root)
    edits = {edit: cost for cost, edit in sparing.priced(cut[:MAX_PRICED])}
    if len(edits) > MAX_EDITS or max(edits.values(), default=0) >= SELF:
        return whole
    return min(whole, _drop_pruned(heap, cut), key=lambda it: heap.memory.is_storage(it.lost).sum())


def _above_library_details(
    near: AfterDrop, costs: DropCosts, fixed: SearchTree
) -> AfterDrop | None:
    """Replace libraries' internal references in a cut by cheaper ones nearer the roots, if any.

    The search back stops early among objects that all refer to one another, as a figure's do.
    """
    heap, cut = near.heap, near.dropped
    if not 0 < len(cut) <= MAX_PRICED:
        return None
    is_detail = np.array([cost >= LIBRARY_DETAIL for cost, _ in costs.priced(cut)])
    if not is_detail.any():
        return None
    owners, cut = distinct(heap.sources[cut[is_detail]]), cut[~is_detail]
    after, rounds = drop(heap, cut), 0
    while len(held := owners[~after.is_unrooted[owners]]):
        if rounds == MAX_ROUNDS or (edges := _cheapest_on_paths(after, costs, held)) is None:
            return None
        cut, rounds = one_per_entry(heap.graph, np.concatenate([cut, edges])), rounds + 1
        after = drop(heap, cut)
    if rounds > 1 and len(cut) > MAX_TO_RETEST:
        return None
    seeds = fixed.nodes[fixed.parents < 0]
    cut = without_needless(heap, cut, lambda after: after.is_unrooted[seeds].all())
    return _drop_pruned(heap, cut)


def _cheapest_on_paths(after: AfterDrop, costs: DropCosts, nodes: Array) -> Array | None:
    """Find the cheapest reference on each node's path; None if one has only library details."""
    heap = after.heap
    tree, at = heap.path_tree(nodes, after.via)
    if len(tree.nodes) > MAX_PRICED:
        return None
    prices = iter(costs.priced(tree.via[tree.parents >= 0]))
    best: list[tuple[float, int]] = []
    for parent, edge in zip(tree.parents.tolist(), tree.via.tolist(), strict=True):
        cost = next(prices)[0] if parent >= 0 else IMPOSSIBLE
        if parent < 0 or heap.hubs[heap.graph.indices[edge]]:
            best.append((IMPOSSIBLE, -1))
        else:
            best.append((cost, edge) if cost <= best[parent][0] else best[parent])
    chosen = [best[position] for position in at.tolist()]
    return None if max(chosen)[0] >= LIBRARY_DETAIL else ids(*(edge for _, edge in chosen))


def _drop_pruned(heap: Heap, cut: Array) -> AfterDrop:
    """Simulate a cut, less the references whose sources only the rest of the cut keeps alive."""
    after = drop(heap, cut)
    return drop(heap, cut[~after.is_unrooted[heap.sources[cut]]], after)
