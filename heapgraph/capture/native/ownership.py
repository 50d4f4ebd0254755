"""Decides which pointers own what they point to, by checking them against use counts.

An *owner* is a root, a target, or a block with a use count. A block without one belongs to the
nearest owner. Many words only look like pointers, or are weak ones, so the pointers to an object
are taken in the order of their `Evidence`. The first kind that is enough for the object's count
decides: its pointers are *confirmed* if they come from no more owners than that count.

A stale pointer can make a count add up while the real holder is unseen, and so confirm a wrong one.
Beside the real pointer it reduces that holder to a guess, as can happen to a gradient that waits in
the autograd engine. A guess can be missing, or name what owns nothing, such as a weak reference.
"""

from collections import defaultdict
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from heapgraph.capture.native._pointer_scan import sole_owners
from heapgraph.capture.native.pointers import PointerGraph, in_empty_slots
from heapgraph.capture.native.root_kind import RootKind
from heapgraph.graph._labels import marked_ancestors, trace
from heapgraph.graph._reach import Links
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended, is_among
from heapgraph.system.cxx.block_types import BlockTypes
from heapgraph.system.cxx.objects import SHARED_OBJECT, use_counts
from heapgraph.system.memory import WORD
from heapgraph.system.structs import c10, pybind

SMALL_OBJECT = 64  # bytes of a handle, whose pointer comes first or after its vtable
DETOUR = 3  # steps by which a guess from a Python object may be longer than one from a variable


class Evidence(IntEnum):
    """Why a pointer is believed to own its target, best first."""

    OWN = 0  # a pybind11 instance's own, or the first field of its object; never a stale pointer
    SURE = 1  # an item that a known holder alone leads to, or its tagged value
    KNOWN = 2  # any other item or field of a known holder
    ITEM = 3  # in a container or a handle that a pybind11 instance has
    BELOW_KNOWN = 4  # in any other block that a known holder leads to, maybe by a stale pointer
    ANY = 5  # confirmed only if nothing else could be the owner


class Trust(IntEnum):
    """What is known of a root."""

    OWNS = 0  # it owns what it leads to
    UNKNOWN = 1
    DOUBTFUL = 2  # it is full of pointers that own nothing, so it is never confirmed


class Hold(NamedTuple):
    """An owner's hold on an object, through some blocks without counts."""

    owner: int
    between: list[int]
    evidence: Evidence  # of its best pointer


class RootGraph(NamedTuple):
    """The roots that some pointers start from."""

    of_pointers: Array  # -1 for a pointer that is in a block, or is known to own nothing
    origins: Array  # of each root
    trust: Array


