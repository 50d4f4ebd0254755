"""Lists the cycles that no root holds, largest first."""

from collections.abc import Callable, Iterable

import numpy as np

from heapgraph.analysis.cycles.reader import CycleReader
from heapgraph.analysis.index import fingerprints
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.small_graphs import AnswerGraph
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.search import Subgraph, ids
from heapgraph.graph.sets import combined, distinct, groups
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.cycle import Cycle, CycleCensus, CycleKind, CycleList

MAX_RANKED_EXACTLY = 100


def cycles(
    heap: Heap, device: str | None = None, include_all: bool = False, *, with_arrays: bool = False
) -> CycleList:
    """List the garbage cycles that hold tensors on a device, or numpy's arrays too, or all cycles.

    Those at the top are in exact order. The others are ordered by an estimate, since the exact
    bytes of each take a search.
    """
    storages = heap.memory.storages(device)
    storages = storages[heap.is_unrooted[storages]]
    wanted = storages[heap.graph.has_trait(storages, Trait.TENSOR_MEMORY) | with_arrays]
    region = heap.unrooted if include_all else _above_tensors(heap, wanted, device)
    order, bounds = groups(region.component)
    numbers = _cyclic_components(region)
    members = heap.unrooted.local(region.nodes[order[bounds[numbers]]])  # one of each cycle
    in_heap = heap.unrooted.component[members]
    ranked = numbers[np.lexsort((in_heap, -_estimated_bytes(heap, storages)[in_heap]))]

    def make(number: int) -> Cycle:
        return CycleReader(heap, region.nodes[order[bounds[number] : bounds[number + 1]]]).result()

    top = sorted(map(make, ranked[:MAX_RANKED_EXACTLY].tolist()), key=_largest_first)

    def cycle_at(at: int) -> Cycle:
        return top[at] if at < len(top) else make(int(ranked[at]))

    def census() -> CycleCensus:
        nodes = region.nodes[order[bounds[ranked]]]
        nodes[: len(top)] = [details_of(cycle).members[0] for cycle in top]
        shapes = _shapes(heap, region)[region.component[region.local(nodes)]]
        return _census(heap, cycle_at, nodes, shapes)

    return CycleList(len(ranked), cycle_at, Lazy(census))


def _largest_first(cycle: Cycle) -> tuple[bool, int]:
    return not cycle.storages, -sum(cycle.retained_bytes.values())


def _shapes(heap: Heap, region: Subgraph) -> Array:
    """Hash the set of the types and names in each component of a region."""
    edges, components = region.edges[region.in_cycle], region.component[region.sources]
    parts = combined(heap.graph.type_of(heap.sources[edges]), fingerprints.tokens(heap, edges))
    components = components[region.in_cycle]
    firsts = np.unique(combined(components, parts), return_index=True)[1]
    shapes = np.zeros(len(region.nodes), np.uint64)
    np.add.at(shapes, components[firsts], parts[firsts])
    return shapes


def _census(
    heap: Heap, cycle_at: Callable[[int], Cycle], nodes: Array, shapes: Array
) -> CycleCensus:
    """Group cycles by fingerprint and verdict. `nodes` and `shapes` have one of each, in order.

    Only the first cycle of each shape is read, and only for the first shapes.
    """
    order, bounds = groups(combined(shapes, heap.verdicts(nodes)))
    alike: dict[tuple[str, str], tuple[Cycle, Array]] = {}
    for run in np.argsort(order[bounds[:-1]])[:MAX_RANKED_EXACTLY].tolist():
        members = order[bounds[run] : bounds[run + 1]]
        cycle = cycle_at(int(members[0]))
        largest, known = alike.get(key := (cycle.fingerprint, cycle.verdict), (cycle, ids()))
        alike[key] = largest, np.concatenate([known, nodes[members]])
    return census_of_kinds(heap, alike.values())._replace(cycles=len(nodes))


def census_of_kinds(heap: Heap, kinds: Iterable[tuple[Cycle, Array]]) -> CycleCensus:
    """Total the memory of kinds of cycle, each given as its largest and a node of every one."""

    def held_by(nodes: Array) -> dict[str, int]:
        return heap.memory.bytes_of(heap.search(nodes, heap.is_unrooted).nodes)

    given = list(kinds)
    found = [CycleKind(largest, len(nodes), held_by(nodes)) for largest, nodes in given]
    found.sort(key=lambda kind: -sum(kind.nbytes.values()))
    every = np.concatenate([ids(), *(nodes for _, nodes in given)])
    return CycleCensus(found, len(every), held_by(every))


def _above_tensors(heap: Heap, storages: Array, device: str | None) -> Subgraph:
    """Build the subgraph of a device's unrooted tensors, `storages`, and all that holds them."""
    tensors = heap.memory.tensors(device)
    seeds = [tensors[heap.is_unrooted[tensors]], storages]
    holders = heap.search(np.concatenate(seeds), heap.is_unrooted, backward=True)
    return AnswerGraph(heap.graph, holders.nodes)


def _cyclic_components(region: Subgraph) -> Array:
    """Return the numbers of the strong components that are cycles, rather than single nodes."""
    return distinct(region.component[region.sources[region.in_cycle]])


def _estimated_bytes(heap: Heap, storages: Array) -> Array:
    """Estimate each garbage component's bytes, by the paths that meet it first or last."""
    region = heap.unrooted
    is_cycle = np.zeros(len(region.nodes), bool)
    is_cycle[_cyclic_components(region)] = True
    tree, at = heap.path_tree(storages)
    component = region.component[region.local(tree.nodes)]
    estimate = np.zeros(len(is_cycle))
    for outermost in (True, False):
        owner = marked_ancestors(tree.parents, is_cycle[component], outermost)[at]
        sizes = heap.memory.nbytes(storages[owner >= 0])
        sums = np.bincount(component[owner[owner >= 0]], sizes, len(is_cycle))
        estimate = np.maximum(estimate, sums)
    return estimate
