"""Hands a small part of the heap to networkx."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from heapgraph.analysis import naming
from heapgraph.analysis.heap import Heap
from heapgraph.analysis.nodes import Reference, make_node
from heapgraph.analysis.paths import RetainingPath
from heapgraph.graph.search import ids

if TYPE_CHECKING:
    import networkx as nx


class _Builder:
    def __init__(self, heap: Heap, max_nodes: int) -> None:
        import networkx as nx

        self.heap, self.max_nodes = heap, max_nodes
        self.network: nx.MultiDiGraph[int] = nx.MultiDiGraph(truncated=False)

    def has_room_for(self, nodes: Iterable[int]) -> bool:
        new = {node for node in nodes if node not in self.network}
        if len(self.network) + len(new) > self.max_nodes:
            self.network.graph["truncated"] = True
            return False
        for node in new:
            heap = self.heap
            description = naming.describe(heap, node)
            attributes = make_node(heap, node).to_dict() | {"description": description}
            root = naming.root_title(heap, node) if heap.root[node] else None
            self.network.add_node(node, **attributes, root=root)
        return True

    def add(self, reference: Reference, *, on_path: bool = False, cut: bool = False) -> bool:
        source, target = reference.source.id, reference.target.id
        if not self.has_room_for((source, target)):
            return False
        if cut or not self.network.has_edge(source, target, reference._edge):
            self.network.add_edge(
                source, target, reference._edge, name=reference.name, on_path=on_path, cut=cut
            )
        return True


def to_networkx(
    heap: Heap, targets: Sequence[int], paths: Iterable[RetainingPath], max_nodes: int
) -> "nx.MultiDiGraph[int]":
    """The targets, then the paths from their ends, then the nearest referrers of non-hubs."""
    builder = _Builder(heap, max_nodes)
    for target in targets:
        builder.has_room_for([target])
    for path in paths:
        builder.has_room_for([] if path.references else [path._root])
        for reference in reversed(path.references):
            if not builder.add(reference, on_path=True, cut=reference._edge == path._mark):
                return builder.network

    waiting = list(dict.fromkeys([*(t for t in targets if t in builder.network), *builder.network]))
    for node in waiting:  # grows as referrers are added
        edges = heap.links.edges_into(
            ids() if heap.hubs[node] and node not in targets else ids(node)
        )
        for edge in edges[np.asarray(heap.visible[heap.sources[edges]])].tolist():
            reference = Reference(heap, heap.step_ending_in(edge))
            is_new = reference.source.id not in builder.network
            if not builder.add(reference):
                return builder.network
            waiting += [reference.source.id] * is_new
    return builder.network