class Ownership:
    """Weighs the evidence for each pointer, in a graph of the places and, after them, the roots.

    `counts` has the number of unexplained users of each target, and `is_known` says which blocks
    are of a type that is known to own what it points to.
    """

    def __init__(
        self,
        pointers: PointerGraph,
        counts: Array,
        roots: RootGraph,
        types: BlockTypes,
        is_known: Array,
    ) -> None:
        self.first_root = places = len(pointers.starts)
        self._size = places + len(roots.origins)
        self._origins = appended(np.full(places, -1), roots.origins)
        self._trust = appended(np.where(is_known, Trust.OWNS, Trust.UNKNOWN), roots.trust)
        is_counted = types.are_counted()
        self._counts = np.ones(self._size, np.int64)
        self._counts[:places][is_counted] = use_counts(pointers.starts[is_counted])
        self._counts[: len(counts)] = counts
        self._is_owner = appended(is_counted, np.ones(len(roots.origins), bool))
        self._is_owner[: len(counts)] = True

        sources = np.where(pointers.sources >= 0, pointers.sources, places + roots.of_pointers)
        is_kept = ((pointers.sources >= 0) | (roots.of_pointers >= 0)) & (self._counts[sources] > 0)
        is_wrapped = np.arange(self._size) < len(counts)  # or an instance itself
        is_wrapped[pointers.targets[self._origins[sources] == RootKind.OWNING_NODE]] = True
        self._is_wrapped_counted = is_wrapped & self._is_owner
        entries = np.flatnonzero(is_wrapped[pointers.targets] & (pointers.sources >= 0))
        is_kept[entries] &= ~pybind.is_registry_entry(pointers.addresses[entries])
        is_kept &= ~in_empty_slots(pointers)
        is_kept = self._without_rivals(sources, pointers, types, is_kept)
        self._link(sources, pointers.targets, is_kept)
        is_live = np.zeros(self._size, bool)
        is_live[self._search(np.arange(places, self._size))[0]] = True
        kept = self._link(sources, pointers.targets, is_kept & is_live[sources])

        self._sole = sole_owners(self._indptr, self._indices, self._is_owner.view(np.uint8))
        owners = np.flatnonzero(self._is_owner)
        nodes, parents = self._search(owners[np.argsort(self._trust[owners], kind="stable")])
        self._parents, self._nearest = np.full((2, self._size), -1)
        self._parents[nodes] = np.where(parents >= 0, nodes[parents], -1)
        self._nearest[nodes] = nodes[marked_ancestors(parents, parents < 0, True)]
        self._evidence = self._weigh(pointers, sources[kept], kept)
        self._guesses: list[tuple[Array, Array, Array]] = []

    def _without_rivals(
        self, sources: Array, pointers: PointerGraph, types: BlockTypes, is_kept: Array
    ) -> Array:
        """Unmark the other pointers to a block that a shared_ptr, Python object or vector owns."""
        targets, inside = pointers.targets, np.maximum(pointers.sources, 0)
        of_shared = (pointers.sources >= 0) & types.are_separate_counts()[inside]
        of_shared &= pointers.addresses - pointers.starts[inside] == SHARED_OBJECT
        self._is_shared_object = np.zeros(self._size, bool)
        self._is_shared_object[targets[of_shared]] = True
        of_python = self._origins[sources] == RootKind.OWNING_NODE
        for is_owning in (of_shared, of_python, pointers.of_container):
            is_owning = is_owning & is_kept & ~self._is_owner[targets]
            is_owned = np.zeros(self._size, bool)
            is_owned[targets[is_owning]] = True
            is_kept = is_kept & (is_owning | ~is_owned[targets])
        return is_kept

    def _link(self, sources: Array, targets: Array, is_kept: Array) -> Array:
        """Make the graph of some pointers. Returns the pointer of each of its edges."""
        kept: Array = np.flatnonzero(is_kept)
        kept = kept[np.argsort(sources[kept], kind="stable")]
        self._indptr, self._indices = (
            np.zeros(self._size + 1, np.int32),
            targets[kept].astype(np.int32),
        )
        np.cumsum(np.bincount(sources[kept], minlength=self._size), out=self._indptr[1:])
        self._links = Links(self._indptr, self._indices, np.zeros(len(kept), np.uint32))
        return kept

    def _search(self, seeds: Array) -> tuple[Array, Array]:
        """Search breadth-first, and return the nodes and the position of each one's parent."""
        found = self._links.search(seeds.astype(np.int32), np.ones(self._size, np.uint8), False)
        return found[0], found[2]

    def _weigh(self, pointers: PointerGraph, sources: Array, kept: Array) -> Array:
        """Return the `Evidence` for each kept pointer. `sources` has the place that each is in."""
        addresses, is_target = pointers.addresses[kept], pointers.sizes[pointers.targets[kept]] == 0
        is_small, has_items = np.zeros((2, self._size), bool)
        is_small[: self.first_root] = pointers.sizes <= SMALL_OBJECT
        has_items[pointers.targets[pointers.of_container]] = True
        owners, is_instance = self._nearest[sources], self._origins == RootKind.OWNING_NODE
        is_known = self._trust[owners] == Trust.OWNS
        # A stale pointer in a known object can lead to any block, so a plain one is not enough.
        is_part = has_items | self._is_owner | self._is_shared_object
        is_part[pointers.targets[c10.are_tables(pointers.addresses)]] = True
        in_part = is_part[sources] | (owners >= self.first_root)
        is_known &= in_part | ~is_target
        is_tagged = is_known & (sources == owners)
        is_tagged[is_tagged] = c10.are_tagged(addresses[is_tagged])
        in_handle = is_instance[owners] & is_small[sources] & (self._parents[sources] == owners)
        offsets = addresses - pointers.starts[np.minimum(sources, self.first_root - 1)]
        is_own = is_instance[sources] | (in_handle & (offsets <= WORD))
        is_own |= self._is_wrapped_counted[sources] & is_small[sources] & (offsets == SHARED_OBJECT)
        # A container that several owners lead to need not be the known one's.
        is_item = has_items[sources] & (self._sole[sources] == owners)
        masks = {
            Evidence.OWN: is_own,
            Evidence.SURE: is_known & (is_item | is_tagged),
            Evidence.KNOWN: is_known & in_part,
            Evidence.ITEM: in_handle | (is_instance[owners] & has_items[sources]),
            Evidence.BELOW_KNOWN: is_known,
        }
        return np.select(list(masks.values()), list(masks), Evidence.ANY)

    def confirmed_holds(self, place: int, has_weak_users: bool) -> list[Hold] | None:
        """Return every owner's hold on a target or a counted block; None unless all are confirmed.

        A weak pointer looks like any other, so where there are some only known holders count.
        """
        edges = self._edges_into(place)
        if has_weak_users:
            edges = edges[self._trust[self._nearest_owners(place)] == Trust.OWNS]
        count, evidence = int(self._counts[place]), np.sort(self._evidence[edges])
        if not 0 < count <= len(edges):
            return None
        edges = edges[self._evidence[edges] <= evidence[count - 1]]
        sources = self._links.sources[edges]
        owners = self._nearest[sources]
        by_owner: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for source, owner, kind in np.column_stack(
            [sources, owners, self._evidence[edges]]
        ).tolist():
            by_owner[owner].append((source, kind))
        if evidence[count - 1] == Evidence.ANY:
            is_exact = len(by_owner) == 1 or len(sources) == count
            is_doubtful = (self._sole[sources] != owners) | (self._trust[owners] == Trust.DOUBTFUL)
            if not is_exact or is_doubtful.any():
                return None
        if len(by_owner) > count:
            return None
        return [
            Hold(owner, self._blocks_above(found[0][0]), Evidence(min(kind for _, kind in found)))
            for owner, found in by_owner.items()
        ]

    def _nearest_owners(self, place: int) -> Array:
        """Return the nearest owner of each pointer to a place."""
        owners: Array = self._nearest[self._links.sources[self._edges_into(place)]]
        return owners

    def _edges_into(self, place: int) -> Array:
        """Return the pointers to a place, except those from blocks that it owns itself."""
        edges = self._links.edges_into(np.array([place], np.int32))
        found: Array = edges[self._nearest[self._links.sources[edges]] != place]
        return found

    def _blocks_above(self, block: int) -> list[int]:
        """Return the blocks from the nearest owner down to this one, without that owner."""
        blocks = []
        while not self._is_owner[block]:
            blocks.append(block)
            block = int(self._parents[block])
        return blocks[::-1]

    def best_guess(self, place: int) -> list[int]:
        """Return the likeliest path from a root to the block before a place, which may be empty.

        It leads through the pointer with the best evidence, if there is any evidence.
        """
        edges = self._edges_into(place)
        if (
            len(edges)
            and self._evidence[best := edges[self._evidence[edges].argmin()]] < Evidence.ANY
        ):
            source = int(self._links.sources[best])
            owner = int(self._nearest[source])
            return [*self._shortest_path(owner), owner, *self._blocks_above(source)]
        return self._shortest_path(place)

    def _shortest_path(self, place: int) -> list[int]:
        """Return the shortest path to a place, from a Python object, a variable or else a stack."""
        if place >= self.first_root:
            return []
        if not self._guesses:
            variables = (RootKind.STATIC, RootKind.THREAD_LOCAL)
            for origins in (
                (RootKind.NODE, RootKind.OWNING_NODE, RootKind.NURSE),
                variables,
                (RootKind.STACK, RootKind.TRAVERSED_NODE),
            ):
                nodes, parents = self._search(np.flatnonzero(is_among(self._origins, origins)))
                positions = np.full(self._size, -1)
                positions[nodes] = np.arange(len(nodes))
                self._guesses.append((nodes, parents, positions))
        paths: list[list[int]] = [
            nodes[trace(parents, positions[place])][:0:-1].tolist() if positions[place] >= 0 else []
            for nodes, parents, positions in self._guesses
        ]
        from_python, from_variable, from_stack = paths
        if from_python and (not from_variable or len(from_python) <= len(from_variable) + DETOUR):
            return from_python
        return from_variable or from_stack
