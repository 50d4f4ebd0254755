"""Puts the paths of an answer in the order in which they are shown."""

import math
from collections.abc import Mapping

import numpy as np

from heapgraph.analysis.index.heap import MODULES, Heap
from heapgraph.analysis.index.weak import watched_by
from heapgraph.analysis.paths.path import Path
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.graph.schema import Array, Root
from heapgraph.graph.search import SearchTree, ids
from heapgraph.graph.sets import distinct

MAX_COMPARED = 32  # edges of two paths that are otherwise alike
MAX_WEIGHED, MAX_VISITED = 1000, 2_000_000  # holders, and the nodes below them all
SIZE_STEP = 4  # holders whose bytes differ by less may count as equal


def size_ranks(heap: Heap, toward: SearchTree, cut: Array, holders: Array) -> dict[int, int]:
    """Rank holders by their bytes of the targets: 0 for the most, +1 per factor SIZE_STEP less.

    `toward` is the search back from the targets, and `holders` has the holder of each reference of
    the cut. Nothing is returned where there is nothing to compare, or weighing would take long.
    """
    targets = toward.nodes[toward.parents < 0]
    if len(targets) < 2 or not heap.memory.is_storage(targets).all():
        return {}
    if not 1 < len(numbers := distinct(holders)) <= MAX_WEIGHED:
        return {}
    is_below, is_target = np.zeros((2, heap.graph.node_count), bool)
    is_below[toward.nodes] = is_target[targets] = True
    sizes, left = dict[int, int](), MAX_VISITED
    for number in numbers.tolist():
        nodes = heap.search(heap.graph.indices[cut[holders == number]], is_below).nodes
        sizes[number] = max(int(heap.memory.nbytes(nodes[is_target[nodes]]).sum()), 1)
        if (left := left - len(nodes)) < 0:
            return {}
    largest = max(sizes.values())
    return {number: int(math.log(largest / size, SIZE_STEP)) for number, size in sizes.items()}


def _starts_at_caller(heap: Heap, reader: PathReader) -> bool:
    """Tell whether a path starts at a local or global variable of the snapshot's caller."""
    graph, path, caller = heap.graph, reader.path, heap.graph.facts.caller
    if caller < 0 or path.root == caller:
        return caller >= 0
    if heap.root[path.root] not in MODULES or reader.step_count != 1:
        return False
    return bool(graph.indices[path.edges[0]] in graph.indices[graph.edges_of(ids(caller))])


def in_order(heap: Heap, paths: list[Path], ranks: Mapping[int, int]) -> list[PathReader]:
    """Sort paths for print: by `ranks`, then by root; the caller's and weak containers last."""

    def sort_key(reader: PathReader) -> tuple[int, ...]:
        path, is_callers = reader.path, _starts_at_caller(heap, reader)
        root = int(heap.root[path.root]) or max(Root) + 1
        brevity = reader.step_count, len(heap.graph.label(path.root))
        edges = path.edges[:MAX_COMPARED]
        places = (edges - heap.graph.indptr[heap.sources[edges]]).tolist()  # as they were assigned
        size_rank = 0 if path.holder is None else ranks.get(path.holder, 0)
        is_own_variable = is_callers and reader.step_count == 1
        is_weak = bool((watched_by(heap, edges) >= 0).any())
        return size_rank, is_weak, is_callers, is_own_variable, root, -path.count, *brevity, *places

    return sorted((PathReader(heap, path) for path in paths), key=sort_key)
