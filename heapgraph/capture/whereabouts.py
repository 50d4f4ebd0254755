"""Checks that a live object is the one that a snapshot saw at its address.

Python gives a freed object's address to the next of its size, and nothing in an object tells the
two apart. Only a reference or a weak one would, and the program could observe either. So the
snapshot's paths to the address are followed in the live heap. If they still lead to the object,
what the answer says of its holders is true.

A tuple, `bytes` or an ASCII string of another length is refused. A new object in the very same
places passes for the old one, as does one that only C holds, if it refers to what the old one did.
"""

import gc
import sys
from enum import Enum, auto
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from heapgraph.capture.walked import node_of
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import (
    DICT_KEY,
    DROPPABLE,
    KEYED,
    ROOT_MASK,
    UNTRAVERSED,
    Array,
    Flag,
    Kind,
    Root,
    Trait,
    kinds,
)
from heapgraph.graph.search import ids
from heapgraph.system import referents
from heapgraph.system.introspect import builtin_attribute, is_a

MAX_DEPTH = 200  # of a path that is followed from its root
MAX_SCANS = 8  # of the whole heap, for objects whose paths cannot be followed
MAX_OWN_REFERENCES = 1000
MAX_KEY_LENGTH = 100  # beyond which the snapshot may have shortened a key
POSITIONS = kinds(Kind.INDEX, Kind.ITEM)


class Absence(Enum):
    """Why the live object for a node was not found."""

    GONE = auto()  # a reference on its path is no longer there
    UNREADABLE = auto()  # its path leads through something that Python cannot read
    RETURNED = auto()  # its path starts in a function that is no longer running


class Held(NamedTuple):
    """Some live objects, with their addresses."""

    objects: list[Any]
    addresses: Array

    @classmethod
    def of(cls, objects: list[Any]) -> "Held":
        return cls(objects, np.fromiter(map(id, objects), np.uint64, len(objects)))


def is_plainly_newer(graph: Graph, thing: Any, node: int) -> bool:
    """Tell whether an object that can never change has another size than its node has."""
    if type(thing) is tuple:
        return bool(len(thing) != graph.length_of(node))
    if type(thing) is bytes or (type(thing) is str and thing.isascii()):
        return bool(sys.getsizeof(thing[:0]) + len(thing) != graph.size_of(node))
    return False


