"""Finds the objects of one snapshot that another lacks."""

from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np

from heapgraph._wording import printable
from heapgraph.analysis.diff.noise import MADE_ON_DEMAND, Purpose, is_noise
from heapgraph.analysis.host.resident import are_weighed_alike
from heapgraph.analysis.index import fingerprints
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.plumbing import is_plumbing
from heapgraph.graph._labels import ANY_ENTRY, marked_ancestors
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array, Trait, TypeColumn
from heapgraph.graph.search import ids
from heapgraph.graph.sets import combined, distinct, group_sums, groups, is_among, positions_in

HAS_MEMORY = MADE_ON_DEMAND | Trait.ARRAY
MIN_BYTES = 2**16  # of growth in size alone, for it to count


class ObjectGroup(NamedTuple):
    """New objects under paths of one fingerprint."""

    heads: Array  # the outermost of them
    objects: int
    nbytes: int
    is_entry: bool  # the heads are entries of a collection
    has_arrays: bool
    weights: int  # the part of `nbytes` that is native memory
    plain_bytes: int  # of the objects that are no tensors, arrays or autograd nodes
    nodes: Array
    scopes: Array  # for each of those, the collection or the object that has its head
    functions: Array  # the autograd nodes among them, the first of which is below no other


class EnlargedGroup(NamedTuple):
    """Old objects under paths of one fingerprint, which have grown other than by new entries."""

    nodes: Array  # the one that gained the most is first
    nbytes: int
    weights: int  # the part of those bytes that is native memory


def amounts_of(graph: Graph, amounts: Array, nodes: Array) -> Array:
    """Return each node's bytes in a table of amounts, such as the graph's `weights`."""
    if not len(amounts):
        return np.zeros(len(nodes), np.int64)
    listed, nbytes = amounts.T
    return np.bincount(listed, nbytes, graph.node_count)[nodes].astype(np.int64)


