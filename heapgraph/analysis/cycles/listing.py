"""Lists the cycles that no root holds, largest first."""

from collections.abc import Iterable, Sequence

import numpy as np

from heapgraph.analysis.cycles.reader import CycleReader
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.small_graphs import AnswerGraph
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.search import Subgraph, ids
from heapgraph.graph.sets import distinct, groups
from heapgraph.results.base import Listing, details_of
from heapgraph.results.cycle import Cycle, CycleCensus, CycleKind

MOST_RANKED_EXACTLY = 100


def cycles(
    heap: Heap, device: str | None = None, include_all: bool = False, *, with_arrays: bool = False
) -> Listing[Cycle]:
    """The cycles that hold tensors on a device, or numpy's arrays too; or all of them.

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

    top = [make(number) for number in ranked[:MOST_RANKED_EXACTLY].tolist()]
    top.sort(key=lambda cycle: (not cycle.storages, -sum(cycle.retained_bytes.values())))
    return Listing(
        len(ranked), lambda at: top[at] if at < len(top) else make(int(ranked[at])), "cycle"
    )


def census(heap: Heap, found: Sequence[Cycle]) -> CycleCensus:
    """Sort the largest of some cycles by their fingerprints."""
    alike: dict[tuple[str, str], list[Cycle]] = {}
    for cycle in found[:MOST_RANKED_EXACTLY]:
        alike.setdefault((cycle.fingerprint, cycle.verdict), []).append(cycle)
    kinds = [(each[0], ids(*(details_of(c).members[0] for c in each))) for each in alike.values()]
    return census_of_kinds(heap, kinds)._replace(cycles=len(found))


def census_of_kinds(heap: Heap, kinds: Iterable[tuple[Cycle, Array]]) -> CycleCensus:
    """Each kind is given as its largest cycle, and one object of each of its cycles."""

    def held_by(nodes: Array) -> dict[str, int]:
        return heap.memory.bytes_of(heap.search(nodes, heap.is_unrooted).nodes)

    given = list(kinds)
    found = [CycleKind(largest, len(nodes), held_by(nodes)) for largest, nodes in given]
    found.sort(key=lambda kind: -sum(kind.nbytes.values()))
    every = np.concatenate([ids(), *(nodes for _, nodes in given)])
    return CycleCensus(found, len(every), held_by(every))


def _above_tensors(heap: Heap, storages: Array, device: str | None) -> Subgraph:
    """The unrooted tensors of a device and these storages, with all that holds them."""
    tensors = heap.memory.tensors(device)
    seeds = [tensors[heap.is_unrooted[tensors]], storages]
    holders = heap.search(np.concatenate(seeds), heap.is_unrooted, backward=True)
    return AnswerGraph(heap.graph, holders.nodes)


def _cyclic_components(region: Subgraph) -> Array:
    """The numbers of the components that are cycles, rather than single nodes."""
    return distinct(region.component[region.sources[region.in_cycle]])


def _estimated_bytes(heap: Heap, storages: Array) -> Array:
    """For each component of `heap.unrooted`, the memory whose paths meet it first, or last."""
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
