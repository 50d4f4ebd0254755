"""The objects of one snapshot that another lacks, without those that looking has made."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from heapgraph.analysis import shapes
from heapgraph.analysis.heap import Heap, Rank
from heapgraph.analysis.text import printable
from heapgraph.graph._labels import marked_ancestors, path_shapes
from heapgraph.graph.schema import KIND_BITS, WITH_TEXT, Array, Root, Trait
from heapgraph.graph.sets import distinct, is_among, positions_in

# Asking a question imports these, and importing fills the caches of the others.
OWN_PACKAGES = frozenset({"heapgraph", "networkx", "rich", "jinja2", "pygraphviz"})
CACHING_MODULES = frozenset(
    {"re", "typing", "abc", "enum", "linecache", "copyreg", "functools", "zipimport", "warnings"}
)
BOOKKEEPING = ("subclass registry", "_abc_impl", "path_importer_cache", "modules", "sys.modules")
IN_TORCH = Trait.TENSOR | Trait.AUTOGRAD


class Place(NamedTuple):
    heads: Array  # the outermost new objects, all at paths of one shape
    objects: int
    nbytes: int
    is_entry: bool


def _type_hashes(heap: Heap, nodes: Array) -> Array:
    hashes: Array = shapes.text_hashes(heap, heap.graph.types[:, 0])[heap.graph.type_of(nodes)]
    return hashes


def _modules(heap: Heap) -> dict[int, str]:
    return {
        node: heap.graph.label(node)
        for node in np.flatnonzero(heap.root == Root.LIBRARY_MODULE).tolist()
    }


class Newcomers:
    """Objects match by address and type.

    Tensors and autograd nodes never do, since one can gain a Python object, and so an address, by
    being looked at. They all count as new, on both sides, and only the net change means anything.
    """

    def __init__(self, heap: Heap, other: Heap) -> None:
        self.heap, graph = heap, heap.graph
        objects = np.arange(len(graph.address_low), dtype=np.int32)
        others = np.arange(len(other.graph.address_low), dtype=np.int32)
        at = positions_in(other.graph.addresses(others), graph.addresses(objects))
        same = (at >= 0) & other.visible[at]
        same[same] = _type_hashes(heap, objects[same]) == _type_hashes(other, at[same])
        nodes = distinct(objects[~same], graph.nodes_with(IN_TORCH)).astype(np.int32)
        nodes = nodes[heap.visible[nodes]]

        self._tree, positions = heap.lineage(nodes)
        self._positions = positions[~self._is_noise(other, positions)]

    def _is_noise(self, other: Heap, positions: Array) -> Array:
        heap, graph, tree = self.heap, self.heap.graph, self._tree
        known = set(_modules(other).values())
        quiet = [
            node
            for node, name in _modules(heap).items()
            if name not in known or name.partition(".")[0] in OWN_PACKAGES | CACHING_MODULES
        ]
        noisy = is_among(tree.nodes, quiet)
        inner = np.flatnonzero(tree.parents >= 0)
        inner = inner[graph.is_kind(tree.via[inner], WITH_TEXT)]
        texts = graph.names[tree.via[inner]] >> KIND_BITS
        wanted = [text for text in distinct(texts).tolist() if graph.string(text) in BOOKKEEPING]
        tops = marked_ancestors(tree.parents, tree.parents < 0, True)
        is_users = is_among(heap.root[tree.nodes[tops]], (Root.USER_MODULE, Root.USER_FRAME))
        registries = [text for text in wanted if graph.string(text) != "modules"]
        noisy[inner] |= np.where(
            is_users[inner], is_among(texts, registries), is_among(texts, wanted)
        )

        nodes = tree.nodes[positions]
        is_builtin = np.array(
            [graph.string(text) in ("builtins", "weakref") for text in graph.types[:, 1]]
        )
        # Names and code that the interpreter caches, and the garbage that an import leaves.
        is_residue = is_builtin[graph.type_of(nodes)] & (heap.rank[nodes] > Rank.NAMED)
        is_noise = (marked_ancestors(tree.parents, noisy, True)[positions] >= 0) | is_residue
        result: Array = is_noise & ~graph.has_trait(nodes, IN_TORCH)
        return result

    def counts_by_type(self) -> dict[str, int]:
        graph = self.heap.graph
        types, counts = np.unique(
            graph.type_of(self._tree.nodes[self._positions]), return_counts=True
        )
        result: Counter[str] = Counter()
        for kind, count in zip(types.tolist(), counts.tolist(), strict=True):
            result[printable(graph.string(graph.types[kind, 0]).rpartition(".")[2])] += count
        return dict(result)

    def by_place(self) -> dict[int, Place]:
        """By the shape of their path. Those that hold tensors are left to the storages' rows."""
        heap, graph, tree = self.heap, self.heap.graph, self._tree
        is_new = np.zeros(len(tree.nodes), bool)
        is_new[self._positions] = True
        heads = marked_ancestors(tree.parents, is_new & ~heap.is_plumbing(tree.nodes), True)[
            self._positions
        ]
        nodes = tree.nodes[self._positions]
        plain = (heads >= 0) & ~is_among(
            heads, heads[graph.has_trait(nodes, IN_TORCH | Trait.ARRAY)]
        )
        heads, nodes = heads[plain], nodes[plain]

        tokens = shapes.tree_tokens(heap, tree)
        keys = shapes.combined(
            path_shapes(tree.parents, tokens)[heads], _type_hashes(heap, tree.nodes[heads])
        )
        order, bounds = shapes.groups(keys)
        places = {}
        for part in np.split(order, bounds[1:-1]) if len(order) else []:
            tops = distinct(heads[part])
            tops = tops[np.argsort(tree.via[tops], kind="stable")]
            nbytes = int(graph.size_of(nodes[part]).sum())
            is_entry = bool(tokens[tops[0]] == shapes.ANY_ENTRY)
            places[int(keys[part[0]])] = Place(tree.nodes[tops], len(part), nbytes, is_entry)
        return places