class LiveHeap:
    """Follows a snapshot's paths through live objects, which it keeps until `release`."""

    def __init__(self, graph: Graph, via: Array, sources: Array) -> None:
        """Prepare to follow the paths whose last edges are `via`. `sources` is by edge."""
        self._graph, self._via, self._sources = graph, via, sources
        self._objects: dict[int, Any] = {}  # by node: a live object, or an `Absence`
        self._contents: dict[tuple[int, str], Any] = {}
        self._scans_left = MAX_SCANS

    def release(self) -> None:
        self._objects.clear()
        self._contents.clear()

    def is_in_place(self, thing: object, node: int, edges: Array) -> bool:
        """Tell whether an object is still held by `edges`, which led to its node.

        A variable may have moved on, if something more lasting has not.
        """
        if _has_other_shape(self._graph, thing, node):
            return False
        if self._graph.flags[node] & ROOT_MASK not in (Root.NONE, Root.NATIVE):
            return True
        found = {edge: self._follow(edge) for edge in edges.tolist()}
        lasting = [each for edge, each in found.items() if not self._is_variable(edge)]
        if any(each is Absence.GONE for each in lasting):
            return False
        if any(each is thing for each in lasting):
            return True
        unread = [edge for edge, each in found.items() if each is Absence.UNREADABLE]
        if unread or not found:
            is_held = any(each is thing for each in found.values())
            return self._is_confirmed_from_below(thing, node, unread) or is_held
        running = [each for each in found.values() if each is not Absence.RETURNED]
        return bool(running) and all(each is thing for each in running)

    def _is_variable(self, edge: int) -> bool:
        """Tell whether an edge is a local variable, or a global one."""
        graph, source = self._graph, int(self._sources[edge])
        if graph.is_kind(edge, kinds(Kind.VARIABLE)):
            return True
        above = int(self._via[source])
        return above >= 0 and bool(graph.has_trait(self._sources[above], Trait.MODULE))

    def _follow(self, edge: int) -> Any:
        """Return the live object that an edge leads to, by its source's path from the root."""
        path, node = [edge], int(self._sources[edge])
        while node not in self._objects and self._via[node] >= 0:
            if len(path) > MAX_DEPTH:
                return Absence.UNREADABLE
            path.append(int(self._via[node]))
            node = int(self._sources[path[-1]])
        if node not in self._objects:
            self._objects[node] = self._root(node)
        found = self._objects[node]
        for step in reversed(path):
            if type(found) is not Absence:
                found = self._target(found, step)
            if step == self._via[target := int(self._graph.indices[step])]:
                self._objects[target] = found
        return found

    def _root(self, node: int) -> Any:
        """Return the live module for a root, or the variables of the calls that a frame may be."""
        graph = self._graph
        root = graph.flags[node] & ROOT_MASK
        if root in (Root.USER_FRAME, Root.LIBRARY_FRAME):
            calls = referents.running_variables(graph.position(node).function)
            return [pair for variables in calls for pair in variables] or Absence.RETURNED
        if root in (Root.USER_MODULE, Root.LIBRARY_MODULE):
            return self._among(Held.of(list(dict.values(sys.modules))), node, Absence.UNREADABLE)
        return Absence.UNREADABLE

    def _among(self, held: Held, node: int, otherwise: Absence) -> Any:
        """Pick the live object that has a node's address and type."""
        at = np.flatnonzero(held.addresses == self._graph.addresses(ids(node))[0])
        is_there = len(at) and node_of(self._graph, held.objects[at[0]]) == node
        return held.objects[at[0]] if is_there else otherwise

    def _read(self, holder: Any, edge: int, read: Any) -> Any:
        """Return `read(holder)`, which is called once however many edges the holder has."""
        key = int(self._sources[edge]), read.__name__
        if key not in self._contents:
            self._contents[key] = read(holder)
        return self._contents[key]

    def _target(self, holder: Any, edge: int) -> Any:
        """Return what a live object has under an edge's name, if it is at the same address."""
        graph, source, node = self._graph, self._sources[edge], int(self._graph.indices[edge])
        is_droppable, found = graph.is_kind(edge, DROPPABLE), Absence.GONE
        if not _is_readable(graph, edge, int(source)) or node >= graph.object_count:
            return Absence.UNREADABLE
        if source >= graph.object_count:  # a running frame
            if not is_droppable:
                return Absence.UNREADABLE
            name = graph.string(graph.payload(edge))
            return self._among(Held.of([v for n, v in holder if n == name]), node, found)
        if graph.is_kind(edge, POSITIONS) and (
            items := self._read(holder, edge, referents.sequence_items)
        ):
            return self._among(Held.of(items[(at := graph.payload(edge)) : at + 1]), node, found)
        if graph.is_kind(edge, KEYED) and is_a(holder, dict):
            keys, values = self._read(holder, edge, _entries)
            places = np.flatnonzero(values.addresses == graph.addresses(ids(node))[0]).tolist()
            same = [values.objects[n] for n in places if self._is_key_of(edge, keys[n])]
            return self._among(Held.of(same), node, found)
        absence = Absence.GONE if is_droppable else Absence.UNREADABLE
        thing = self._among(self._read(holder, edge, _referents), node, absence)
        if type(thing) is not Absence and graph.kind(edge) == Kind.ATTRIBUTE:
            name = graph.string(graph.payload(edge))
            return thing if referents.plain_attribute(holder, name, thing) is thing else found
        return thing

    def _is_key_of(self, edge: int, key: object) -> bool:
        """Tell whether a live key is the one under which the snapshot has the value of an edge."""
        graph = self._graph
        is_spelled = type(key) is str and len(key) < MAX_KEY_LENGTH and not graph.facts.redacted
        if is_spelled and graph.kind(edge) == Kind.KEY:
            return key == graph.string(graph.payload(edge))
        if edge == 0 or graph.names[edge - 1] != DICT_KEY:
            return True
        return node_of(graph, key) == int(graph.indices[edge - 1])

    def _is_confirmed_from_below(self, thing: object, node: int, edges: list[int]) -> bool:
        """Check an object whose paths cannot be followed, by its holders or by what it holds."""
        graph, sources = self._graph, self._sources
        seen = [edge for edge in edges if _is_readable(graph, edge, int(sources[edge]))]
        seen = [edge for edge in seen if sources[edge] < graph.object_count]
        if seen and self._scans_left:
            self._scans_left -= 1
            referrers = Held.of(gc.get_referrers(thing))
            for edge in seen:
                holder = self._among(referrers, int(sources[edge]), Absence.GONE)
                if holder is not Absence.GONE and self._target(holder, edge) is thing:
                    return True
            is_frozen = (graph.flags[sources[seen]] & Flag.FROZEN).any()
            if gc.is_tracked(thing) and not is_frozen:
                return False
        return _holds_the_same(graph, thing, node)


def _entries(holder: Any) -> tuple[list[object], Held]:
    """Copy a dict's keys and values. Its items come in one call, which no thread can interrupt."""
    flat = list(chain.from_iterable(dict.items(holder)))
    return flat[::2], Held.of(flat[1::2])


def _referents(holder: object) -> Held:
    return Held.of(referents.referents(holder))


def _is_readable(graph: Graph, edge: int, source: int) -> bool:
    """Tell whether the collector sees an edge, or it is a running frame's."""
    return not graph.is_kind(edge, UNTRAVERSED) and not graph.flags[source] & Flag.OPAQUE


def _has_other_shape(graph: Graph, thing: object, node: int) -> bool:
    """Tell whether an object is a numpy array with another shape than its node has."""
    if not is_a(thing, np.ndarray) or (shape := graph.tensor_type(node).shape) is None:
        return False
    return bool(builtin_attribute(thing, np.ndarray, "shape") != shape)


def _holds_the_same(graph: Graph, thing: object, node: int) -> bool:
    """Tell whether an object still refers to something that its node does, other than a class."""
    if is_a(thing, np.ndarray):
        return True  # it has the same shape, and the collector sees nothing of it
    targets = graph.indices[graph.edges_of(ids(node))[:MAX_OWN_REFERENCES]]
    targets = targets[
        ~graph.has_trait(targets, Trait.CLASS) & (graph.flags[targets] & ROOT_MASK == 0)
    ]
    now = {id(each) for each in referents.referents(thing)}
    return not now.isdisjoint(graph.addresses(targets).tolist())
