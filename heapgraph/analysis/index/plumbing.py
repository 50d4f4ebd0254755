"""Plumbing: the objects that Python code never names, such as an instance's dict or a cell."""

from typing import Any

from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import NAMESPACES, Flag, Trait


def is_plumbing(graph: Graph, nodes: Any) -> Any:
    """Tell for each node whether code never names it, as with an instance's dict or a cell."""
    return (graph.flags[nodes] & Flag.NAMESPACE != 0) | graph.has_trait(nodes, Trait.PLUMBING)


def enters_plumbing(graph: Graph, edges: Any) -> Any:
    """Tell for each edge whether it leads to an object that code never names, such as a cell."""
    return graph.is_kind(edges, NAMESPACES) | graph.has_trait(graph.indices[edges], Trait.PLUMBING)
