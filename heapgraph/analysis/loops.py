"""Finds the loop that keeps something alive, and the reference of it to drop."""

from itertools import pairwise

import numpy as np

from heapgraph.analysis.cut import Aftermath
from heapgraph.analysis.heap import Heap
from heapgraph.analysis.paths import RetainingPath
from heapgraph.graph._reach import Links
from heapgraph.graph.schema import ENTRIES, Array, Flag
from heapgraph.graph.search import Flood, Subgraph, ids
from heapgraph.graph.sets import distinct, is_among

MOST_COMPARED = 300  # nodes among which networkx looks for the loop that reads shortest


class Component:
    """Nodes that all reach one another."""

    def __init__(self, heap: Heap, nodes: Array, banned: Array | None = None) -> None:
        self.heap, self.region = heap, Subgraph(heap.graph, nodes, banned)

    def loop_near(self, node: int) -> Array:
        """The edges of the shortest loop through a node, starting at a telling object.

        If the collector is blind to an edge of the component, the loop runs through that instead:
        it is why the component stays.
        """
        region = self.region
        start = int(region.local(ids(node))[0])
        if not region.opaque.any():
            return self._loop(region.targets == start, node)
        nearest = self._search(start).positions(region.sources[region.opaque]).argmin()
        return self.loop_through(int(region.edges[region.opaque][nearest]), node)

    def loop_through(self, edge: int, near: int) -> Array:
        return self._loop(self.region.edges == edge, near)

    def _loop(self, closers: Array, node: int) -> Array:
        region, heap = self.region, self.heap
        loop = region.edges[
            self._shortest(int(region.targets[closers][0]), np.flatnonzero(closers))
        ]
        owners = heap.sources[loop]
        behind = (int(np.argmax(owners == node)) - np.arange(len(loop))) % len(loop)
        return np.roll(loop, -int(np.lexsort((behind, heap.dullness(owners)))[0]))

    def _search(self, start: int) -> Flood:
        region = self.region
        links = Links(region.indptr, region.targets, self.heap.graph.names[region.edges])
        return Flood(*links.flood(ids(start), np.ones(len(region.nodes), np.uint8), False))

    def _shortest(self, start: int, closers: Array) -> Array:
        region, search = self.region, self._search(start)
        positions = search.positions(region.sources[closers])
        last = int(positions.argmin())
        loop = np.append(search.edges_from(int(positions[last]))[::-1], closers[last])
        if len(region.edges) == len(region.nodes) or len(loop) > MOST_COMPARED:
            return loop
        near = distinct(search.nodes[:MOST_COMPARED], region.sources[loop])
        among = is_among(region.sources, near) & is_among(region.targets, near)
        return self._fewest_steps(
            start, distinct(np.flatnonzero(among & (region.targets != start)), closers)
        )

    def _fewest_steps(self, start: int, edges: Array) -> Array:
        """Plumbing is not shown, so the loop with the fewest edges need not read the shortest."""
        import networkx as nx

        region, end = self.region, -1
        network: nx.DiGraph[int] = nx.DiGraph()
        weights = np.where(self.heap.passes_through(region.edges[edges]), 1, 100)
        for edge, weight in zip(edges.tolist()[::-1], weights.tolist()[::-1], strict=True):
            source, target = int(region.sources[edge]), int(region.targets[edge])
            network.add_edge(source, end if target == start else target, edge=edge, weight=weight)
        way = nx.shortest_path(network, start, end, weight="weight")
        return ids(*(network[a][b]["edge"] for a, b in pairwise(way)))

    def alike(self, edge: int) -> Array:
        """The component's edges that play the same part as this one, such as every `.parent`."""
        heap, graph, edges = self.heap, self.heap.graph, self.region.edges
        source = heap.sources[edge]
        if graph.is_kind(edge, ENTRIES) and not heap.is_plumbing(source):
            same = heap.sources[edges] == source
        else:
            same = graph.names[edges] == graph.names[edge]
            same &= graph.type_of(heap.sources[edges]) == graph.type_of(source)
        found: Array = edges[same]
        return found


def component_of(heap: Heap, region: Subgraph, node: int, banned: Array | None = None) -> Component:
    number = region.component[region.local(ids(node))[0]]
    return Component(heap, region.nodes[region.component == number], banned)


def loop_path(
    heap: Heap, loop: Array, toward: Flood, mark: int | None, count: int = 1
) -> RetainingPath:
    """The loop, then the way from its start to what `toward` was searched back from."""
    start = int(heap.sources[loop[0]])
    position = int(toward.positions(ids(start))[0])
    way = toward.edges_from(position) if position >= 0 else ids()
    edges = np.concatenate([loop, way])
    return RetainingPath(heap, start, edges, count=count, mark=mark, loop_length=len(loop))


def with_loop(heap: Heap, path: RetainingPath) -> RetainingPath:
    """A path from a node of a cycle, after the loop that keeps that node."""
    component = component_of(heap, heap.unrooted, path._root)
    if not len(component.region.edges):
        return path
    loop = component._loop(
        component.region.nodes[component.region.targets] == path._root, path._root
    )
    loop = np.roll(loop, -int(np.argmax(heap.sources[loop] == path._root)))
    edges = np.concatenate([loop, path._edges])
    return RetainingPath(
        heap, path._root, edges, count=path.count, mark=path._mark, loop_length=len(loop)
    )


def keeping_loop(
    after: Aftermath, targets: Array, collections: int
) -> tuple[Component, Array] | None:
    """The nearest loop because of which a loose target outlives so many collections."""
    heap = after.heap
    holders = heap.flood(targets, after.loose, backward=True, banned=after.banned).nodes
    staying = holders[~after.frees(holders, collections)]
    region = Subgraph(heap.graph, staying, after.banned)
    looping = region.in_loop
    frozen = heap.graph.flags[region.nodes[region.sources]] & Flag.FROZEN != 0
    if collections and (unseen := looping & (region.opaque | frozen)).any():
        looping = unseen
    if not looping.any():
        return None
    guilty = is_among(region.component, region.component[region.sources[looping]])
    node = int(staying[is_among(staying, region.nodes[guilty]).argmax()])
    component = component_of(heap, region, node, after.banned)
    return component, component.loop_near(node)
