"""Finds a loop, one closed path, by which to show a cycle and to break it."""

from dataclasses import replace

import numpy as np

from heapgraph.analysis.index.dropping import AfterDrop
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.plumbing import enters_plumbing
from heapgraph.analysis.index.small_graphs import AnswerGraph, lightest_loop
from heapgraph.analysis.index.starts import start_keys
from heapgraph.analysis.index.steps import are_entries
from heapgraph.analysis.paths.ownership import back_links
from heapgraph.analysis.paths.path import Path
from heapgraph.graph._reach import Links
from heapgraph.graph.schema import KIND_MASK, Array, Flag
from heapgraph.graph.search import SearchTree, Subgraph, Tree, ids
from heapgraph.graph.sets import appended, combined, distinct, is_among

MAX_COMPARED = 300  # nodes among which networkx looks for the loop that reads shortest
PLUMBING_WEIGHT, STEP_WEIGHT = 1, 100


class CycleGraph:
    """The subgraph of one cycle: nodes that all reach one another."""

    def __init__(self, heap: Heap, nodes: Array, banned: Array | None = None) -> None:
        self.heap, self.region = heap, Subgraph(heap.graph, nodes, banned)

    @classmethod
    def around(
        cls, heap: Heap, region: Subgraph, node: int, banned: Array | None = None
    ) -> "CycleGraph":
        """Build the strongly connected component of `region` that contains `node`."""
        number = region.component[region.local(ids(node))[0]]
        return cls(heap, region.nodes[region.component == number], banned)

    def loop_near(self, node: int) -> Array:
        """Return the edges of the loop that best explains why a node is not freed.

        That is the shortest through the node, unless the collector is blind to an edge of the
        cycle. Then it is the shortest through the nearest such edge.
        """
        region = self.region
        if not region.opaque.any():
            return self.loop_through_node(node)
        search = self._search(int(region.local(ids(node))[0]))
        nearest = search.positions(region.sources[region.opaque]).argmin()
        return self.loop_through_edge(int(region.edges[region.opaque][nearest]), node)

    def loop_through_node(self, node: int) -> Array:
        return self._loop(self.region.nodes[self.region.targets] == node, node)

    def loop_through_edge(self, edge: int, near: int) -> Array:
        return self._loop(self.region.edges == edge, near)

    def _loop(self, is_closer: Array, near: int) -> Array:
        """Find the shortest loop that ends in an edge of the mask `is_closer`, all to one node.

        It is turned to start at its owner, or else at the best object. Of equally good ones, that
        is the last before `near`.
        """
        region, heap = self.region, self.heap
        closers = np.flatnonzero(is_closer)
        loop = region.edges[self._shortest(int(region.targets[closers[0]]), closers)]
        owners = heap.sources[loop]
        behind = (int(np.argmax(owners == near)) - np.arange(len(loop))) % len(loop)
        is_part = ~is_among(owners, [heap.graph.indices[e[-1]] for e, _ in back_links(heap, loop)])
        keys = start_keys(heap.graph, owners, heap.known_packages)
        best = np.lexsort((behind, keys, is_part))[0]
        return np.roll(loop, -int(best))

    def _search(self, start: int) -> SearchTree:
        """Search the cycle breadth first from one of its nodes, in the subgraph's numbering."""
        region = self.region
        links = Links(region.indptr, region.targets, self.heap.graph.names[region.edges])
        return SearchTree(*links.search(ids(start), np.ones(len(region.nodes), np.uint8), False))

    def _shortest(self, start: int, closers: Array) -> Array:
        """Find the loop from `start` that has the fewest printed steps, ending in one of `closers`.

        Plumbing is not printed, so that loop need not have the fewest edges. The one that has
        serves for a plain ring, and where it is too long to compare.
        """
        region, search = self.region, self._search(start)
        positions = search.positions(region.sources[closers])
        last = int(positions.argmin())
        loop = appended(search.edges_from(int(positions[last]))[::-1], closers[last])
        if len(region.edges) == len(region.nodes) or len(loop) > MAX_COMPARED:
            return loop
        near = distinct(search.nodes[:MAX_COMPARED], region.sources[loop])
        among = is_among(region.sources, near) & is_among(region.targets, near)
        edges = distinct(np.flatnonzero(among & (region.targets != start)), closers)
        is_folded = enters_plumbing(self.heap.graph, region.edges[edges])
        weights = np.where(is_folded, PLUMBING_WEIGHT, STEP_WEIGHT)
        return lightest_loop(region, start, edges, weights)

    def edges_like(self, edge: int) -> Array:
        """Find the cycle's edges that play the same part as `edge`, such as every `.parent`."""
        heap, graph, edges = self.heap, self.heap.graph, self.region.edges
        source = heap.sources[edge]
        if are_entries(heap, edge):
            same = heap.sources[edges] == source
        else:
            same = graph.names[edges] == graph.names[edge]
            same &= graph.type_of(heap.sources[edges]) == graph.type_of(source)
        found: Array = edges[same]
        return found


