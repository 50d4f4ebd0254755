"""Answers "what keeps this alive, and what do I drop?"."""

from typing import NamedTuple

import numpy as np

from heapgraph.analysis import loops
from heapgraph.analysis.blind_spots import more_may_be_held
from heapgraph.analysis.costs import Costs
from heapgraph.analysis.cut import (
    Aftermath,
    bound_to,
    choose_cut,
    drop,
    one_per_entry,
    without_needless,
)
from heapgraph.analysis.heap import MODULES, Heap, Verdict
from heapgraph.analysis.paths import RetainingPath
from heapgraph.analysis.retention import Outcome, Retention
from heapgraph.analysis.routes import Routes, in_order
from heapgraph.graph.schema import Array, Kind, Trait, kinds
from heapgraph.graph.search import Flood, ids
from heapgraph.graph.sets import distinct, is_among

MOST_LOOPS = 16
MOST_WRAPPING = 8
WRAPS = kinds(Kind.NATIVE, Kind.ATTRIBUTE, Kind.NAMESPACE, Kind.KEY)


class Broken(NamedTuple):
    """A loop, the reference of it to drop if any can be, and all that are like that one."""

    component: loops.Component
    loop: Array
    mark: int | None
    edges: Array


def memory_of(heap: Heap, node: int) -> Array:
    """The storages under a tensor or an array, even through a wrapper; else the node itself."""
    graph = heap.graph
    layer = ids(node)
    for _ in range(
        MOST_WRAPPING
        if graph.has_trait(node, Trait.TENSOR | Trait.ARRAY | Trait.STORAGE_HANDLE)
        else 0
    ):
        edges = graph.edges_of(layer)
        inner = distinct(graph.indices[edges[graph.is_kind(edges, WRAPS)]])
        if heap.is_storage(inner).any():
            storages = inner[heap.is_storage(inner)]
            ordered: Array = storages[np.argsort(-heap.storage_rows(storages)[:, 2], kind="stable")]
            return ordered
        layer = inner[
            graph.has_trait(inner, Trait.TENSOR | Trait.ARRAY | Trait.CAPSULE)
            | heap.is_plumbing(inner)
        ]
    return ids(node)


def _rooted_cut(heap: Heap, costs: Costs, bound: Flood) -> Aftermath:
    if is_among(heap.root[bound.nodes], MODULES).any():
        return drop(heap, ids())
    cut = choose_cut(heap, costs, bound, heap.rooted, heap.root)
    after = drop(heap, cut)
    return after.instead(cut[~after.loose[heap.sources[cut]]])


def _break_loops(after: Aftermath, costs: Costs, targets: Array, collections: int) -> list[Broken]:
    """Once no root holds the targets, cycles may; one through C++ does so for ever."""
    found: list[Broken] = []
    while len(found) < MOST_LOOPS:
        keeper = loops.keeping_loop(after, targets[after.loose[targets]], collections)
        if keeper is None:
            break
        component, loop = keeper
        edge = costs.cheapest_in_loop(loop)
        found.append(
            Broken(component, loop, edge, ids() if edge is None else component.alike(edge))
        )
        if edge is None:
            break
        after = drop(after.heap, np.concatenate([after.dropped, found[-1].edges]))
    return found


def _cut_below_loops(
    heap: Heap, costs: Costs, targets: Array, first: Array
) -> tuple[Array, list[RetainingPath]]:
    """For cycles that cannot be broken, such as a class's: part the targets from them instead."""
    bound = bound_to(heap, targets, heap.is_unrooted)
    region = heap.unrooted
    in_cycle = np.zeros(heap.graph.node_count, bool)
    in_cycle[region.nodes[region.sources[region.in_loop]]] = True
    in_cycle[heap.cycle_roots] = True
    cut = choose_cut(heap, costs, bound, heap.is_unrooted, in_cycle)
    toward = heap.flood(targets, heap.is_unrooted, backward=True, banned=heap.ban(cut))
    routes = Routes(drop(heap, ids()), cut, toward)
    routes.add_cut()
    if in_cycle[bound.nodes].any():
        return ids(), [loops.loop_path(heap, first, bound, None)]
    return cut, [loops.with_loop(heap, path) for path in routes.paths]


