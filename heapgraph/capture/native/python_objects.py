"""Picks the Python objects whose native holders are worth a search."""

from types import MethodType

import numpy as np

from heapgraph._guard import Hidden
from heapgraph.capture import claims
from heapgraph.capture.findings import Findings, table
from heapgraph.capture.native import pybind
from heapgraph.capture.native._scan import find_words, words_at
from heapgraph.capture.native.libraries import Library
from heapgraph.capture.native.rtti import WORD, word_at
from heapgraph.capture.walked import ArrayColumn, Walked
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph._reach import Forest, Links
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import ROOT_MASK, Array, Flag, Kind, Trait, TypeColumn, kinds
from heapgraph.graph.search import Search, Subgraph
from heapgraph.graph.sets import distinct, is_among

HAS_MEMORY = Trait.TENSOR | Trait.AUTOGRAD | Trait.STORAGE_HANDLE | Trait.INCOMPLETE
LEAST_BYTES = 2**20  # of Python objects or arrays, for their native holder to be worth finding
# How far the quick look for evidence goes.
MOST_STEPS, MOST_EDGES_OF_ONE, MOST_EDGES = 10, 64, 2**17
NEXT = (
    object.__basicsize__ + 26 * WORD
)  # the slot of __next__, which a plain class fills with an error
MODULE_COPY = object.__basicsize__ + 2 * WORD  # in a PyModuleDef
NAMED, HELD = 1, 2  # tiers of a forest


def _gates(graph: Graph) -> Array:
    """False for what has a name of its own, so that holding it keeps nothing alive."""
    gates: Array = graph.flags & (ROOT_MASK | Flag.HIDDEN) == 0
    modules = graph.nodes_with(Trait.MODULE)
    edges = graph.edges_of(modules)
    gates[graph.indices[edges[graph.is_kind(edges, kinds(Kind.NAMESPACE))]]] = False
    gates[modules] = gates[graph.nodes_with(Trait.CLASS)] = False
    return gates


def _natively_held(walked: Walked, findings: Findings, gates: Array) -> Array:
    """The objects with references that nobody has found, but for loops' iterators.

    Those are temporaries of running functions, which no search would find.
    """
    graph = walked.graph
    nodes = np.flatnonzero((claims.unclaimed(walked, findings) > 0) & gates).astype(np.int32)
    nodes = nodes[nodes < graph.object_count]
    types = graph.type_of(nodes)
    present = distinct(types)
    slots = words_at(graph.types[present, TypeColumn.ADDRESS] + NEXT)
    iterators = present[(slots != 0) & (slots != word_at(id(Hidden) + NEXT))]
    found: Array = nodes[~is_among(types, iterators)]
    return found


def _are_of_calls(graph: Graph, nodes: Array) -> Array:
    """Whether each is what a running call may hold: its arguments, or a `with` block's exit."""
    types = graph.types[graph.type_of(nodes), TypeColumn.ADDRESS]
    found: Array = (types == id(tuple)) | (types == id(dict))
    methods = np.flatnonzero(types == id(MethodType))
    labels = map(graph.label, nodes[methods].tolist())  # none, if it is no plain function's
    found[methods] = [not label or label.endswith("exit__") for label in labels]
    return found


def _weights(walked: Walked, nodes: Array) -> Array:
    """The bytes of each object and its array's data. Any tensor counts as enough."""
    graph, weights = walked.graph, walked.graph.size_of(nodes)
    if len(walked.arrays):
        owners, nbytes = walked.arrays[:, [ArrayColumn.NODE, ArrayColumn.NBYTES]].T
        at = np.minimum(np.searchsorted(owners, nodes), len(owners) - 1)
        weights = weights + np.where(owners[at] == nodes, nbytes[at], 0)
    found: Array = weights + LEAST_BYTES * graph.has_trait(nodes, HAS_MEMORY)
    return found


def any_holds_memory(walked: Walked, findings: Findings) -> bool:
    """Whether an object that native code holds leads to a tensor, or to something large.

    Every snapshot asks, so this looks only at the first references of the nearest objects.
    """
    graph = walked.graph
    gates = _gates(graph)
    nodes, budget = _natively_held(walked, findings, gates), MOST_EDGES
    nodes = nodes[~_are_of_calls(graph, nodes)]
    for _ in range(MOST_STEPS):
        is_container = graph.length_of(nodes) >= 0  # extensions have large tables of their own
        if (_weights(walked, nodes[~is_container]) >= LEAST_BYTES).any():
            return True
        gates[nodes] = False
        starts = graph.indptr[nodes]
        counts = np.minimum(graph.indptr[nodes + 1] - starts, MOST_EDGES_OF_ONE)
        counts[np.cumsum(counts) > budget] = 0
        budget -= int(counts.sum())
        edges = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        nodes = graph.indices[edges]
        nodes = distinct(nodes[gates[nodes]])
    return False


def _has_users_type(walked: Walked, nodes: Array) -> Array:
    graph = walked.graph
    modules = graph.types[graph.type_of(nodes), TypeColumn.MODULE]
    packages = {text: graph.string(text).partition(".")[0] for text in distinct(modules).tolist()}
    return is_among(
        modules, [text for text, name in packages.items() if name in walked.users_packages]
    )


def worth_explaining(walked: Walked, findings: Findings) -> Array:
    """The natively held objects that lead to a tensor, an object of the user's, or many bytes.

    The others are mostly what extensions make as they are imported.
    """
    graph = walked.graph
    gates = _gates(graph)
    roots = _natively_held(walked, findings, gates)
    forest = Forest(graph.indptr, graph.indices, np.zeros(graph.node_count, np.uint8))
    forest.reserve(np.flatnonzero(~gates).astype(np.int32), NAMED)
    forest.grow(roots, HELD)
    region = Subgraph(graph, np.flatnonzero(forest.tier == HELD))
    links = Links(region.indptr, region.targets, graph.names[region.edges])
    is_open = np.ones(len(region.nodes), np.uint8)
    held = Search(*links.search(region.local(roots), is_open, False))
    nodes, tops = region.nodes[held.nodes], marked_ancestors(held.parents, held.parents < 0, True)
    weights = _weights(walked, nodes) + LEAST_BYTES * _has_users_type(walked, nodes)
    is_heavy = np.maximum(np.bincount(tops, weights, len(tops)), weights) >= LEAST_BYTES
    # That search gives each object to one root, but all roots that lead to it matter.
    above = region.nodes[links.search(held.nodes[is_heavy], is_open, True)[0]]
    found: Array = roots[is_among(roots, above)]
    return found


def without_module_copies(graph: Graph, nodes: Array, libraries: list[Library]) -> Array:
    """The objects that are not the interpreter's copy of a built-in module's namespace."""
    addresses = graph.addresses(nodes).view(np.int64)
    variables = table([extent for each in libraries for extent in each.variables], 2)
    places, found = find_words(variables, addresses).T
    # The interpreter's free lists have old pointers too, but those stand beside others, not a type.
    types = words_at(places - MODULE_COPY + pybind.TYPE)
    others: Array = nodes[~is_among(addresses, found[words_at(types + pybind.TYPE) == id(type)])]
    return others
