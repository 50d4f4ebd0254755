"""Chooses the reference at which to break a loop.

A known suspect comes first, such as a hook or a stored result. Then comes the attribute or entry
that points back to the owner, then a variable of the program's, and last a library's internals.
"""

from heapgraph.analysis.cuts import prices
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.steps import are_entries, banned_mask
from heapgraph.analysis.paths.ownership import back_links, is_instance
from heapgraph.graph.schema import Array, Kind, kinds
from heapgraph.graph.search import Subgraph, ids
from heapgraph.graph.sets import is_among
from heapgraph.libraries.table import Carrier

VARIABLES = kinds(Kind.VARIABLE, Kind.CLOSURE, Kind.DEAD_VARIABLE)
MAX_SEARCHED = 20_000  # nodes around a loop, among which its other loops are looked for


def reference_to_break(heap: Heap, loop: Array, costs: Array) -> int | None:
    """Pick the edge of a loop to drop, given the cost of each; None if none can be dropped."""
    cheapest = int(loop[::-1][costs[::-1].argmin()])  # of equals the last, which closes the loop
    if costs.min() <= prices.LEFT_OVER:
        return cheapest
    is_stored = ~heap.graph.is_kind(loop, VARIABLES)
    candidates = loop[is_stored & (costs < prices.SELF)]
    if not len(candidates) and costs.min() >= prices.LIBRARY_DETAIL:
        candidates = loop[is_stored & (costs <= prices.LIBRARY_FIELD)]
    if not len(candidates):
        return cheapest if costs.min() < prices.IMPOSSIBLE else None
    for link in reversed(back_links(heap, loop)):
        own = link.edges[is_among(link.edges, candidates)]
        if link.carrier is Carrier.FRAME:  # many variables of many frames may lead back
            attributes = candidates[~are_entries(heap, candidates)]
            preferred = [*own[::-1].tolist(), *attributes[::-1].tolist()]
            if (edge := _on_all_loops(heap, loop, preferred)) is not None:
                return edge
        if len(own):
            return int(own[-1])
        variables = link.edges[is_among(link.edges, loop[costs <= prices.SELF])]
        if len(variables):  # a library keeps the program's closure or generator
            return int(variables[-1])
    # A `.grad` leads forward, so an attribute that the program has set is what leads back.
    is_own = ~heap.graph.is_kind(loop, kinds(Kind.NATIVE_ATTRIBUTE)) & (costs <= prices.ATTRIBUTE)
    is_candidate = is_among(loop, candidates)
    is_candidate &= is_own if (is_candidate & is_own).any() else True
    return int(loop[is_candidate][costs[is_candidate].argmin()])


def _on_all_loops(heap: Heap, loop: Array, edges: list[int]) -> int | None:
    """Return the first of `edges` without which no instance of a loop is on any loop, or None."""
    nodes = heap.sources[loop]
    instances = ids(*(node for node in nodes.tolist() if is_instance(heap, node)))
    passable = heap.is_unrooted if heap.is_unrooted[nodes[0]] else ~heap.hubs
    around = heap.search(nodes, passable, backward=True, limit=MAX_SEARCHED).nodes
    for edge in edges:
        region = Subgraph(heap.graph, around, banned_mask(heap.graph, ids(edge)))
        if not is_among(region.nodes[region.sources[region.in_cycle]], instances).any():
            return edge
    return None
