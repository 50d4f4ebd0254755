"""Lists the holders of the Python objects themselves.

Each object is charged along its shortest path, to the nearest *place* above it. A place is a root,
a variable of the user's or the interpreter's, or an object with much below it. A large collection
is one place, however large its entries are, unless one of them has most of its memory.
"""

import numpy as np

from heapgraph._guard import Hidden
from heapgraph._wording import PYTHON
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.listing import AUTOGRAD_NODE, make_holder
from heapgraph.analysis.holders.sharing import object_sharing
from heapgraph.analysis.index import fingerprints
from heapgraph.analysis.index.heap import USERS_ROOTS, Heap
from heapgraph.analysis.index.plumbing import is_plumbing
from heapgraph.analysis.paths.path import path_for_all
from heapgraph.graph._labels import ANY_ENTRY, add_weights, marked_ancestors, select, subtree_sums
from heapgraph.graph.schema import (
    DICT_KEY,
    ENTRIES,
    ROOT_MASK,
    Array,
    DescriptorColumn,
    Kind,
    Root,
    Trait,
    kinds,
)
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, distinct, group_sums, groups, is_among
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.holder import Holder, HolderList

MIN_PLACE_BYTES = 2**18
MAX_KEYS_PER_VALUE = 32  # of a dict whose row is of its values
ALL_ENTRIES = ENTRIES | kinds(Kind.ITEM)


def under_large_roots(heap: Heap, min_bytes: int = 0, min_library_bytes: int = 0) -> Array:
    """Return the Python objects, leaving out those whose root holds under `min_bytes` in all.

    A library's module must also hold `min_library_bytes`.
    """
    objects = np.s_[: heap.graph.first_storage]
    if not min_bytes and not min_library_bytes:
        return np.flatnonzero(heap.visible[objects]).astype(np.int32)
    tops, totals = heap.links.tops(heap.via)[objects], np.zeros(heap.graph.node_count, np.int64)
    sizes = np.ascontiguousarray(heap.graph.descriptors[:, DescriptorColumn.SIZE])
    add_weights(totals, tops, heap.graph.descriptor[objects], sizes)
    modules, is_large = heap.roots_of(Root.LIBRARY_MODULE), (totals >= min_bytes) & heap.visible
    is_large[modules] &= totals[modules] >= min_library_bytes
    return select(tops, is_large) if is_large.any() else ids()


def shared_entries(heap: Heap, holder: Holder) -> int:
    """Return the length of a holder that is one long collection of what others own, or else 0.

    A list of small integers or of booleans is one. Its memory is all in its own table.
    """
    end = details_of(holder.path).end.id
    if holder.count != 1 or holder.storages or not heap.graph.has_trait(end, Trait.CONTAINER):
        return 0
    length = int(heap.graph.length_of(end))
    return length if length > fingerprints.MAX_RECORD_KEYS else 0


