"""Finds the module that defines each class and function that several modules name."""

import numpy as np

from heapgraph.graph.arrays import Graph
from heapgraph.graph.places import called, is_text
from heapgraph.graph.schema import Array, Kind, Trait, TypeColumn, kinds
from heapgraph.graph.sets import appended, distinct, is_among


def _edges_with_sources(graph: Graph, nodes: Array, sources: Array) -> tuple[Array, Array]:
    """Return the edges out of `nodes`, and for each edge its node's entry in `sources`."""
    return graph.edges_of(nodes), np.repeat(sources, graph.indptr[nodes + 1] - graph.indptr[nodes])


def _module_names(graph: Graph, nodes: Array, names: Array) -> tuple[Array, Array]:
    """Return those of `nodes` whose `__module__` is one of the strings `names`, and that string."""
    edges, owners = _edges_with_sources(graph, nodes, nodes)
    is_dict = graph.is_kind(edges, kinds(Kind.NAMESPACE)) & ~graph.has_trait(owners, Trait.FUNCTION)
    inner = _edges_with_sources(graph, graph.indices[edges[is_dict]], owners[is_dict])
    edges, owners = appended(edges, inner[0]), appended(owners, inner[1])
    is_name = np.zeros(graph.node_count, bool)
    is_name[names] = True
    is_wanted = is_name[graph.indices[edges]]
    edges, owners = edges[is_wanted], owners[is_wanted]
    is_wanted = is_among(edges, called(graph, edges, ["__module__"], dotted=False))
    return owners[is_wanted], graph.indices[edges[is_wanted]]


def _shared_definitions(graph: Graph, edges: Array, wrappers: tuple[str, ...]) -> Array:
    """Return a mask of the edges that lead to a class or a function which another leads to too."""
    is_defined = graph.types[:, TypeColumn.TRAITS] & (Trait.CLASS | Trait.FUNCTION) != 0
    for name in wrappers:
        is_defined |= is_text(graph, graph.types[:, TypeColumn.NAME], name)
    targets = graph.indices[edges]
    found: Array = is_defined[graph.type_of(targets)]
    _, which, counts = np.unique(targets[found], return_inverse=True, return_counts=True)
    found[found] = counts[which] > 1
    return found


def home_edges(graph: Graph, namespaces: Array, wrappers: tuple[str, ...]) -> Array:
    """Find the edges by which modules name their own classes and functions that others import.

    `namespaces` are those of all modules, and `wrappers` the types that stand for a function. The
    `__module__` of a definition is the very string that is its module's `__name__`.
    """
    namespaces = namespaces[graph.indptr[namespaces + 1] - graph.indptr[namespaces] > 1]
    firsts = graph.indptr[namespaces] + 1  # the value after the first key
    is_named = is_among(firsts, called(graph, firsts, ["__name__"], dotted=False))
    names = graph.indices[firsts[is_named]]
    edges, own_names = _edges_with_sources(graph, namespaces[is_named], names)
    is_shared = _shared_definitions(graph, edges, wrappers)
    edges, own_names = edges[is_shared], own_names[is_shared]

    nodes, module_names = _module_names(graph, distinct(graph.indices[edges]), names)
    module_name = np.zeros(graph.node_count, np.int32)
    module_name[nodes] = module_names + 1  # so that 0 is none
    edges = edges[module_name[graph.indices[edges]] == own_names + 1]
    found: Array = edges[np.unique(graph.indices[edges], return_index=True)[1]]
    return found
