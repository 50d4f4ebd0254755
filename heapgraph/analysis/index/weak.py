"""The entries of weak containers, which go by themselves when the object that they watch dies."""

from dataclasses import replace
from functools import partial

import numpy as np

from heapgraph.analysis.index.authorship import class_names
from heapgraph.analysis.index.dropping import AfterDrop, drop
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.steps import one_per_entry, step_ending_in
from heapgraph.graph.schema import DICT_KEY, ENTRIES, KEYED, Array, WeakReferenceColumn
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, distinct, is_among, positions_in

MAX_REFERRERS = 8  # of a dict or a set, among which its weak container is looked for
MAX_ROUNDS = 4  # in which the value of one entry takes the key of another with it
REFERENCE, REFERENT = WeakReferenceColumn


def _referents(heap: Heap, nodes: Array) -> Array:
    """Return what each node refers to if it is a weak reference with a callback, or else -1."""
    rows = heap.graph.weak_references
    at = positions_in(rows[:, REFERENCE], nodes)
    found = np.full(len(nodes), -1, np.int32)
    found[at >= 0] = rows[at[at >= 0], REFERENT]
    return found


def _is_weak_container(heap: Heap, container: int) -> bool:
    """Tell whether a dict or a set is the one inside a weak container."""
    edges = heap.links.edges_into(ids(container), MAX_REFERRERS).tolist()
    owners = (int(heap.sources[step_ending_in(heap, edge)[0]]) for edge in edges)
    return any(name in heap.rules.weak_containers for n in owners for name in class_names(heap, n))


def watched_by(heap: Heap, edges: Array) -> Array:
    """Return the object with which each edge goes if it is a weak container's entry, or else -1."""
    graph = heap.graph
    watched = _referents(heap, graph.indices[edges])
    has_key = graph.is_kind(edges, KEYED) & (graph.names[edges - 1] == DICT_KEY) & (watched < 0)
    watched[has_key] = _referents(heap, graph.indices[edges[has_key] - 1])
    watched[~graph.is_kind(edges, ENTRIES)] = -1
    weak = [
        node
        for node in distinct(heap.sources[edges[watched >= 0]]).tolist()
        if heap.remembered(("weak", node), partial(_is_weak_container, heap, node))
    ]
    watched[~is_among(heap.sources[edges], weak)] = -1
    return watched


def keep_own_keys(heap: Heap, entries: Array) -> Array:
    """Tell for each of some weak entries whether nothing but these entries keeps its key alive."""
    keys = watched_by(heap, entries)
    found: Array = heap.is_rooted[keys] & drop(heap, entries).is_unrooted[keys]
    return found


def instead_of_bookkeeping(heap: Heap, nodes: Array) -> Array:
    """Replace the weak references of weak containers among `nodes` by the objects they watch."""
    referents = _referents(heap, nodes)
    if not len(edges := heap.links.edges_into(nodes[referents >= 0])):
        return nodes
    entries = edges[watched_by(heap, edges) >= 0]
    return np.where(is_among(nodes, heap.graph.indices[entries]), referents, nodes)


def with_expired_entries(after: AfterDrop) -> AfterDrop:
    """Extend a simulated drop by the weak containers' entries whose objects it frees."""
    heap, rows, cut = after.heap, after.heap.graph.weak_references, after.dropped
    for _ in range(MAX_ROUNDS):
        lost = rows[after.is_unrooted[rows[:, REFERENT]] & ~after.is_unrooted[rows[:, REFERENCE]]]
        dead = lost[after.frees(lost[:, REFERENT].astype(np.int32), 1), REFERENCE]
        edges = heap.links.edges_into(dead.astype(np.int32))
        edges = edges[(after.banned[edges] == 0) & (watched_by(heap, edges) >= 0)]
        if not len(edges):
            break
        after = drop(heap, one_per_entry(heap.graph, appended(after.dropped, edges)))
    return after if after.dropped is cut else replace(after, dropped=cut)
