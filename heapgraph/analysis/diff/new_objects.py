"""Finds the objects of one snapshot that another lacks."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from heapgraph._wording import printable
from heapgraph.analysis.diff.noise import MADE_ON_DEMAND, is_noise
from heapgraph.analysis.host.query import are_weighed_alike
from heapgraph.analysis.index import fingerprints
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.plumbing import is_plumbing
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array, Trait, TypeColumn
from heapgraph.graph.sets import combined, distinct, group_sums, groups, is_among, positions_in

HAS_MEMORY = MADE_ON_DEMAND | Trait.ARRAY
LEAST_BYTES = 2**16  # of growth in size alone, for it to count


class ObjectGroup(NamedTuple):
    """New objects under paths of one fingerprint."""

    heads: Array  # the outermost of them
    objects: int
    nbytes: int
    is_entry: bool  # the heads are entries of a collection
    has_arrays: bool
    plain_bytes: int  # of the objects that are no tensors, arrays or autograd nodes
    nodes: Array
    scopes: Array  # for each of those, the collection or the object that has its head
    functions: Array  # the autograd nodes among them, the first of which is below no other


def _weights(graph: Graph, nodes: Array) -> Array:
    """What a search of native memory has added to the size of each."""
    weighed, nbytes = graph.weights.T
    found: Array = np.bincount(weighed, nbytes, graph.node_count)[nodes].astype(np.int64)
    return found


class NewObjects:
    """The objects of `heap` that `other` has not at the same address and type, without noise.

    Tensors and autograd nodes never match, since one can gain a Python object, and so an address,
    by being looked at. They all count as new, on both sides, and only the net change counts.
    """

    def __init__(self, heap: Heap, other: Heap, left_out: Array, in_shell: bool) -> None:
        self.heap, graph = heap, heap.graph
        objects = np.arange(graph.object_count, dtype=np.int32)
        others = np.arange(other.graph.object_count, dtype=np.int32)
        at = positions_in(other.graph.addresses(others), graph.addresses(objects))
        same = (at >= 0) & other.visible[at]
        types = fingerprints.type_hashes(graph, objects[same])
        same[same] = types == fingerprints.type_hashes(other.graph, at[same])
        change = graph.size_of(objects[same]) - other.graph.size_of(at[same])
        if not are_weighed_alike(heap, other):
            change += _weights(other.graph, at[same]) - _weights(graph, objects[same])
        is_resized = abs(change) >= LEAST_BYTES
        self.resized, self.size_changes = objects[same][is_resized], change[is_resized]
        nodes = distinct(objects[~same], graph.nodes_with(MADE_ON_DEMAND)).astype(np.int32)

        self._tree, positions = heap.path_tree(
            nodes[heap.visible[nodes] & ~is_among(nodes, left_out)]
        )
        self._positions = positions[~is_noise(heap, other, self._tree, in_shell)[positions]]
        self._nodes = self._tree.nodes[self._positions]
        self.nbytes = int(graph.size_of(self._nodes).sum())
        self.weights = int(_weights(graph, self._nodes).sum())
        self.array_count = int(graph.has_trait(self._nodes, HAS_MEMORY).sum())
        self.function_count = int(graph.has_trait(self._nodes, Trait.AUTOGRAD).sum())

    def grown_in_place(self, other: Heap, in_shell: bool) -> list[tuple[int, int]]:
        """Each old object that has become larger, unless by new entries, and by how many bytes."""
        heap, is_grown = self.heap, self.size_changes > 0
        tree, at = heap.path_tree(self.resized)
        is_grown &= heap.visible[self.resized] & ~is_noise(heap, other, tree, in_shell)[at]
        edges = heap.via[self._nodes]
        is_grown &= ~is_among(self.resized, heap.sources[edges[edges >= 0]])
        return list(
            zip(self.resized[is_grown].tolist(), self.size_changes[is_grown].tolist(), strict=True)
        )

    def counts_by_type(self) -> dict[str, int]:
        graph = self.heap.graph
        types, counts = np.unique(graph.type_of(self._nodes), return_counts=True)
        result: Counter[str] = Counter()
        for text, count in zip(graph.types[types, TypeColumn.NAME], counts.tolist(), strict=True):
            result[printable(graph.string(text).rpartition(".")[2])] += count
        return dict(result)

    def by_fingerprint(self, least: int = 0, wanted: Array | None = None) -> dict[int, ObjectGroup]:
        """Group the objects by the path to the outermost new object above each, and its type.

        Only the groups with the `wanted` keys are given. Of those with tensors but no autograd
        nodes, it is only the ones whose other objects have `least` bytes.
        """
        heap, graph, tree = self.heap, self.heap.graph, self._tree
        can_be_head = np.zeros(len(tree.nodes), bool)
        can_be_head[self._positions] = ~is_plumbing(graph, self._nodes)
        heads = marked_ancestors(tree.parents, can_be_head, True)[self._positions]
        positions, heads = self._positions[heads >= 0], heads[heads >= 0]
        nodes = tree.nodes[positions]
        is_function = graph.has_trait(nodes, Trait.AUTOGRAD)
        is_array = graph.has_trait(nodes, HAS_MEMORY)

        tokens = fingerprints.tree_tokens(heap, tree)
        is_entry = fingerprints.are_entries(tokens)
        outermost = marked_ancestors(tree.parents, is_entry, True)[heads]
        scopes = np.where(outermost >= 0, tree.parents[outermost], heads)
        keys = combined(
            fingerprints.of_tree(heap, tree, tokens)[heads],
            fingerprints.type_hashes(graph, tree.nodes[heads]),
        )
        order, bounds = groups(keys)
        found = {}
        plain, arrays, functions = (
            group_sums(each[order], bounds)
            for each in (graph.size_of(nodes) * ~is_array, is_array, is_function)
        )
        is_given = (plain >= least) | (arrays == 0) | (functions > 0)
        if wanted is not None:
            is_given &= positions_in(np.sort(wanted), keys[order[bounds[:-1]]]) >= 0
        for start, end in zip(bounds[:-1][is_given], bounds[1:][is_given], strict=True):
            part = order[start:end]
            tops = distinct(heads[part])
            tops = tops[np.argsort(tree.via[tops], kind="stable")]
            found[int(keys[part[0]])] = ObjectGroup(
                heads=tree.nodes[tops],
                objects=len(part),
                nbytes=int(graph.size_of(nodes[part]).sum()),
                is_entry=bool(is_entry[tops[0]]),
                has_arrays=bool(is_array[part].any()),
                plain_bytes=int(graph.size_of(nodes[part[~is_array[part]]]).sum()),
                nodes=nodes[part],
                scopes=tree.nodes[scopes[part]],
                functions=tree.nodes[np.sort(positions[part][is_function[part]])],
            )
        return found
