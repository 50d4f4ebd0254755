"""Tells which of the objects on a loop owns the others, and so which reference points back.

The objects are the instances on it. Containers, functions, frames and autograd graphs only carry a
reference from one of them to the next, and all the edges between two objects make a *link*.
"""

from enum import IntEnum, auto
from functools import partial
from typing import NamedTuple

import numpy as np

from heapgraph.analysis.index import naming
from heapgraph.analysis.index.authorship import unwrapped
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.memory import ARRAYS
from heapgraph.analysis.index.plumbing import is_plumbing
from heapgraph.analysis.index.steps import are_entries, step_ending_in
from heapgraph.analysis.source.places import StoreSite
from heapgraph.analysis.source.stored_at import sites_that_stored
from heapgraph.graph.places import steps_from
from heapgraph.graph.schema import Array, Base, Kind, Trait, kinds
from heapgraph.graph.search import ids
from heapgraph.libraries.table import BackReference, Carrier

MAX_LOOP = 200  # edges; a longer loop is a ring of like objects, which has no owner
MAX_REFERRERS = 16  # of an object, among which its owner is looked for
CARRIERS = Trait.FUNCTION | Trait.FRAME | Trait.TRACEBACK | Trait.EXCEPTION | Trait.CLASS
CARRIERS |= Trait.AUTOGRAD | Trait.SAVED_TENSOR | Trait.NATIVE_HOLDER | ARRAYS


class Direction(IntEnum):
    """The evidence on whether a link leads to a part or back to an owner, likeliest back last."""

    MADE_BY_SOURCE = auto()  # `self.part = Part()`
    TO_MEMBER = auto()  # of one of the source's collections
    UNKNOWN = auto()
    GIVEN_TO_CONSTRUCTOR = auto()  # `self.owner = owner`, in `__init__`
    GIVEN_BY_TARGET = auto()  # `part.owner = self`
    THROUGH_CODE = auto()  # a callback, a generator or a frame has the target


class ObjectLink(NamedTuple):
    """The edges of a loop from one object to the next."""

    edges: Array
    carrier: Carrier


def is_instance(heap: Heap, node: int) -> bool:
    """Tell whether a node is an object in its own right, and not only a carrier of references."""
    graph = heap.graph
    if graph.has_trait(node, CARRIERS) or is_plumbing(graph, node):
        return False
    module = graph.type_module(node)
    if graph.has_trait(node, Trait.CONTAINER):
        return module not in ("", *heap.rules.plain_packages)
    is_wrapper = graph.type_name(node) in heap.rules.caching_wrappers
    is_wrapper = is_wrapper or (module in heap.known_packages and unwrapped(heap, node) != node)
    return module not in ("", "builtins") and not is_wrapper


def _carrier(heap: Heap, edges: Array) -> Carrier:
    """Tell what holds the object at the end of some edges, which start at an object."""
    graph, between = heap.graph, heap.sources[edges[1:]].tolist()
    if graph.has_trait(ids(*between), Trait.FRAME).any():
        return Carrier.FRAME
    if any(graph.type_name(node) in heap.rules.suspended_types for node in between):
        return Carrier.GENERATOR
    if naming.edge_text(heap, int(edges[-1])) == "__self__":
        return Carrier.METHOD
    is_called = any(graph.has_trait(unwrapped(heap, node), Trait.FUNCTION) for node in between)
    is_called = is_called or any(unwrapped(heap, node) != node for node in between)
    return Carrier.FUNCTION if is_called else Carrier.OBJECT


def _stored_direction(site: StoreSite, target: str) -> Direction:
    """Judge an attribute's direction by the value, of the type `target`, that a line stores."""
    value = site.value
    if value.called == target:
        return Direction.MADE_BY_SOURCE
    if value.place.base is Base.SELF and not value.place.steps:
        return Direction.GIVEN_BY_TARGET
    is_initial = site.function.name == "__init__" and value.place.parameter
    if is_initial or site.place.base is Base.CONSTRUCTOR:
        return Direction.GIVEN_TO_CONSTRUCTOR
    return Direction.UNKNOWN


