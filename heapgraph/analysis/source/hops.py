"""Hops: references in the terms of code. Each is an attribute, an entry, a global or a variable."""

import re
from enum import Enum, auto
from typing import NamedTuple

from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.naming import edge_text
from heapgraph.analysis.index.plumbing import enters_plumbing, is_plumbing
from heapgraph.analysis.index.steps import principal_edge, step_ending_in
from heapgraph.graph.schema import ENTRIES, Kind, Root, Trait, kinds
from heapgraph.graph.search import ids

MOST_REFERRERS = 50
LABEL = re.compile(r"(.*) \((.*):(\d+)\)")  # of a frame or a generator
GLOBALS = ("f_globals", "__globals__")


class Way(Enum):
    ATTRIBUTE = auto()
    ENTRY = auto()
    PART = auto()  # of a model, which code may reach either way
    GLOBAL = auto()
    VARIABLE = auto()
    OTHER = auto()


class Hop(NamedTuple):
    owner: int
    way: Way
    name: str  # of an entry, its key if that is a string


class Position(NamedTuple):
    """Where a frame, or a generator, stands. A function has only the first."""

    function: str
    file: str = ""
    line: int = 0


def position_of(heap: Heap, node: int) -> Position:
    match = LABEL.fullmatch(label := heap.graph.label(node))
    return Position(match[1], match[2], int(match[3])) if match else Position(label)


def users_positions(heap: Heap) -> list[Position]:
    """Where each of the user's running functions stands. The files have no folder."""
    return [position_of(heap, frame) for frame in heap.roots_of(Root.USER_FRAME).tolist()]


def hop_of(heap: Heap, edge: int) -> Hop:
    """The reference that an edge is part of."""
    graph, step = heap.graph, step_ending_in(heap, edge)
    edge, owner = principal_edge(graph, step), int(heap.sources[step[0]])
    kind, name, at = graph.kind(edge), edge_text(heap, edge).lstrip("."), step.index(edge)
    if kind in (Kind.VARIABLE, Kind.CLOSURE, Kind.DEAD_VARIABLE):
        return Hop(owner, Way.VARIABLE, name)
    if kind == Kind.KEY and at:
        if graph.kind(step[at - 1]) == Kind.PARTS:
            return Hop(owner, Way.PART, name)
        if (namespace := edge_text(heap, step[at - 1])) == "locals()":
            return Hop(owner, Way.VARIABLE, name)
        is_global = namespace in GLOBALS or graph.has_trait(owner, Trait.MODULE)
        return Hop(owner, Way.GLOBAL if is_global else Way.ATTRIBUTE, name)
    if graph.is_kind(edge, ENTRIES | kinds(Kind.ITEM)):
        return Hop(owner, Way.ENTRY, edge_text(heap, edge) if kind == Kind.KEY else "")
    is_attribute = kind in (Kind.ATTRIBUTE, Kind.FIELD, Kind.NATIVE_ATTRIBUTE)
    return Hop(owner, Way.ATTRIBUTE if is_attribute else Way.OTHER, name)


class Referrers:
    """The hops that lead to nodes, each worked out once."""

    def __init__(self, heap: Heap) -> None:
        self._heap, self._known = heap, dict[int, list[Hop]]()

    def __call__(self, node: int) -> list[Hop]:
        if node not in self._known:
            heap = self._heap
            edges = heap.links.edges_into(ids(node), MOST_REFERRERS)
            edges = edges[heap.visible[heap.sources[edges]] & ~enters_plumbing(heap.graph, edges)]
            shortest = [int(heap.via[node])] if heap.via[node] >= 0 else []
            found = [
                hop for edge in dict.fromkeys(shortest + edges.tolist()) for hop in self.of(edge)
            ]
            self._known[node] = found
        return self._known[node]

    def of(self, edge: int) -> list[Hop]:
        """An edge as a hop. A cell's content is a variable of each function that has the cell."""
        heap, source = self._heap, int(self._heap.sources[edge])
        hops = [hop := hop_of(heap, edge)]
        if hop.way is Way.VARIABLE and is_plumbing(heap.graph, source):
            for above in heap.links.edges_into(ids(source), MOST_REFERRERS).tolist():
                hops.append(hop._replace(owner=int(heap.sources[step_ending_in(heap, above)[0]])))
        return list(dict.fromkeys(hops))

    def fillers(self, container: int) -> list[int]:
        """The objects through which code can fill a container: itself, and a queue around it."""
        hops, inner = self(container), self._heap.rules.inner_containers
        around = [h.owner for h in hops if h.way is Way.ATTRIBUTE and h.name in inner]
        return [container, *around]