class NewObjects:
    """The objects of `heap` that `other` lacks at the same address and type, without noise.

    Tensors and autograd nodes never match, since one can gain a Python object, and so an address,
    by being looked at. They all count as new, on both sides, and only the net change counts.
    """

    def __init__(self, heap: Heap, other: Heap, left_out: Array, purpose: Purpose) -> None:
        self.heap, graph = heap, heap.graph
        self._is_noise = partial(is_noise, heap, other, purpose)
        objects = np.arange(graph.object_count, dtype=np.int32)
        others = np.arange(other.graph.object_count, dtype=np.int32)
        at = positions_in(other.graph.addresses(others), graph.addresses(objects))
        same = (at >= 0) & other.visible[at]
        types = fingerprints.type_hashes(graph, objects[same])
        same[same] = types == fingerprints.type_hashes(other.graph, at[same])
        self._find_resized(other, objects[same], at[same])
        nodes = distinct(objects[~same], graph.nodes_with(MADE_ON_DEMAND)).astype(np.int32)

        nodes = nodes[heap.visible[nodes] & ~is_among(nodes, left_out)]
        self._tree, positions = heap.path_tree(nodes)
        self._positions = positions[~self._is_noise(self._tree, nodes)[positions]]
        self._nodes = self._tree.nodes[self._positions]
        self.nbytes = int(graph.size_of(self._nodes).sum())
        self._weights = amounts_of(graph, graph.weights, self._nodes)
        self.weights = int(self._weights.sum())
        self.array_count = int(graph.has_trait(self._nodes, HAS_MEMORY).sum())
        self.function_count = int(graph.has_trait(self._nodes, Trait.AUTOGRAD).sum())

    def _find_resized(self, other: Heap, nodes: Array, others: Array) -> None:
        """Find which old objects have changed in size, and by how much of it in native memory."""
        graph = self.heap.graph
        native = amounts_of(graph, graph.weights, nodes)
        native -= amounts_of(other.graph, other.graph.weights, others)
        plain = graph.size_of(nodes) - other.graph.size_of(others) - native
        plain[abs(plain) < MIN_BYTES] = 0
        if not are_weighed_alike(self.heap, other):
            is_later = graph.facts.created > other.graph.facts.created
            native = amounts_of(graph, graph.gains if is_later else graph.gains[:0], nodes)
        is_resized = (plain != 0) | (native != 0)
        self._resized, self._weight_changes = nodes[is_resized], native[is_resized]
        self._size_changes = plain[is_resized] + self._weight_changes
        self.resized_bytes = int(self._size_changes.sum())
        self.resized_weights = int(self._weight_changes.sum())

    def grown_in_place(self) -> dict[int, EnlargedGroup]:
        """Group by fingerprint the old objects that have grown other than by new entries."""
        heap, nodes, edges = self.heap, self._resized, self.heap.via[self._nodes]
        tree, at = heap.path_tree(nodes)
        has_new_entries = is_among(nodes, heap.sources[edges[edges >= 0]])
        gains = np.where(has_new_entries, self._weight_changes, self._size_changes)
        counts = heap.visible[nodes] & ~self._is_noise(tree, ids())[at] & (gains != 0)
        keys = fingerprints.of_tree(heap, tree, fingerprints.tree_tokens(heap, tree))[at[counts]]
        nodes, gains, weights = nodes[counts], gains[counts], self._weight_changes[counts]
        order, bounds = groups(keys)
        found = {}
        for number in np.flatnonzero(group_sums(gains[order], bounds) >= MIN_BYTES).tolist():
            part = order[bounds[number] : bounds[number + 1]]
            ranked = part[np.argsort(-gains[part], kind="stable")]
            found[int(keys[part[0]])] = EnlargedGroup(
                nodes[ranked[gains[ranked] > 0]], int(gains[part].sum()), int(weights[part].sum())
            )
        return found

    def counts_by_type(self) -> dict[str, int]:
        graph = self.heap.graph
        types, counts = np.unique(graph.type_of(self._nodes), return_counts=True)
        result: Counter[str] = Counter()
        for text, count in zip(graph.types[types, TypeColumn.NAME], counts.tolist(), strict=True):
            result[printable(graph.string(text).rpartition(".")[2])] += count
        return dict(result)

    def by_fingerprint(
        self, min_bytes: int = 0, wanted: Array | None = None
    ) -> dict[int, ObjectGroup]:
        """Group the objects by the path to the outermost new object above each, and its type.

        Only the groups with the `wanted` keys are given. Of those with tensors but no autograd
        nodes, it is only the ones whose other objects have `min_bytes` bytes.
        """
        heap, graph, tree = self.heap, self.heap.graph, self._tree
        can_be_head = np.zeros(len(tree.nodes), bool)
        can_be_head[self._positions] = ~is_plumbing(graph, self._nodes)
        heads = marked_ancestors(tree.parents, can_be_head, True)[self._positions]
        positions, weights, heads = (a[heads >= 0] for a in (self._positions, self._weights, heads))
        nodes = tree.nodes[positions]
        is_function = graph.has_trait(nodes, Trait.AUTOGRAD)
        is_array = graph.has_trait(nodes, HAS_MEMORY)

        tokens = fingerprints.tree_tokens(heap, tree)
        is_entry = tokens == ANY_ENTRY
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
            for each in (np.where(is_array, 0, graph.size_of(nodes)), is_array, is_function)
        )
        is_given = (plain >= min_bytes) | (arrays == 0) | (functions > 0)
        if wanted is not None:
            is_given &= positions_in(np.sort(wanted), keys[order[bounds[:-1]]]) >= 0
        for number in np.flatnonzero(is_given).tolist():
            part = order[bounds[number] : bounds[number + 1]]
            tops = distinct(heads[part])
            tops = tops[np.argsort(tree.via[tops], kind="stable")]
            found[int(keys[part[0]])] = ObjectGroup(
                heads=tree.nodes[tops],
                objects=len(part),
                nbytes=int(graph.size_of(nodes[part]).sum()),
                is_entry=bool(is_entry[tops[0]]),
                has_arrays=bool(is_array[part].any()),
                weights=int(weights[part].sum()),
                plain_bytes=int(plain[number]),
                nodes=nodes[part],
                scopes=tree.nodes[scopes[part]],
                functions=tree.nodes[np.sort(positions[part][is_function[part]])],
            )
        return found
