"""Which tensors are parameters and gradients, which models own them, and what memory they have."""

import numpy as np

from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.memory import ARRAYS
from heapgraph.analysis.index.plumbing import is_plumbing
from heapgraph.graph.arrays import Graph
from heapgraph.graph.places import called, steps_from
from heapgraph.graph.schema import Array, Kind, Trait, kinds
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, distinct, is_among

HAS_MEMORY = ARRAYS | Trait.STORAGE_HANDLE
MAX_WRAPPING = 8
WRAPS = kinds(Kind.NATIVE, Kind.ATTRIBUTE, Kind.NAMESPACE, Kind.KEY)
MAX_NESTING = 32  # of models in one another
MAX_REFERRERS = 1000  # of one tensor, among which its model is looked for


def edges_to_storages(heap: Heap, tensors: Array) -> Array:
    """Find the edges from tensors or arrays down to their storages, through any wrappers."""
    graph, layer, found = heap.graph, tensors, [ids()]
    for _ in range(MAX_WRAPPING):
        edges = graph.edges_of(layer)
        edges = edges[graph.is_kind(edges, WRAPS)]
        direct = edges[heap.memory.is_storage(graph.indices[edges])]
        edges = edges[~is_among(heap.sources[edges], heap.sources[direct])]
        inner = graph.indices[edges]
        edges = edges[graph.has_trait(inner, ARRAYS | Trait.CAPSULE) | is_plumbing(graph, inner)]
        found += [direct, edges]
        if not len(layer := distinct(graph.indices[edges])):
            break
    return np.concatenate(found)


def storages_of(heap: Heap, tensors: Array) -> Array:
    """Return the storage nodes under some tensors or arrays, in ascending order."""
    below = heap.graph.indices[edges_to_storages(heap, tensors)]
    return distinct(below[heap.memory.is_storage(below)])


def parameters(heap: Heap) -> Array:
    """Find the tensors that are parameters, by their type or by a library's marker attribute."""
    graph, tensors = heap.graph, heap.graph.nodes_with(Trait.TENSOR)
    marked = heap.sources[called(graph, steps_from(graph, tensors), heap.rules.parameter_marks)]
    above = heap.sources[heap.links.edges_into(marked[is_plumbing(graph, marked)])]
    found = distinct(tensors[graph.has_trait(tensors, Trait.PARAMETER)], marked, above)
    result: Array = found[graph.has_trait(found, Trait.TENSOR)]
    return result


def gradient_edges(heap: Heap, tensors: Array) -> Array:
    """Return the edges from some tensors to their gradients."""
    edges = heap.graph.edges_of(tensors)
    found: Array = edges[heap.graph.is_kind(edges, kinds(Kind.NATIVE_ATTRIBUTE))]
    return found


def has_autograd_graph(heap: Heap, node: int) -> bool:
    """Tell whether a node refers directly to an autograd node, as a computed tensor does."""
    graph = heap.graph
    referents = graph.indices[graph.indptr[node] : graph.indptr[node + 1]]
    return bool(graph.has_trait(referents, Trait.AUTOGRAD).any())


def edges_with_owners(graph: Graph, nodes: Array, owners: Array) -> tuple[Array, Array]:
    """Return the edges out of `nodes`, and for each edge its source's entry in `owners`."""
    return graph.edges_of(nodes), np.repeat(owners, graph.indptr[nodes + 1] - graph.indptr[nodes])


def model_parts(graph: Graph, models: Array) -> tuple[Array, Array]:
    """Find the edges to models' submodules, parameters and buffers, and the model of each edge."""
    edges, owners = edges_with_owners(graph, models, models)
    is_namespace = graph.is_kind(edges, kinds(Kind.NAMESPACE))
    inner = edges_with_owners(graph, graph.indices[edges[is_namespace]], owners[is_namespace])
    edges, owners = appended(edges, inner[0]), appended(owners, inner[1])
    is_parts = graph.is_kind(edges, kinds(Kind.PARTS))
    edges, owners = edges_with_owners(graph, graph.indices[edges[is_parts]], owners[is_parts])
    is_named = graph.is_kind(edges, kinds(Kind.KEY))
    return edges[is_named], owners[is_named]


def are_parts(heap: Heap, edges: Array) -> Array:
    """Tell for each edge whether it registers a submodule, parameter or buffer with a model."""
    above = heap.via[heap.sources[edges]]
    result: Array = (above >= 0) & heap.graph.is_kind(edges, kinds(Kind.KEY))
    result[result] = heap.graph.is_kind(above[result], kinds(Kind.PARTS))
    return result


def name_in_model(heap: Heap, node: int) -> str:
    """Return a tensor's name as its outermost model's `named_parameters()` gives it, or ""."""
    graph, names = heap.graph, list[str]()
    while len(names) < MAX_NESTING:
        edges = heap.links.edges_into(ids(node), MAX_REFERRERS)
        if not len(edges := edges[are_parts(heap, edges)]):
            break
        names.insert(0, graph.string(graph.payload(edges[0])))
        node = int(heap.sources[heap.via[heap.sources[edges[0]]]])
        if is_plumbing(graph, node) and heap.via[node] >= 0:
            node = int(heap.sources[heap.via[node]])
    return ".".join(names)
