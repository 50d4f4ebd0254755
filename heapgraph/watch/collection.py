"""The cycles that one collection is about to free, recognised without a snapshot."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from heapgraph._guard import Hidden
from heapgraph._snapshot import Snapshot, snapshot
from heapgraph.capture.protocol import UpperBound
from heapgraph.graph._reach import Links
from heapgraph.graph._structure import strong_components
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import combined, distinct, groups

OLDEST_GENERATION = 2


class LikeCycles(NamedTuple):
    """The cycles of one collection that have the same types and reference names in them."""

    signature: int  # good only within this process
    addresses: Array  # of one object in each


class UpcomingCollection(Hidden):
    """The garbage that a collection is about to free, from the tables of garbage_edges.h.

    A *suspect* is an object in it that can hold a library's memory. Each has one of `bounds`.
    """

    def __init__(
        self,
        generation: int,
        bounds: list[UpperBound],
        suspects: bytes,
        objects: bytes,
        edges: bytes,
    ) -> None:
        self.is_full, self.bounds = generation == OLDEST_GENERATION, bounds
        self._suspects = np.frombuffer(suspects, np.int64).astype(np.int32)
        self._addresses, self._kinds = np.frombuffer(objects, np.uint64).reshape(-1, 2).T
        sources, targets, self._names = np.frombuffer(edges, np.int64).reshape(-1, 3).T
        self._sources, self._targets = sources.astype(np.int32), targets.astype(np.int32)

    @cached_property
    def snapshot(self) -> Snapshot:
        """A snapshot from before the collection, taken at most once however many watchers ask."""
        return snapshot(native=False)  # a cycle through C++ is never garbage

    def like_cycles(self, chosen: list[int]) -> list[LikeCycles]:
        """Find the garbage cycles that lead to the `chosen` suspects, grouped by their shape."""
        sources, targets, count = self._sources, self._targets, len(self._kinds)
        indptr = np.searchsorted(sources, np.arange(count + 1)).astype(np.int32)
        links = Links(indptr, targets, np.zeros(len(targets), np.uint32))
        is_holder = np.zeros(count, bool)
        is_holder[links.search(self._suspects[chosen], np.ones(count, np.uint8), True)[0]] = True
        component = strong_components(indptr, targets)
        loops = np.flatnonzero((component[sources] == component[targets]) & is_holder[sources])
        if not len(loops):
            return []

        # Each kind of step counts once, so that a ring is the same cycle at any length.
        starts = sources[loops]
        steps = combined(self._kinds[starts], self._names[loops], self._kinds[targets[loops]])
        order, runs = groups(combined(component[starts], steps))
        starts, steps = starts[order[runs[:-1]]], steps[order[runs[:-1]]]
        order, runs = groups(component[starts])
        signatures = np.add.reduceat(steps[order], runs[:-1])
        addresses = self._addresses[starts[order[runs[:-1]]]]
        return [
            LikeCycles(signature, addresses[signatures == np.uint64(signature)])
            for signature in distinct(signatures).tolist()
        ]
