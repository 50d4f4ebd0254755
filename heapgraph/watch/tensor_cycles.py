"""Reports each cycle that holds tensors the first time that it is seen, and counts its repeats.

If a cycle held too little, and measuring it takes a snapshot, collections of the young generations
measure it again only the 2nd, 4th, 8th... time. A full collection always does.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from heapgraph._devices import device_matches
from heapgraph._wording import counted, printable
from heapgraph.analysis.cycles.listing import MAX_RANKED_EXACTLY, census_of_kinds, cycles
from heapgraph.analysis.cycles.reader import CycleReader
from heapgraph.analysis.index.heap import VERDICTS, Heap
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct
from heapgraph.results.base import details_of
from heapgraph.results.cycle import Cycle, CycleCensus
from heapgraph.results.verdict import Verdict
from heapgraph.watch.collection import LikeCycles, UpcomingCollection
from heapgraph.watch.log import logger

MAX_REMEMBERED = 10_000
MAX_NAMES = 6


@dataclass
class CycleCount:
    name: str
    count: int = 0

    def __str__(self) -> str:
        return f"The reference cycle {self.name} has occurred {counted(self.count, 'time')}."


def _loop_name(cycle: Cycle) -> str:
    loop = cycle.references
    steps = [details_of(step).syntax.separator + step.name for step in loop[:MAX_NAMES]]
    ending = " ..." if len(loop) > MAX_NAMES else ""
    return printable(loop[0].source.type_name + "".join(steps) + ending)


def _largest_and_members(heap: Heap, found: list[tuple[LikeCycles, Cycle]]) -> tuple[Cycle, Array]:
    """Return the largest of some like cycles, and the node id of one object in each."""
    largest = max((cycle for _, cycle in found), key=lambda c: sum(c.retained_bytes.values()))
    nodes = distinct(*(heap.graph.nodes_at(each.addresses.tolist()) for each, _ in found))
    return largest, nodes[nodes >= 0].astype(np.int32)


class TensorCycleWatcher:
    """Reports garbage cycles that hold tensors, taking a snapshot only for an unrecognised one.

    A cycle that turns out to free too little, though that could not be told beforehand, is looked
    at again in every full collection, but in young ones only the 2nd, 4th, 8th... time.
    """

    def __init__(
        self, report: Callable[[CycleCensus], object], device: str | None, min_bytes: int
    ) -> None:
        self._report, self.device, self._min_bytes = report, device, max(min_bytes, 1)
        self.tallies: dict[str, CycleCount] = {}  # by fingerprint
        self._recognised: dict[int, CycleCount] = {}  # by signature
        self._times_seen: Counter[tuple[int, int]] = Counter()  # by signature and size class

    def __call__(self, collection: UpcomingCollection) -> None:
        """Count the known cycles in a collection's garbage, and report the new ones."""
        sizes = {
            at: nbytes
            for at, (device, nbytes) in enumerate(collection.bounds)
            if nbytes and (device is None or device_matches(device, self.device))
        }
        if sum(sizes.values()) < self._min_bytes:
            return
        if len(self._recognised) + len(self._times_seen) > MAX_REMEMBERED:
            self._recognised.clear()
            self._times_seen.clear()

        unknown, scale = [], max(sizes.values()).bit_length()
        for alike in collection.like_cycles(list(sizes)):
            if tally := self._recognised.get(alike.signature):
                self._count(tally, alike)
                continue
            self._times_seen[alike.signature, scale] += 1
            if collection.is_full or self._times_seen[alike.signature, scale].bit_count() == 1:
                unknown.append(alike)

        news: dict[str, list[tuple[LikeCycles, Cycle]]] = {}  # by fingerprint
        for alike, cycle in self._examine(collection, unknown) if unknown else ():
            if cycle.fingerprint not in self.tallies:
                self.tallies[cycle.fingerprint] = CycleCount(_loop_name(cycle))
                news[cycle.fingerprint] = []
            if cycle.fingerprint in news:
                news[cycle.fingerprint].append((alike, cycle))
            tally = self._recognised[alike.signature] = self.tallies[cycle.fingerprint]
            self._count(tally, alike)
        if news:
            heap = details_of(collection.snapshot).heap
            kinds = (_largest_and_members(heap, each) for each in news.values())
            self._report(census_of_kinds(heap, kinds))

    def _count(self, tally: CycleCount, alike: LikeCycles) -> None:
        """Add to a cycle's count, and log it each time that it reaches a power of ten."""
        before, tally.count = tally.count, tally.count + len(alike.addresses)
        if len(str(tally.count)) > len(str(before)):
            logger.info("%s", str(tally))

    def _examine(
        self, collection: UpcomingCollection, like_cycles: list[LikeCycles]
    ) -> Iterator[tuple[LikeCycles, Cycle]]:
        """Yield each group's largest cycle, if it frees enough. Older garbage is left out."""
        heap = details_of(collection.snapshot).heap
        region = heap.unrooted
        ranked = cycles(heap, self.device)[:MAX_RANKED_EXACTLY]
        tops = region.component[region.local(ids(*(details_of(c).members[0] for c in ranked)))]
        for alike in like_cycles:
            places = region.local(heap.graph.nodes_at(alike.addresses.tolist()).clip(0))
            components = set(region.component[places[places >= 0]].tolist())
            found = [c for c, top in zip(ranked, tops.tolist(), strict=True) if top in components]
            if not found and components and len(ranked) == MAX_RANKED_EXACTLY:
                members = region.nodes[region.component == min(components)]
                found = [CycleReader(heap, members).result()]
            cycle = next((c for c in found if self._freed_bytes(heap, c) >= self._min_bytes), None)
            if cycle is not None:
                yield alike, cycle

    def _freed_bytes(self, heap: Heap, cycle: Cycle) -> int:
        """Sum the bytes of a cycle's tensors, on the watched device, that a collection frees."""
        storages = ids(*(storage.id for storage in cycle.storages))
        counts = heap.verdicts(storages) == VERDICTS.index(Verdict.GARBAGE)
        counts &= heap.graph.has_trait(storages, Trait.TENSOR_MEMORY)
        counts &= heap.memory.on_device(heap.memory.device_numbers(storages), self.device)
        return int(heap.memory.nbytes(storages[counts]).sum())
