"""Finds paths that say more than the shortest: through a weight's model, or to the most memory."""

from heapgraph.analysis.index.dropping import AfterDrop
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.memory import ARRAYS
from heapgraph.analysis.index.tensors import are_parts, edges_to_storages, gradient_edges
from heapgraph.analysis.paths.bulk import bulk_of
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.search import SearchTree
from heapgraph.graph.sets import distinct, is_among


def _owning_edges(heap: Heap, nodes: Array) -> Array:
    """Find the edges by which models own the tensors among `nodes`."""
    edges = heap.links.edges_into(nodes[heap.graph.has_trait(nodes, Trait.TENSOR)])
    return edges[are_parts(heap, edges)]


def via_models(after: AfterDrop, nodes: Array) -> Array:
    """Return `after.via`, changed so that paths to `nodes` reach a weight through its model."""
    heap = after.heap
    tree, _ = heap.path_tree(nodes, after.via)
    edges = _owning_edges(heap, tree.nodes)
    edges = edges[~after.is_unrooted[heap.sources[edges]] & heap.is_rooted[heap.sources[edges]]]
    edges = edges[after.banned[edges] == 0]
    already_so = heap.graph.indices[edges[is_among(edges, tree.via)]]
    edges = edges[~is_among(heap.graph.indices[edges], already_so)]
    if not len(edges):
        return after.via
    # A model may itself be reached through its weight, by a hook.
    above, _ = heap.path_tree(heap.sources[edges], after.via)
    edges = edges[~is_among(heap.graph.indices[edges], above.nodes)]
    via = after.via.copy()
    via[heap.graph.indices[edges]] = edges
    return via


def _toward_models(heap: Heap, toward: SearchTree, banned: Array) -> SearchTree | None:
    """Repeat a backward search, going from each weight only to its model; None without weights."""
    graph = heap.graph
    if not len(owning := _owning_edges(heap, toward.nodes)):
        return None
    weights = distinct(graph.indices[owning])
    gradients = gradient_edges(heap, weights)
    tensors = distinct(weights, graph.indices[gradients])
    to_storages = edges_to_storages(heap, tensors[graph.has_trait(tensors, ARRAYS)])
    owning = distinct(owning, gradients, to_storages)
    others = heap.links.edges_into(distinct(graph.indices[owning]))
    banned = banned.copy()
    banned[others[~is_among(others, owning)]] = 1
    seeds = toward.nodes[toward.parents < 0]
    return heap.search(seeds, heap.is_rooted, backward=True, banned=banned)


def better_searches(heap: Heap, toward: SearchTree, banned: Array) -> list[SearchTree]:
    """Make the backward searches whose paths explain more than those of `toward`, best first."""
    seeds, found = toward.nodes[toward.parents < 0], [toward]
    storages = seeds[heap.memory.is_storage(seeds)]
    if len(bulk := bulk_of(heap, storages)) < len(storages):
        found.insert(0, heap.search(bulk, heap.is_rooted, backward=True, banned=banned))
    ranked = [each for search in found for each in (_toward_models(heap, search, banned), search)]
    return [search for search in ranked[:-1] if search is not None]
