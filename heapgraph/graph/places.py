"""Finds nodes by the names that code has for them: a module, and then attributes."""

from collections.abc import Collection, Iterable

import numpy as np

from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import (
    KIND_BITS,
    NAMESPACES,
    WITH_TEXT,
    Array,
    DescriptorColumn,
    Kind,
    Trait,
    kinds,
)
from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct

NAMED = WITH_TEXT - kinds(Kind.INTERNAL, Kind.NAMESPACE, Kind.PARTS, Kind.NATIVE)
FEW_TEXTS = 8  # which are quicker to compare whole than byte by byte
MAX_STEP_EDGES = 10  # in edges; the deepest plumbing is a context's tree of variables


def is_text(graph: Graph, texts: Array, wanted: str) -> Array:
    """Return whether each of some text ids stands for the string `wanted`."""
    raw, starts = wanted.encode("utf-8", "surrogatepass"), graph.text_ends[texts]
    left = np.flatnonzero(graph.text_ends[texts + 1] - starts == len(raw))
    for at, byte in enumerate(raw):
        if len(left) <= FEW_TEXTS:
            break
        left = left[graph.text[starts[left] + at] == byte]
    found = np.zeros(len(texts), bool)
    found[left] = len(left) > FEW_TEXTS or [
        graph.text[start : start + len(raw)].tobytes() == raw for start in starts[left].tolist()
    ]
    return found


def labelled(graph: Graph, nodes: Array, label: str) -> Array:
    """Return those of the nodes that have this label, such as a module's name."""
    texts = graph.descriptors[graph.descriptor[nodes], DescriptorColumn.LABEL]
    found: Array = nodes[is_text(graph, texts, label)]
    return found


def called(
    graph: Graph, edges: Array, names: Collection[str], among: int = NAMED, *, dotted: bool = True
) -> Array:
    """Return the edges that have one of these names, or if `dotted` also ".name"."""
    edges = edges[graph.is_kind(edges, among & WITH_TEXT)]
    texts, is_called = graph.names[edges] >> KIND_BITS, np.zeros(len(edges), bool)
    for name in [*names, *(f".{name}" for name in names if dotted)]:
        is_called |= is_text(graph, texts, name)
    found: Array = edges[is_called]
    return found


def steps_from(graph: Graph, nodes: Array) -> Array:
    """Return the edges that are these nodes' attributes, variables and entries.

    It looks through the plumbing between, such as an instance's dict or a closure's cell.
    """
    found = [ids()]
    for _ in range(MAX_STEP_EDGES):
        edges = graph.edges_of(nodes)
        folded = graph.is_kind(edges, NAMESPACES)
        folded |= graph.has_trait(graph.indices[edges], Trait.PLUMBING)
        found.append(edges[~folded])
        if not len(nodes := distinct(graph.indices[edges[folded]])):
            break
    return np.concatenate(found)


def follow(graph: Graph, nodes: Array, names: Iterable[str]) -> Array:
    """Follow a chain of attribute names from some nodes, and return the nodes at its end."""
    for name in names:
        nodes = distinct(graph.indices[called(graph, steps_from(graph, nodes), [name])])
    return nodes
