"""Reads one cycle: what it holds, and the loop that shows it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from heapgraph.analysis.cuts.costs import DropCosts
from heapgraph.analysis.cuts.loops import CycleGraph
from heapgraph.analysis.index import fingerprints
from heapgraph.analysis.index.heap import VERDICTS, Heap
from heapgraph.analysis.index.plumbing import is_plumbing
from heapgraph.analysis.index.starts import start_keys
from heapgraph.analysis.paths.nodes import storage_listing
from heapgraph.analysis.paths.path import Path
from heapgraph.analysis.paths.pictures import picture
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.search import SearchTree, ids
from heapgraph.graph.sets import appended, combined, distinct
from heapgraph.results.base import Lazy
from heapgraph.results.cycle import Cycle, CycleDetails
from heapgraph.results.picture import Picture

MAX_DRAWN_STORAGES = 3


class CycleReader:
    """Works out the fields of a `Cycle` as they are asked for."""

    def __init__(self, heap: Heap, members: Array) -> None:
        self._heap, self._members = heap, members

    def result(self) -> Cycle:
        """Build the public `Cycle`, whose fields are computed on demand."""
        heap, bytes_of = self._heap, self._heap.memory.bytes_of
        details = CycleDetails(
            members=self._members,
            verdict=Lazy(lambda: VERDICTS[int(heap.verdicts(self._members).max())]),
            retained_bytes=Lazy(lambda: bytes_of(self._held.nodes, python=self._target is None)),
            storages=Lazy(lambda: storage_listing(heap, self._storages)),
            path=Lazy(lambda: PathReader(heap, self._path).result()),
            fingerprint=Lazy(self._fingerprint),
            picture=Lazy(self._picture),
        )
        return Cycle(details)

    @cached_property
    def _held(self) -> SearchTree:
        """All that the cycle holds and no root does."""
        return self._heap.search(self._members, self._heap.is_unrooted)

    @cached_property
    def _storages(self) -> Array:
        memory, held = self._heap.memory, self._held.nodes
        return memory.largest_first(held[memory.is_storage(held)])

    @cached_property
    def _target(self) -> int | None:
        """What the path leads to: the largest storage, or else a tensor, if it holds either."""
        held = self._held.nodes
        found = self._storages
        if not len(found):
            found = held[self._heap.graph.has_trait(held, Trait.TENSOR)]
        return int(found[0]) if len(found) else None

    def _member_nearest_target(self) -> int:
        """Return the member that is nearest the cycle's largest storage, or else the best start."""
        heap, held = self._heap, self._held
        if self._target is not None:
            edges = held.edges_from(int(held.positions(ids(self._target))[0]))
            if len(edges):
                return int(heap.sources[edges[-1]])
        keys = start_keys(heap.graph, self._members, heap.known_packages)
        return int(self._members[np.argmin(keys)])

    def _edges_to(self, start: int, targets: Array) -> list[Array]:
        """Find the shortest path from a member to each of some nodes that the cycle holds."""
        if not len(targets):
            return []
        search = self._heap.search(ids(start), self._heap.is_unrooted)
        return [search.edges_from(at)[::-1] for at in search.positions(targets).tolist()]

    @cached_property
    def _path(self) -> Path:
        """The loop that shows the cycle, with its mark, then the path to its largest storage."""
        heap = self._heap
        loop = CycleGraph(heap, self._members).loop_near(self._member_nearest_target())
        start = int(heap.sources[loop[0]])
        rest = self._edges_to(start, ids() if self._target is None else ids(self._target))
        mark = DropCosts(heap).cheapest_in_loop(loop)
        return Path(start, np.concatenate([loop, *rest]), mark, loop_length=len(loop))

    def _fingerprint(self) -> str:
        """Hash the set of the loop's names and types, which does not depend on where it starts."""
        heap, loop = self._heap, self._path.edges[: self._path.loop_length]
        owners = heap.sources[loop]
        types = fingerprints.type_hashes(heap.graph, owners[~is_plumbing(heap.graph, owners)])
        parts = distinct(fingerprints.tokens(heap, loop), types)
        return f"{int(combined(parts[parts != fingerprints.SILENT]).sum()):016x}"

    def _picture(self) -> Picture:
        """Draw the loop, and the paths from it to its largest storages."""
        start = self._path.root
        others = self._edges_to(start, self._storages[1:MAX_DRAWN_STORAGES])
        loop = self._path.edges[: self._path.loop_length]
        paths = [self._path, *(replace(self._path, edges=appended(loop, e)) for e in others)]
        return picture(self._heap, [PathReader(self._heap, path) for path in paths])
