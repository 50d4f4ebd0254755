"""Hands the neighbourhood of some nodes to networkx."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from heapgraph.analysis.index import naming
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.paths.nodes import make_node, reference_ending_in
from heapgraph.analysis.paths.pictures import box
from heapgraph.analysis.retainers.explain import retainers
from heapgraph.graph.search import ids
from heapgraph.results.base import details_of
from heapgraph.results.nodes import Reference
from heapgraph.results.path import RetainingPath
from heapgraph.results.picture import Arrow, Picture

if TYPE_CHECKING:
    import networkx as nx

MAX_TARGETS_WITH_PATHS = 100


class _NetworkxBuilder:
    """Adds to a graph, up to `max_nodes`. Each method returns False if something did not fit."""

    def __init__(self, heap: Heap, max_nodes: int) -> None:
        import networkx as nx

        self._heap, self._max_nodes = heap, max_nodes
        self.graph: nx.MultiDiGraph[int] = nx.MultiDiGraph(truncated=False)

    def add_nodes(self, nodes: Iterable[int]) -> bool:
        heap, new = self._heap, {node for node in nodes if node not in self.graph}
        if len(self.graph) + len(new) > self._max_nodes:
            self.graph.graph["truncated"] = True
            return False
        for node in new:
            fields, description = make_node(heap, node).to_dict(), str(naming.describe(heap, node))
            root = naming.root_title(heap, node) if heap.root[node] else None
            self.graph.add_node(node, **fields, description=description, root=root)
        return True

    def add_edge(self, reference: Reference, *, on_path: bool = False, cut: bool = False) -> bool:
        source, target, edge = reference.source.id, reference.target.id, details_of(reference).edge
        if not self.add_nodes((source, target)):
            return False
        if cut or not self.graph.has_edge(source, target, edge):
            self.graph.add_edge(source, target, edge, name=reference.name, on_path=on_path, cut=cut)
        return True

    def add_path(self, path: RetainingPath) -> bool:
        """Add a path from its end, so that what is cut off is far from the target."""
        if not path.references:
            self.add_nodes([path.root.id])
        return all(
            self.add_edge(reference, on_path=True, cut=reference == path.marked)
            for reference in reversed(path.references)
        )


def to_networkx(heap: Heap, targets: Sequence[int], max_nodes: int) -> "nx.MultiDiGraph[int]":
    """Build a graph of the targets, their paths, and then their nearest referrers, up to hubs."""
    builder = _NetworkxBuilder(heap, max_nodes)
    graph = builder.graph
    for target in targets:
        builder.add_nodes([target])
    for target in targets[:MAX_TARGETS_WITH_PATHS]:
        if not all(map(builder.add_path, retainers(heap, ids(target)).paths)):
            return graph

    waiting = list(dict.fromkeys([*(target for target in targets if target in graph), *graph]))
    for node in waiting:  # grows as referrers are added
        if heap.hubs[node] and node not in targets:
            continue
        edges = heap.links.edges_into(ids(node))
        for edge in edges[heap.visible[heap.sources[edges]]].tolist():
            reference = reference_ending_in(heap, edge)
            if reference.source.id not in graph:
                waiting.append(reference.source.id)
            if not builder.add_edge(reference):
                return graph
    return graph


def picture_of(heap: Heap, graph: "nx.MultiDiGraph[int]") -> Picture:
    """Convert a graph that `to_networkx` made into boxes and arrows."""
    arrows = [
        Arrow(a, b, edge["name"], "cut" if edge["cut"] else "path" if edge["on_path"] else "other")
        for a, b, edge in graph.edges(data=True)
    ]
    return Picture({node: box(heap, node) for node in graph}, arrows, graph.graph["truncated"])
