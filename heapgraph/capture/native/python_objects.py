"""Picks the Python objects whose native holders are worth a search."""

from types import MethodType

import numpy as np

from heapgraph.capture.findings import Findings
from heapgraph.capture.python import claims
from heapgraph.capture.tables import ArrayColumn
from heapgraph.capture.walked import WalkedHeap
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph._reach import Forest, Links
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import ROOT_MASK, Array, Flag, Kind, Trait, TypeColumn, kinds
from heapgraph.graph.search import SearchTree, Subgraph
from heapgraph.graph.sets import distinct, is_among
from heapgraph.graph.tables import table
from heapgraph.system.elf.loaded import LoadedLibrary, interpreter_among
from heapgraph.system.pyobjects import are_iterator_types, module_copies
from heapgraph.system.ranges import RangeColumn

HAS_MEMORY = Trait.TENSOR | Trait.AUTOGRAD | Trait.STORAGE_HANDLE | Trait.INCOMPLETE
MIN_BYTES = 2**20  # of Python objects or arrays, for their native holder to be worth finding
# How far the quick look for evidence goes.
MAX_STEPS, MAX_EDGES_OF_ONE, MAX_EDGES = 10, 64, 2**17
NAMED, HELD = 1, 2  # tiers of a forest


def _can_be_held(graph: Graph) -> Array:
    """Return a mask of the nodes that are no root, module or class, and so can be kept alive."""
    can_be_held: Array = graph.flags & (ROOT_MASK | Flag.HIDDEN) == 0
    modules = graph.nodes_with(Trait.MODULE)
    edges = graph.edges_of(modules)
    can_be_held[graph.indices[edges[graph.is_kind(edges, kinds(Kind.NAMESPACE))]]] = False
    can_be_held[modules] = can_be_held[graph.nodes_with(Trait.CLASS)] = False
    return can_be_held


def _natively_held(walked: WalkedHeap, findings: Findings, can_be_held: Array) -> Array:
    """Return the objects that have references which nobody has found, except iterators.

    Those are temporaries of running functions, which no search would find.
    """
    graph = walked.graph
    nodes = np.flatnonzero((claims.unclaimed(walked, findings) > 0) & can_be_held).astype(np.int32)
    nodes = nodes[nodes < graph.object_count]
    types = graph.type_of(nodes)
    present = distinct(types)
    iterators = present[are_iterator_types(graph.types[present, TypeColumn.ADDRESS])]
    found: Array = nodes[~is_among(types, iterators)]
    return found


def _are_of_calls(graph: Graph, nodes: Array) -> Array:
    """Return whether each node could be a running call's arguments, or a `with` block's exit."""
    types = graph.types[graph.type_of(nodes), TypeColumn.ADDRESS]
    found: Array = (types == id(tuple)) | (types == id(dict))
    methods = np.flatnonzero(types == id(MethodType))
    labels = map(graph.label, nodes[methods].tolist())  # none, if it is no plain function's
    found[methods] = [not label or label.endswith("exit__") for label in labels]
    return found


def _weights(walked: WalkedHeap, nodes: Array) -> Array:
    """Return each object's bytes, with an array's data. Any tensor counts as MIN_BYTES more."""
    graph, weights = walked.graph, walked.graph.size_of(nodes)
    if len(walked.arrays):
        owners, nbytes = walked.arrays[:, [ArrayColumn.NODE, ArrayColumn.NBYTES]].T
        at = np.minimum(np.searchsorted(owners, nodes), len(owners) - 1)
        weights = weights + np.where(owners[at] == nodes, nbytes[at], 0)
    found: Array = weights + np.where(graph.has_trait(nodes, HAS_MEMORY), MIN_BYTES, 0)
    return found


def any_holds_memory(walked: WalkedHeap, findings: Findings) -> bool:
    """Return whether an object that native code holds leads to a tensor, or to anything large.

    Every snapshot asks, so this looks only at the first references of the nearest objects.
    """
    graph = walked.graph
    can_be_held = _can_be_held(graph)
    nodes, budget = _natively_held(walked, findings, can_be_held), MAX_EDGES
    nodes = nodes[~_are_of_calls(graph, nodes)]
    for _ in range(MAX_STEPS):
        is_container = graph.length_of(nodes) >= 0  # extensions have large tables of their own
        if (_weights(walked, nodes[~is_container]) >= MIN_BYTES).any():
            return True
        can_be_held[nodes] = False
        starts = graph.indptr[nodes]
        counts = np.minimum(graph.indptr[nodes + 1] - starts, MAX_EDGES_OF_ONE)
        counts[np.cumsum(counts) > budget] = 0
        budget -= int(counts.sum())
        edges = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        nodes = graph.indices[edges]
        nodes = distinct(nodes[can_be_held[nodes]])
    return False


def _has_users_type(walked: WalkedHeap, nodes: Array) -> Array:
    """Return whether each node's class is from one of the user's own packages."""
    graph = walked.graph
    modules = graph.types[graph.type_of(nodes), TypeColumn.MODULE]
    packages = {text: graph.string(text).partition(".")[0] for text in distinct(modules).tolist()}
    return is_among(
        modules, [text for text, name in packages.items() if name in walked.users_packages]
    )


def worth_explaining(
    walked: WalkedHeap, findings: Findings, libraries: list[LoadedLibrary]
) -> Array:
    """Return the natively held objects that lead to a tensor, a user's object, or many bytes.

    The others are mostly what extensions make as they are imported.
    """
    graph = walked.graph
    can_be_held = _can_be_held(graph)
    roots = _natively_held(walked, findings, can_be_held)
    forest = Forest(graph.indptr, graph.indices, np.zeros(graph.node_count, np.uint8))
    forest.reserve(np.flatnonzero(~can_be_held).astype(np.int32), NAMED)
    forest.grow(roots, HELD)
    region = Subgraph(graph, np.flatnonzero(forest.tier == HELD))
    links = Links(region.indptr, region.targets, graph.names[region.edges])
    is_open = np.ones(len(region.nodes), np.uint8)
    held = SearchTree(*links.search(region.local(roots), is_open, False))
    nodes, tops = region.nodes[held.nodes], marked_ancestors(held.parents, held.parents < 0, True)
    weights = _weights(walked, nodes) + np.where(_has_users_type(walked, nodes), MIN_BYTES, 0)
    is_heavy = np.maximum(np.bincount(tops, weights, len(tops)), weights) >= MIN_BYTES
    # That search gives each object to one root, but all roots that lead to it matter.
    above = region.nodes[links.search(held.nodes[is_heavy], is_open, True)[0]]
    return _without_module_copies(
        graph, roots[is_among(roots, above)], interpreter_among(libraries)
    )


def _without_module_copies(graph: Graph, nodes: Array, libraries: list[LoadedLibrary]) -> Array:
    """Return the nodes that are not the interpreter's copy of a built-in module's namespace."""
    addresses = graph.addresses(nodes).view(np.int64)
    variables = table([extent for each in libraries for extent in each.variables], RangeColumn)
    others: Array = nodes[~is_among(addresses, module_copies(variables, addresses))]
    return others