def _structural_direction(heap: Heap, link: ObjectLink) -> Direction:
    """Judge a link's direction by what lies between its two objects."""
    if link.carrier is not Carrier.OBJECT:
        return Direction.THROUGH_CODE
    is_member = are_entries(heap, link.edges) | heap.graph.is_kind(link.edges, kinds(Kind.PARTS))
    return Direction.TO_MEMBER if is_member.any() else Direction.UNKNOWN


def _site_of(heap: Heap, link: ObjectLink) -> StoreSite | None:
    """Find the line that has stored a link's attribute, once for all the links that are alike."""
    graph, edge = heap.graph, int(link.edges[-1])
    source, target = heap.sources[link.edges[0]], graph.indices[edge]
    alike = int(graph.type_of(source)), int(graph.names[edge]), int(graph.type_of(target))
    sites = heap.remembered(("link", *alike), partial(sites_that_stored, heap, edge))
    return sites[0] if sites else None


def _by_their_lines(heap: Heap, links: list[ObjectLink]) -> list[ObjectLink]:
    """Choose the back references among plain attributes; none if no line is known for any.

    The stored values decide. Then the last line of a function does, which closed the loop, and
    then the target with the most attributes.
    """
    sites = [_site_of(heap, link) for link in links]
    if not any(sites):
        return []
    is_one_function = len({site and site.function for site in sites}) == 1
    ranks = []
    for link, site in zip(links, sites, strict=True):
        target = int(heap.graph.indices[link.edges[-1]])
        name = naming.type_name(heap, target)
        direction = _stored_direction(site, name) if site else Direction.UNKNOWN
        line = site.line if site and is_one_function else 0
        ranks.append((direction, line, len(steps_from(heap.graph, ids(target)))))
    return [link for link, rank in zip(links, ranks, strict=True) if rank == max(ranks)]


def back_links(heap: Heap, loop: Array) -> list[ObjectLink]:
    """List those of a loop's links that are likeliest to lead back to an owner, in its order."""
    if len(loop) > MAX_LOOP:
        return []
    starts = np.flatnonzero([is_instance(heap, node) for node in heap.sources[loop].tolist()])
    if not len(starts):
        return []
    parts = np.split(np.roll(loop, -starts[0]), starts[1:] - starts[0])
    links = [ObjectLink(edges, _carrier(heap, edges)) for edges in parts]
    directions = [_structural_direction(heap, link) for link in links]
    links = [link for link, each in zip(links, directions, strict=True) if each == max(directions)]
    is_decided = len(links) == 1 or max(directions) is not Direction.UNKNOWN
    return links if is_decided else _by_their_lines(heap, links)


def back_reference(heap: Heap, loop: Array, mark: int) -> BackReference | None:
    """Describe how a loop's marked edge leads back to an owner; None if it leads to a part."""
    for link in back_links(heap, loop):
        if mark in link.edges:
            rest = link.edges[int(np.argmax(link.edges == mark)) :]
            owner = naming.type_name(heap, int(heap.graph.indices[rest[-1]]))
            return BackReference(owner, _carrier(heap, rest))
    return None


def _steps_into(heap: Heap, node: int) -> list[list[int]]:
    edges = heap.links.edges_into(ids(node), MAX_REFERRERS)
    return [step_ending_in(heap, edge) for edge in edges.tolist()]


def points_to_owner(heap: Heap, step: list[int]) -> bool:
    """Tell whether an attribute leads to an object that owns the one that has the attribute."""
    part, target = int(heap.sources[step[0]]), int(heap.graph.indices[step[-1]])
    if part == target or not is_instance(heap, target):
        return False
    ways = _steps_into(heap, part)
    for way in list(ways):
        if heap.graph.has_trait(container := int(heap.sources[way[0]]), Trait.CONTAINER):
            ways += [above + way for above in _steps_into(heap, container)]
    loops = (ids(*way, *step) for way in ways if heap.sources[way[0]] == target)
    links = (back_links(heap, loop) for loop in loops)
    return any(len(found) == 1 and step[-1] in found[0].edges for found in links)
