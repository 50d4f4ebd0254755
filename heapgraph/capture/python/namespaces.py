"""Marks the dicts whose keys the user writes as attributes, though they are no `__dict__`."""

import numpy as np

from heapgraph.capture.builder import GraphBuilder
from heapgraph.graph.schema import KEYED, KIND_BITS, KIND_MASK, Flag, Kind, Trait, kinds
from heapgraph.graph.sets import appended, distinct, is_among


def mark_model_parts(builder: GraphBuilder, attributes: list[str]) -> None:
    """Mark the dicts in which models keep their parts, so that paths read `model.head.bias`."""
    graph = builder.view()
    edges = graph.edges_of(graph.nodes_with(Trait.MODEL))
    dicts = graph.indices[edges[graph.is_kind(edges, kinds(Kind.NAMESPACE))]]
    edges = np.concatenate([edges, graph.edges_of(dicts)])
    edges = edges[graph.is_kind(edges, kinds(Kind.KEY, Kind.ATTRIBUTE))]
    texts = graph.names[edges] >> KIND_BITS
    wanted = [text for text in distinct(texts) if graph.string(text) in attributes]
    edges = edges[is_among(texts, wanted) & (graph.length_of(graph.indices[edges]) >= 0)]
    graph.names[edges] = graph.names[edges] & ~np.uint32(KIND_MASK) | np.uint32(Kind.PARTS)
    graph.flags[graph.indices[edges]] |= Flag.NAMESPACE


def mark_thread_locals(builder: GraphBuilder) -> None:
    """Mark the dict of attributes that a `threading.local` keeps for each thread."""
    graph = builder.view()
    edges = graph.edges_of(graph.nodes_with(Trait.THREAD_LOCAL))
    edges = edges[graph.is_kind(edges, kinds(Kind.INTERNAL))]
    for edge in edges[graph.has_trait(graph.indices[edges], Trait.CONTAINER)]:
        entries = graph.edges_of(graph.indices[edge : edge + 1])
        entries = entries[graph.is_kind(entries, KEYED)]
        if len(entries) and graph.is_kind(entries, kinds(Kind.KEY_OBJECT)).all():
            folded = appended(entries, edge)
            graph.names[folded] = builder.name(Kind.NAMESPACE, "per thread")
            graph.flags[graph.indices[folded]] |= Flag.NAMESPACE