def _outcome(after: Aftermath, targets: Array, cut: Array) -> Outcome:
    heap = after.heap
    is_memory = bool(heap.is_storage(targets).all())
    seeds = np.concatenate([after.lost, targets, heap.graph.indices[cut], heap.sources[cut]])
    related = heap.flood(seeds[after.loose[seeds]], after.loose).nodes
    freed = related[after.frees(related, 1)]
    garbage = heap.unrooted.nodes[heap.is_storage(heap.unrooted.nodes)]
    if len(garbage):
        fates = heap.unrooted.fate[heap.unrooted.local(garbage)]
        garbage = garbage[(fates >= 0) & (fates <= 1) & ~is_among(garbage, freed)]
    return Outcome(
        freed=heap.bytes_of(freed, python=not is_memory),
        other_garbage=heap.bytes_of(garbage),
        frees_target=bool(after.frees(targets, 1).all()),
        needs_collection=not after.frees(targets, 0).all(),
        notes=more_may_be_held(heap, related),
    )


def retainers(heap: Heap, node: int) -> Retention:
    targets, costs = memory_of(heap, node), Costs(heap)
    verdict = heap.verdict(int(targets[np.argmin(heap.rank[targets])]))
    if heap.hubs[node] and heap.root[node]:  # a module, a running frame, or immortal
        outcome = Outcome({}, {}, False, False, [])
        return Retention(
            heap, node, targets, verdict, [RetainingPath(heap, node, ids())], ids(), outcome, 0
        )

    bound = bound_to(heap, targets[heap.rooted[targets]], heap.rooted)
    uprooted = _rooted_cut(heap, costs, bound)
    from_roots = uprooted.dropped
    # A collection frees garbage anyway; its cut is what would free it without one.
    collections = 0 if verdict == Verdict.GARBAGE else 1
    broken = _break_loops(uprooted, costs, targets, collections)
    cut = one_per_entry(heap, np.concatenate([from_roots, *(loop.edges for loop in broken)]))
    has_twins = heap.graph.is_kind(cut, kinds(Kind.KEY_OBJECT, Kind.MEMBER)).any()
    if broken or has_twins:
        cut = without_needless(
            heap, cut[~is_among(cut, from_roots)], from_roots, targets, collections
        )
    after = uprooted.instead(cut)

    if broken and heap.is_unrooted[targets].all() and not after.frees(targets, collections).all():
        cut, paths = _cut_below_loops(heap, costs, targets, broken[0].loop)
        return Retention(
            heap, node, targets, verdict, paths, cut, _outcome(drop(heap, cut), targets, cut), 0
        )

    is_on_route = heap.rooted[heap.sources[cut]] & ~after.loose[heap.sources[cut]]
    toward = heap.flood(targets, heap.rooted, backward=True, banned=after.banned)
    routes = Routes(after, cut[is_on_route], toward)
    routes.add_cut()
    routes.add_converging()
    routes.add_undroppable(bound)
    if broken:
        toward = heap.flood(targets, uprooted.loose, backward=True)
        routes.paths += _loop_paths(heap, broken, cut[~is_on_route], toward)
    paths = in_order(heap, routes.paths) or [RetainingPath(heap, *heap.way_to(int(targets[0])))]
    return Retention(
        heap, node, targets, verdict, paths, cut, _outcome(after, targets, cut), routes.left_out
    )


def _loop_paths(heap: Heap, broken: list[Broken], cut: Array, toward: Flood) -> list[RetainingPath]:
    paths = []
    for component, loop, mark, edges in broken:
        kept = edges[is_among(edges, cut)]
        if mark is not None and len(kept) and mark not in kept:
            mark = int(kept[0])
            loop = component.loop_through(mark, int(heap.sources[loop[0]]))
        if mark is None or len(kept):
            paths.append(loops.loop_path(heap, loop, toward, mark, max(len(kept), 1)))
    return paths