def loop_path(heap: Heap, loop: Array, toward: Tree, mark: int | None, count: int = 1) -> Path:
    """Build a path that goes round a loop, and then to the target along the tree `toward`."""
    start = int(heap.sources[loop[0]])
    position = int(toward.positions(ids(start))[0])
    rest = toward.edges_from(position) if position >= 0 else ids()
    edges = np.concatenate([loop, rest])
    return Path(start, edges, mark, count, loop_length=len(loop), marks=count)


def with_loop(heap: Heap, path: Path) -> Path:
    """Prefix a path that starts in a cycle with a loop through its first node."""
    cycle = CycleGraph.around(heap, heap.unrooted, path.root)
    if not len(cycle.region.edges):
        return path
    loop = cycle.loop_through_node(path.root)
    loop = np.roll(loop, -int(np.argmax(heap.sources[loop] == path.root)))
    edges = np.concatenate([loop, path.edges])
    return replace(path, edges=edges, sibling=None, loop_length=len(loop))


class KeepingCycles:
    """The cycles that keep some targets alive through `collections` garbage collections.

    The targets are ones that no root holds after the drop.
    """

    def __init__(self, after: AfterDrop, targets: Array, collections: int) -> None:
        heap, self._after = after.heap, after
        holders = heap.search(targets, after.is_unrooted, backward=True, banned=after.banned).nodes
        staying = holders[~after.frees(holders, collections)]
        self._region = region = AnswerGraph(heap.graph, staying, after.banned)
        keeping = region.in_cycle
        frozen = heap.graph.flags[region.nodes[region.sources]] & Flag.FROZEN != 0
        if collections and (unseen := keeping & (region.opaque | frozen)).any():
            keeping = unseen
        in_keeper = is_among(region.component, region.component[region.sources[keeping]])
        self._is_kept_edge = region.in_cycle & in_keeper[region.sources]
        self.nodes = staying[is_among(staying, region.nodes[in_keeper])]  # the nearest first

    def around(self, node: int) -> CycleGraph:
        """Return the one cycle that contains a node."""
        return CycleGraph.around(self._after.heap, self._region, node, self._after.banned)

    def edges_like(self, edge: int) -> Array:
        """Find the edges that play the same part as `edge`, in its own cycle and in the others.

        In another cycle, the edge that leads to its source must be alike too.
        """
        heap, region, kept = self._after.heap, self._region, self._is_kept_edge
        graph, edges = heap.graph, region.edges[kept]
        sources, names = heap.sources[edges], graph.names[edges]
        parts = combined(
            graph.type_of(sources),
            np.where(are_entries(heap, edges), names & KIND_MASK, names),
            graph.type_of(graph.indices[edges]),
        )
        entered_by = np.zeros(len(region.nodes), np.uint64)
        np.maximum.at(entered_by, region.targets[kept], parts)
        keys = combined(parts, entered_by[region.sources[kept]])
        own = self.around(int(heap.sources[edge])).edges_like(edge)
        return distinct(own, edges[keys == keys[edges == edge]])
