"""Finds the autograd nodes that use a parameter, which belong to that parameter's module."""

from typing import NamedTuple

import numpy as np

from heapgraph.analysis.index.authorship import type_passes
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.tensors import parameters
from heapgraph.analysis.modules.tree import ModuleTree
from heapgraph.graph._reach import BORDER, OPEN
from heapgraph.graph.arrays import Graph
from heapgraph.graph.places import called
from heapgraph.graph.schema import UNTRAVERSED, Array, Trait, TypeColumn
from heapgraph.graph.sets import appended, distinct, groups, is_among, positions_in
from heapgraph.libraries.table import matches


class Anchors(NamedTuple):
    """The autograd nodes that use a parameter, as columns."""

    nodes: Array
    modules: Array
    weights: Array  # one of the parameters that each uses


class WeightUses(NamedTuple):
    """Pairs of an autograd node and a parameter, as columns."""

    nodes: Array
    weights: Array


def is_of_types(graph: Graph, nodes: Array, names: tuple[str, ...]) -> Array:
    """Tell for each node whether its type has one of these names."""
    return type_passes(graph, nodes, TypeColumn.NAME, names.__contains__)


def find_anchors(heap: Heap, tree: ModuleTree, nodes: Array) -> tuple[Anchors, Anchors]:
    """Find the anchors among the autograd nodes, and the nodes that only recast a parameter."""
    weights = distinct(tree.tensors[is_among(tree.tensors, parameters(heap))])
    edges = heap.graph.edges_of(nodes)
    trained, forms = _uses_of_trained(heap, nodes, edges, weights)
    uses = WeightUses(*map(appended, trained, _uses_of_saved(heap, edges, weights)))
    return _with_modules(heap, tree, uses), _with_modules(heap, tree, forms)


def _uses_of_trained(
    heap: Heap, nodes: Array, edges: Array, weights: Array
) -> tuple[WeightUses, WeightUses]:
    """Find the nodes that compute with a parameter's leaf, and those that only change its form."""
    graph = heap.graph
    passable = np.zeros(graph.node_count, np.uint8)
    is_form = is_of_types(graph, nodes, heap.rules.form_nodes + heap.rules.leaf_nodes)
    passable[nodes] = np.where(is_form, OPEN, BORDER)
    leaves = edges[is_of_types(graph, heap.sources[edges], heap.rules.leaf_nodes)]
    starts = distinct(graph.indices[leaves[is_among(graph.indices[leaves], weights)]])
    # A node that has saved a parameter refers to it too, but may have got it as any other input.
    banned = np.zeros(graph.edge_count, np.uint8)
    banned[edges[graph.has_trait(graph.indices[edges], Trait.TENSOR)]] = 1
    banned[leaves] = 0
    forms = heap.search(starts, passable, backward=True, banned=banned)
    tops, is_node = forms.nodes[forms.tops()], forms.parents >= 0
    users = WeightUses(heap.sources[forms.border], tops[forms.border_parents])
    return users, WeightUses(forms.nodes[is_node], tops[is_node])


def _uses_of_saved(heap: Heap, edges: Array, weights: Array) -> WeightUses:
    """Find the nodes that have saved a parameter or a view of one. A frozen one has no leaf."""
    graph = heap.graph
    edges = edges[graph.has_trait(graph.indices[edges], Trait.TENSOR)]
    edges = edges[~is_of_types(graph, heap.sources[edges], heap.rules.leaf_nodes)]
    weight_of = np.full(graph.node_count, -1, np.int32)  # of a tensor or a storage

    to_storages = graph.edges_of(weights)
    to_storages = to_storages[heap.memory.is_storage(graph.indices[to_storages])]
    order, bounds = groups(graph.indices[to_storages])
    unshared = to_storages[order[bounds[:-1][np.diff(bounds) == 1]]]
    weight_of[graph.indices[unshared]] = heap.sources[unshared]
    weight_of[weights] = weights

    below = graph.edges_of(distinct(graph.indices[edges]))
    bases = called(graph, below, heap.rules.base_references, UNTRAVERSED, dotted=False)
    for links in (below[heap.memory.is_storage(graph.indices[below])], bases):
        known = links[weight_of[graph.indices[links]] >= 0]
        weight_of[heap.sources[known]] = weight_of[graph.indices[known]]
    edges = edges[weight_of[graph.indices[edges]] >= 0]
    return WeightUses(heap.sources[edges], weight_of[graph.indices[edges]])


def _with_modules(heap: Heap, tree: ModuleTree, uses: WeightUses) -> Anchors:
    """Give each node the innermost module that has all who may have used its parameters so.

    An embedding only looks rows up, so another use of its weight is by a module that is tied to it.
    If there is none, the node is left out.
    """
    graph, weights = heap.graph, distinct(tree.tensors)
    owners = np.array(tree.nodes, np.int32)[tree.owners]
    is_embedding = type_passes(
        graph, owners, TypeColumn.NAME, lambda name: matches(heap.rules.lookup_modules, name)
    )
    # Modules are in preorder, so the lowest and the highest have the ancestor that all have.
    lowest, highest = np.full((2, len(weights)), len(tree.nodes)), np.full((2, len(weights)), -1)
    places = is_embedding.astype(np.int64), positions_in(weights, tree.tensors)
    np.minimum.at(lowest, places, tree.owners)
    np.maximum.at(highest, places, tree.owners)

    at = positions_in(weights, uses.weights)
    is_lookup = is_of_types(graph, uses.nodes, heap.rules.lookup_nodes) & (highest[1, at] >= 0)
    lows, highs = (ends[is_lookup.astype(np.int64), at] for ends in (lowest, highest))
    nodes, used, lows, highs = (each[highs >= 0] for each in (*uses, lows, highs))
    if not len(nodes):
        return Anchors(nodes.astype(np.int32), highs, used)
    order, bounds = groups(nodes)
    starts = bounds[:-1]
    ends = np.minimum.reduceat(lows[order], starts), np.maximum.reduceat(highs[order], starts)
    modules = tree.callers(heap, tree.common_ancestors(*ends))
    return Anchors(
        nodes[order[starts]].astype(np.int32), modules, np.minimum.reduceat(used[order], starts)
    )