class ObjectAttribution(Hidden):
    """The rows of `holders("python")`. Objects are given as positions in the tree of all paths."""

    sizes: Array  # of each row, largest first
    roots: Array  # the `Root` at which each row's path starts
    is_users: Array  # whether that is in the user's code

    def __init__(self, attribution: Attribution, nodes: Array | None = None) -> None:
        """Charge all objects to holders, or only the `nodes` from `under_large_roots`."""
        self._attribution, self._heap = attribution, attribution.heap
        heap, graph = self._heap, self._heap.graph
        nodes = under_large_roots(heap) if nodes is None else nodes
        self._tree = tree = heap.path_tree(nodes)[0]
        self._own_bytes = graph.size_of(tree.nodes)
        self._below = subtree_sums(tree.parents, self._own_bytes)
        is_users_root = is_among(np.arange(ROOT_MASK + 1), USERS_ROOTS)
        roots = heap.root[tree.nodes][tree.tops()]
        is_place = self._find_places(is_users_root[roots])
        self._charged_to = marked_ancestors(tree.parents, is_place, False)

        nbytes = np.bincount(self._charged_to, self._own_bytes, len(tree.nodes)).astype(np.int64)
        self._places = places = np.flatnonzero(nbytes)
        shown, at = heap.path_tree(self._first_entries(places))
        self._keys = fingerprints.of_tree(heap, shown)[at]
        self._order, self._bounds = groups(self._keys)
        sizes = group_sums(nbytes[places][self._order], self._bounds)
        self._ranked = np.argsort(-sizes, kind="stable")
        self.sizes = sizes[self._ranked]
        self.roots = roots[places[self._order[self._bounds[self._ranked]]]]
        self.is_users = is_users_root[self.roots]

    def _find_places(self, is_users: Array) -> Array:
        """Mark the objects that get a row: roots, the user's variables, and large holders."""
        heap, graph, tree, below = self._heap, self._heap.graph, self._tree, self._below
        is_place = tree.parents < 0
        is_variable = is_users & heap.hubs[tree.nodes][tree.parents]
        is_state = (heap.root[tree.nodes] == Root.INTERPRETER) & (tree.nodes >= graph.object_count)
        is_variable |= is_state[tree.parents]  # such as the callbacks of atexit
        candidates = np.flatnonzero(((below >= MIN_PLACE_BYTES) | is_variable) & ~is_place)
        nodes, above = tree.nodes[candidates], tree.parents[candidates]
        is_one_of_many = graph.is_kind(tree.via[candidates], ALL_ENTRIES)
        is_one_of_many &= graph.length_of(tree.nodes[above]) > fingerprints.MAX_RECORD_KEYS
        is_one_of_many &= ~is_plumbing(graph, tree.nodes[above])
        is_one_of_many &= 2 * below[candidates] <= below[above]
        is_inside = np.zeros(len(tree.nodes), bool)
        is_inside[candidates[is_one_of_many]] = True
        is_inside = marked_ancestors(tree.parents, is_inside, False)[candidates] >= 0
        is_key = graph.names[tree.via[candidates]] == DICT_KEY
        is_place[candidates[~is_inside & ~is_plumbing(graph, nodes) & ~is_key]] = True
        return is_place

    def _entry_edges(self, places: Array) -> Array:
        """Find the edges by which the collections among `places` hold what is charged to them.

        Those of a dict are to its values, unless hardly any key has one of its own.
        """
        heap, graph, nodes = self._heap, self._heap.graph, self._tree.nodes[places]
        edges = graph.edges_of(nodes[graph.length_of(nodes) > 0])
        edges = edges[(heap.via[graph.indices[edges]] == edges) & graph.is_kind(edges, ALL_ENTRIES)]
        is_value = graph.names[edges] != DICT_KEY
        dicts = np.cumsum(appended(False, np.diff(heap.sources[edges]) != 0))[: len(edges)]
        has_values = np.bincount(dicts, np.where(is_value, MAX_KEYS_PER_VALUE, -1)) >= 0
        found: Array = edges[is_value == has_values[dicts]]
        return found

    def _first_entries(self, places: Array) -> Array:
        """Pick the object whose path is shown for each place: its first entry, or else itself."""
        heap, nodes = self._heap, self._tree.nodes[places]
        edges = self._entry_edges(places)
        edges = edges[appended(True, np.diff(heap.sources[edges]) != 0)[: len(edges)]]
        edges = edges[fingerprints.tokens(heap, edges) == ANY_ENTRY]
        stand_ins = np.arange(heap.graph.node_count, dtype=np.int32)
        stand_ins[heap.sources[edges]] = heap.graph.indices[edges]
        return stand_ins[nodes]

    def rows_of(self, nodes: Array) -> Array:
        """Return the number of the row that each object is charged to, or -1."""
        rows, runs = np.full(len(self._tree.nodes), -1), np.argsort(self._ranked)
        rows[self._places[self._order]] = np.repeat(runs, np.diff(self._bounds))
        by_node = np.full(self._heap.graph.node_count, -1)
        by_node[self._tree.nodes] = rows[self._charged_to]
        return by_node[nodes]

    def holder(self, row: int) -> Holder:
        """Build the public `Holder` for one row."""
        heap, tree, run = self._heap, self._tree, self._ranked[row]
        members = self._order[self._bounds[run] : self._bounds[run + 1]]
        places = self._places[members]
        nodes = tree.nodes[places]
        is_collection = self._first_entries(places) != nodes
        entries = heap.graph.indices[self._entry_edges(places[is_collection])]
        heads = distinct(nodes[~is_collection], entries[~is_among(entries, nodes)])

        def objects() -> tuple[Array, Array]:
            """Return the objects that are charged to this row, and the place of each."""
            is_member = np.zeros(len(tree.nodes), bool)
            is_member[places] = True
            charged = np.flatnonzero(is_member[self._charged_to])
            return tree.nodes[charged], tree.nodes[self._charged_to[charged]]

        count, unit = len(heads), None
        if 2 * heap.graph.has_trait(heads, Trait.AUTOGRAD).sum() > len(heads):
            count = int(heap.graph.has_trait(objects()[0], Trait.AUTOGRAD).sum())
            unit = AUTOGRAD_NODE
        return make_holder(
            heap,
            path_for_all(heap, heads, heap.via),
            count=count,
            nbytes={PYTHON: int(self.sizes[row])},
            fingerprint=int(self._keys[members[0]]),
            objects=heads,
            charged=Lazy(lambda: objects()[0]),
            shared=Lazy(lambda: object_sharing(self._attribution, *objects())),
            unit=unit,
        )

    def listing(self, rows: Array | None = None) -> HolderList:
        """List the holders of all the rows, or of those with these numbers."""
        chosen = np.arange(len(self.sizes)) if rows is None else rows
        return HolderList(self.sizes[chosen], lambda at: self.holder(chosen[at]), is_growth=False)
