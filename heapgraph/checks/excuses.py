"""The references that no_leaks() does not count as keeping anything."""

import numpy as np

from heapgraph.analysis.heap import MOST_PLUMBING, Heap
from heapgraph.graph.schema import KIND_BITS, WITH_TEXT, Array, Kind, Trait, kinds
from heapgraph.graph.sets import distinct, is_among

NAMED = WITH_TEXT - kinds(Kind.INTERNAL, Kind.NAMESPACE, Kind.PARTS, Kind.NATIVE)
CONTAINER_DEPTH = 4  # of an optimizer's param_groups[0]["params"][0]


def _steps_from(heap: Heap, nodes: Array) -> Array:
    """The edges that are these nodes' attributes, variables and entries, past any plumbing."""
    graph, found = heap.graph, [np.empty(0, np.int32)]
    for _ in range(MOST_PLUMBING):
        edges = graph.edges_of(nodes)
        folded = heap.passes_through(edges)
        found.append(edges[~folded])
        nodes = distinct(graph.indices[edges[folded]])
    return np.concatenate(found)


def _called(heap: Heap, edges: Array, name: str) -> Array:
    graph = heap.graph
    edges = edges[graph.is_kind(edges, NAMED)]
    texts = graph.names[edges] >> KIND_BITS
    candidates = distinct(texts)
    length = graph.text_ends[candidates + 1] - graph.text_ends[candidates]
    candidates = candidates[(length - len(name.encode())) >> 1 == 0]  # with a dot or without
    wanted = [text for text in candidates.tolist() if graph.string(text) in (name, f".{name}")]
    found: Array = edges[is_among(texts, wanted)]
    return found


def tensor_variables(heap: Heap, frame: int) -> Array:
    """A frame's variables that are tensors or arrays. At module level those are the globals."""
    graph = heap.graph
    edges = _steps_from(heap, np.array([frame], np.int32))
    edges = edges[graph.is_kind(edges, NAMED)]
    found: Array = edges[graph.has_trait(graph.indices[edges], Trait.TENSOR | Trait.ARRAY)]
    return found


def training_state(heap: Heap) -> Array:
    """Optimizers' `state`, and the `.grad` of parameters and of whatever else they optimize."""
    graph = heap.graph
    attributes = _steps_from(heap, graph.nodes_with(Trait.OPTIMIZER))
    layer = graph.indices[_called(heap, attributes, "param_groups")]
    parameters = [graph.nodes_with(Trait.PARAMETER)]
    for _ in range(CONTAINER_DEPTH):
        parameters.append(layer[graph.has_trait(layer, Trait.TENSOR)])
        layer = graph.indices[graph.edges_of(layer[graph.has_trait(layer, Trait.CONTAINER)])]
    gradients = graph.edges_of(distinct(*parameters))
    gradients = gradients[graph.is_kind(gradients, kinds(Kind.NATIVE_ATTRIBUTE))]
    return np.concatenate([gradients, _called(heap, attributes, "state")])


def named(heap: Heap, dotted: str) -> Array:
    """The variables, attributes and string keys with a name such as `cache` or `trainer.cache`."""
    graph = heap.graph
    first, *others = dotted.lstrip(".").split(".")
    edges = _called(heap, np.arange(graph.edge_count, dtype=np.int32), first)
    for name in others:
        edges = _called(heap, _steps_from(heap, distinct(graph.indices[edges])), name)
    return edges
