"""Leads a path to some Python objects on to what is heavy or distinctive inside them."""

import sys
from dataclasses import replace

import numpy as np

from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.plumbing import is_plumbing
from heapgraph.analysis.paths.path import Path
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.analysis.paths.remedies import remedy
from heapgraph.graph._labels import subtree_sums
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.search import ids
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.path import RetainingPath

MIN_HEAVY_BYTES = 2**12  # in all the objects that a path stands for
HEAVY_SHARE = 0.25  # of an object, for a part of it to be heavy
MAX_EDGES = 12
MAX_SEARCHED = 100  # nodes, for a distinctive one
HAS_OWN_NAME = Trait.FUNCTION | Trait.FRAME | Trait.EXCEPTION | Trait.CLASS
BUILT_IN, STANDARD, DISTINCTIVE = range(3)  # how much an object's type says about it


class ContinuedReader(PathReader):
    """Reads a path that goes on inside its object. Advice about how that is held comes first."""

    def __init__(self, heap: Heap, path: Path, continued: Path) -> None:
        super().__init__(heap, continued)
        self._to_object = path

    def result(self) -> RetainingPath:
        found = super().result()
        details = details_of(found)
        advice = Lazy(lambda: remedy(self.heap, self._to_object) or details.remedy())
        return replace(found, _details_=replace(details, remedy=advice))


class RowContents:
    """The bytes below each object of a row, along the paths by which they are charged to it."""

    def __init__(self, heap: Heap, objects: Array) -> None:
        self._heap = heap
        storages = np.arange(heap.graph.first_storage, heap.graph.node_count, dtype=np.int32)
        is_member = np.zeros(heap.graph.node_count, bool)
        is_member[objects] = True
        storages = storages[heap.via[storages] >= 0]
        storages = storages[is_member[heap.sources[heap.via[storages]]]]
        tree, at = heap.path_tree(np.concatenate([objects, storages]))
        sizes = np.zeros(len(tree.nodes), np.int64)
        sizes[at] = np.concatenate([heap.graph.size_of(objects), heap.memory.nbytes(storages)])
        self._is_member, self._below = is_member, np.zeros(heap.graph.node_count, np.int64)
        self._below[tree.nodes] = subtree_sums(tree.parents, sizes)

    def typical_first(self, edges: Array) -> Array:
        """Order edges so that the first leads to an object of the size that most bytes are in."""
        sizes = self._below[self._heap.graph.indices[edges]]
        if not sizes.any():
            return edges
        ascending = np.sort(sizes)
        median = ascending[np.searchsorted(np.cumsum(ascending), ascending.sum() / 2)]
        return edges[np.argsort(abs(sizes - median), kind="stable")]

    def reader(self, path: Path) -> PathReader:
        """Return a reader of a path, which goes on inside its last object if that says more."""
        if (continued := self._continued(path)) is path:
            return PathReader(self._heap, path)
        return ContinuedReader(self._heap, path, continued)

    def _continued(self, path: Path) -> Path:
        """Extend a path to what is heavy or distinctive in its last object, if anything is."""
        graph = self._heap.graph
        end = int(graph.indices[path.edges[-1]]) if len(path.edges) else path.root
        if not self._is_member[end] or self._heap.hubs[end]:
            return path
        is_heavy = self._below[end] * path.count >= MIN_HEAVY_BYTES
        edges, others = self._edges_to_heavy(end) if is_heavy else ([], [])
        rest = self._edges_to_distinctive([end, *graph.indices[ids(*edges)].tolist()])
        if not edges and not rest:
            return path
        # A step is printed as `[*]` where the sibling has another edge.
        sibling = path.edges if path.sibling is None else path.sibling
        return replace(
            path,
            edges=np.concatenate([path.edges, ids(*edges, *rest)]),
            sibling=np.concatenate([sibling, ids(*others, *rest)]),
        )

    def _edges_down(self, node: int) -> Array:
        """Return the edges from a node to what is charged below it, the heaviest first."""
        edges = self._heap.graph.edges_of(ids(node))
        targets = self._heap.graph.indices[edges]
        sizes = np.where(self._heap.via[targets] == edges, self._below[targets], 0)
        found: Array = edges[np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]]
        return found

    def _edges_to_heavy(self, node: int) -> tuple[list[int], list[int]]:
        """Follow an object's heaviest parts, as far as an autograd graph or a repetition.

        Also returns the same edges, but with another entry wherever one stands for many.
        """
        graph, below = self._heap.graph, self._below
        edges, others, whole, met = list[int](), list[int](), below[node], set[tuple[int, int]]()
        while len(edges) < MAX_EDGES and not graph.has_trait(node, Trait.AUTOGRAD):
            if not len(down := self._edges_down(node)):
                break
            edge = other = int(down[0])
            if below[graph.indices[edge]] < HEAVY_SHARE * whole:
                in_entries = below[node] - graph.size_of(node)
                if graph.length_of(node) < 2 or is_plumbing(graph, node) or 2 * in_entries < whole:
                    break
                edge, other = int(self.typical_first(down)[0]), int(down[-1])
                other, whole = int(down[0]) if other == edge else other, below[graph.indices[edge]]
            step = int(graph.type_of(node)), int(graph.names[edge])
            if step in met and graph.length_of(node) < 0 and not is_plumbing(graph, node):
                break
            met.add(step)
            edges.append(edge)
            others.append(other)
            node = int(graph.indices[edge])
        while edges and is_plumbing(graph, graph.indices[edges[-1]]):
            del edges[-1], others[-1]
        return edges, others

    def _edges_to_distinctive(self, passed: list[int]) -> list[int]:
        """Find the way on from some objects to the nearest whose type says more than theirs."""
        heap, known = self._heap, max(map(self._distinction, passed))
        if known == DISTINCTIVE:
            return []
        search = heap.search(ids(passed[-1]), self._is_member & ~heap.hubs, limit=MAX_SEARCHED)
        scores = [self._distinction(node) for node in search.nodes[:MAX_SEARCHED].tolist()]
        if max(scores) <= known:
            return []
        edges: list[int] = search.edges_from(scores.index(max(scores)))[::-1].tolist()
        return edges

    def _distinction(self, node: int) -> int:
        """Rate how much an object's type says: BUILT_IN, STANDARD or DISTINCTIVE."""
        graph = self._heap.graph
        package = graph.type_module(node).partition(".")[0]
        if is_plumbing(graph, node) or self._heap.memory.is_storage(node):
            return BUILT_IN
        if package in ("", "builtins", "collections"):
            return STANDARD if graph.has_trait(node, HAS_OWN_NAME) else BUILT_IN
        is_standard = package in sys.stdlib_module_names and package != "__main__"
        return STANDARD if is_standard else DISTINCTIVE
