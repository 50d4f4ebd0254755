"""Hops: references in the terms of code. Each is an attribute, an entry, a global or a variable."""

from enum import Enum, auto
from typing import NamedTuple

from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.naming import edge_text
from heapgraph.analysis.index.plumbing import enters_plumbing, is_plumbing
from heapgraph.analysis.index.steps import principal_edge, step_ending_in
from heapgraph.graph.labels import Position
from heapgraph.graph.schema import DICT_KEY, ENTRIES, Kind, Root, Trait, kinds
from heapgraph.graph.search import ids

MAX_REFERRERS = 50
GLOBALS = ("f_globals", "__globals__")


class HopKind(Enum):
    """How code reaches a reference from its owner."""

    ATTRIBUTE = auto()
    ENTRY = auto()
    PART = auto()  # of a model, which code may reach either way
    GLOBAL = auto()
    VARIABLE = auto()
    OTHER = auto()


class Hop(NamedTuple):
    """One reference in the terms of source code: its owner, its kind and its name."""

    owner: int
    kind: HopKind
    name: str  # of an entry, its key if that is a string
    has_object_key: bool = False  # such as an enum's member, which may equal a string
    is_key: bool = False  # of a dict, where the others are its values


def users_positions(heap: Heap) -> list[Position]:
    """List the function, file name and current line of each of the user's running frames."""
    return [heap.graph.position(frame) for frame in heap.roots_of(Root.USER_FRAME).tolist()]


def hop_of(heap: Heap, edge: int) -> Hop:
    """Describe the reference that an edge is part of as an attribute, entry, global or variable."""
    graph, step = heap.graph, step_ending_in(heap, edge)
    edge, owner = principal_edge(graph, step), int(heap.sources[step[0]])
    kind, name, at = graph.kind(edge), edge_text(heap, edge).lstrip("."), step.index(edge)
    if kind in (Kind.VARIABLE, Kind.CLOSURE, Kind.DEAD_VARIABLE):
        return Hop(owner, HopKind.VARIABLE, name)
    if kind == Kind.KEY and at:
        if graph.kind(step[at - 1]) == Kind.PARTS:
            return Hop(owner, HopKind.PART, name)
        if (namespace := edge_text(heap, step[at - 1])) == "locals()":
            return Hop(owner, HopKind.VARIABLE, name)
        is_global = namespace in GLOBALS or graph.has_trait(owner, Trait.MODULE)
        return Hop(owner, HopKind.GLOBAL if is_global else HopKind.ATTRIBUTE, name)
    if graph.is_kind(edge, ENTRIES | kinds(Kind.ITEM)):
        key = edge_text(heap, edge) if kind == Kind.KEY else ""
        is_key = bool(graph.names[edge] == DICT_KEY)
        return Hop(owner, HopKind.ENTRY, key, kind == Kind.KEY_OBJECT, is_key)
    is_attribute = kind in (Kind.ATTRIBUTE, Kind.FIELD, Kind.NATIVE_ATTRIBUTE)
    return Hop(owner, HopKind.ATTRIBUTE if is_attribute else HopKind.OTHER, name)


class HopFinder:
    """Finds the references that lead to a node, as hops, and caches them."""

    def __init__(self, heap: Heap) -> None:
        self._heap, self._known = heap, dict[int, list[Hop]]()

    def __call__(self, node: int) -> list[Hop]:
        if node not in self._known:
            heap = self._heap
            edges = heap.links.edges_into(ids(node), MAX_REFERRERS)
            edges = edges[heap.visible[heap.sources[edges]] & ~enters_plumbing(heap.graph, edges)]
            shortest = [int(heap.via[node])] if heap.via[node] >= 0 else []
            ordered = dict.fromkeys(shortest + edges.tolist())
            self._known[node] = [hop for edge in ordered for hop in self.of(edge)]
        return self._known[node]

    def of(self, edge: int) -> list[Hop]:
        """Return an edge's hops: one, or for a cell's content one per function sharing it."""
        heap, source = self._heap, int(self._heap.sources[edge])
        hops = [hop := hop_of(heap, edge)]
        if hop.kind is HopKind.VARIABLE and is_plumbing(heap.graph, source):
            for above in heap.links.edges_into(ids(source), MAX_REFERRERS).tolist():
                hops.append(hop._replace(owner=int(heap.sources[step_ending_in(heap, above)[0]])))
        return list(dict.fromkeys(hops))

    def fillers(self, container: int) -> list[int]:
        """List the objects through which code can fill a container: itself, or its queue."""
        hops, inner = self(container), self._heap.rules.inner_containers
        around = [h.owner for h in hops if h.kind is HopKind.ATTRIBUTE and h.name in inner]
        return [container, *around]
