"""Finds the path that owns each storage, and from it the storage's role."""

import numpy as np

from heapgraph.analysis.index.fingerprints import SILENT
from heapgraph.analysis.index.heap import Heap, Tier
from heapgraph.analysis.index.tensors import (
    edges_to_storages,
    gradient_edges,
    model_parts,
    parameters,
    storages_of,
)
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph.schema import Array, Kind, Trait, kinds
from heapgraph.graph.search import Tree
from heapgraph.graph.sets import appended, distinct, is_among
from heapgraph.libraries.table import Role, StoragePaths


def owning_paths(heap: Heap) -> Array:
    """Return paths like `Heap.via`, except that a model's tensors are reached through the model.

    The shortest path to a parameter is often through the optimizer, a state dict or a graph.
    """
    graph = heap.graph
    models = graph.nodes_with(Trait.MODEL)
    parts, _ = model_parts(graph, models[heap.is_rooted[models]])
    parts = parts[graph.has_trait(graph.indices[parts], Trait.MODEL | Trait.TENSOR)]
    grads = gradient_edges(heap, heap.memory.tensor_nodes)
    owned = graph.indices[np.concatenate([parts, grads])]
    memory = edges_to_storages(heap, owned[graph.has_trait(owned, Trait.TENSOR)])
    owning = np.concatenate([parts, grads, memory])

    into_graphs = heap.links.edges_into(graph.nodes_with(Trait.AUTOGRAD))
    into_graphs = into_graphs[~graph.has_trait(heap.sources[into_graphs], Trait.AUTOGRAD)]
    # A pool belongs to its graph, and not to the tensors in it.
    pools = graph.nodes_with(Trait.POOL)
    into_graphs = appended(
        into_graphs, heap.links.edges_into(pools[~heap.memory.is_storage(pools)])
    )
    if not len(owning) and not len(into_graphs):
        return heap.via
    deferred = np.zeros(graph.edge_count, np.uint8)
    deferred[heap.links.edges_into(distinct(graph.indices[owning]))] = 1
    deferred[into_graphs] = 1
    deferred[owning] = 0
    forest = heap.grow_forest(deferred, part := heap.above_storages)
    forest.grow(heap.cycle_roots, Tier.UNROOTED, deferred=deferred)
    if part is None:
        return forest.via
    via = heap.via.copy()
    via[part] = forest.via[part]
    return via


def roles(heap: Heap, tree: Tree, tokens: Array, at: Array) -> tuple[Array, Array]:
    """Return the role of the storage at each tree position `at`, and its holder's position."""
    paths, rules = _storage_paths(heap, tree, tokens, at), heap.rules.roles
    conditions = [rule.applies(paths) for rule in rules]
    return (
        np.select(conditions, [rule.role for rule in rules], Role.PLAIN),
        np.select(conditions, [rule.holder(paths) for rule in rules], paths.tensor),
    )


def _storage_paths(heap: Heap, tree: Tree, tokens: Array, at: Array) -> StoragePaths:
    """Gather the facts about each storage's path that the libraries' role rules ask for."""
    graph = heap.graph

    def outermost(traits: int) -> Array:
        """Find the position nearest the root on each storage's path with such a trait."""
        return marked_ancestors(tree.parents, graph.has_trait(tree.nodes, traits), True)[at]

    def is_reached_by(positions: Array, kind: Kind) -> Array:
        edges = tree.via[positions]
        result: Array = edges >= 0
        result[result] = graph.is_kind(edges[result], kinds(kind))
        return result

    weights, storages = parameters(heap), tree.nodes[at]
    gradients = graph.indices[gradient_edges(heap, weights)]
    last_named = marked_ancestors(tree.parents, tokens != SILENT, False)
    tensor, function = last_named[at], outermost(Trait.AUTOGRAD)
    above = np.maximum(tree.parents[tensor], 0)
    return StoragePaths(
        tensor=tensor,
        above_tensor=above,
        model=outermost(Trait.MODEL),
        optimizer=outermost(Trait.OPTIMIZER),
        graph_output=np.where(function >= 0, last_named[function], -1),
        in_graph=function >= 0,
        is_gradient=is_among(storages, storages_of(heap, gradients))
        | is_reached_by(tensor, Kind.NATIVE_ATTRIBUTE) & (function < 0),
        is_parameter=is_among(storages, storages_of(heap, weights)),
        is_model_part=is_reached_by(above, Kind.PARTS),
    )
