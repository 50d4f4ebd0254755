"""What the walk gives the libraries' readers to start from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from heapgraph.capture.plan import Mode, Plan
from heapgraph.capture.resident.residence import ResidentPages
from heapgraph.capture.tables import InspectColumn
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array, TypeColumn
from heapgraph.system.gpus import GpuReading
from heapgraph.system.pyobjects import types_at

MIN_DISCARDED = 2**14  # bytes; for a child to give up less is not worth a system call
FIRST_READER_BIT = 1 << 48  # from here up, traits say during a capture whose rule a type matched


class TraitRule(NamedTuple):
    """Gives traits to the instances of a type and of its subtypes."""

    type: type
    traits: int
    siblings: bool = False  # also unrelated types with the same tp_traverse


@dataclass(frozen=True, eq=False, repr=False)
class WalkedHeap:
    """The result of the walk, as a reader is given it. A reader may keep none of it afterwards."""

    graph: Graph
    external: Array  # for each node, the references that the walk could not find
    objects: list[Any]  # instances of the types with Trait.INSPECT
    rows: Array  # for each of those, the columns of InspectColumn
    arrays: Array  # the columns of ArrayColumn, for each numpy array that owns data
    finalized: frozenset[int]  # the nodes that a weakref.finalize watches
    users_packages: frozenset[str]  # the top-level ones
    plan: Plan
    residence: ResidentPages | None = None  # from just before the walk
    blocks: Array | None = None  # in a search, the starts of malloc's blocks, if all are known
    gpus: GpuReading | None = None  # in a child of a process that uses one
    readers: int = -1  # the bits of the readers whose objects are shown

    @property
    def mode(self) -> Mode:
        return self.plan.mode

    def seen_by(self, number: int) -> "WalkedHeap":
        """Return a copy that shows only the objects that the rules of the nth reader matched."""
        return replace(self, readers=FIRST_READER_BIT << number)

    @cached_property
    def _traits(self) -> Array:
        """The traits of each inspected object, or 0 if it is another reader's."""
        traits = self.rows[:, InspectColumn.TRAITS].copy()
        traits[traits & self.readers == 0] = 0
        return traits

    def _trait_mask(self, trait: int) -> Array:
        mask: Array = self._traits & trait != 0
        return mask

    def with_trait(self, trait: int) -> Iterator[tuple[Any, int, int]]:
        """Yield each inspected object that has a trait, with its node and its reference count."""
        chosen = self._trait_mask(trait).nonzero()[0]
        return zip(
            map(self.objects.__getitem__, chosen.tolist()),
            self.rows[chosen, InspectColumn.NODE].tolist(),
            self.rows[chosen, InspectColumn.REFERENCE_COUNT].tolist(),
            strict=True,
        )

    def rows_with(self, trait: int) -> Array:
        """Return the rows of `InspectColumn` for the inspected objects that have a trait."""
        rows: Array = self.rows.compress(self._trait_mask(trait), axis=0)
        return rows

    def objects_with(self, trait: int) -> list[Any]:
        """Return the inspected objects that have a trait."""
        return list(map(self.objects.__getitem__, self._trait_mask(trait).nonzero()[0].tolist()))

    def count(self, trait: int) -> int:
        """Count the inspected objects that have a trait."""
        return int(self._trait_mask(trait).sum())

    def node_of(self, thing: object) -> int:
        return node_of(self.graph, thing)


def nodes_at(graph: Graph, addresses: Array) -> Array:
    """Return the node of the object at each address, or -1 if the walk found none of its type."""
    nodes = graph.nodes_at(addresses.tolist())
    is_same = graph.types[graph.type_of(nodes), TypeColumn.ADDRESS] == types_at(addresses)
    return np.where(is_same, nodes, -1)


def node_of(graph: Graph, thing: object) -> int:
    """Return the node of a live object, or -1 if the walk did not find it."""
    node = int(graph.nodes_at([id(thing)])[0])
    is_same = node >= 0 and graph.types[graph.type_of(node), TypeColumn.ADDRESS] == id(type(thing))
    return node if is_same else -1
