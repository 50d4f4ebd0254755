"""Decides which cycles are news, and counts the others."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from heapgraph._devices import device_matches
from heapgraph._wording import counted, printable
from heapgraph.analysis.cycles.query import MOST_RANKED_EXACTLY, census_of_kinds, cycles
from heapgraph.analysis.cycles.reader import CycleReader
from heapgraph.analysis.index.heap import VERDICTS, Heap
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct
from heapgraph.results.base import details_of
from heapgraph.results.cycle import Cycle, CycleCensus
from heapgraph.results.verdict import Verdict
from heapgraph.watch.collection import Sighting, UpcomingCollection
from heapgraph.watch.log import logger

MOST_REMEMBERED = 10_000
MOST_NAMES = 6


@dataclass
class Tally:
    name: str
    count: int = 0

    def __str__(self) -> str:
        return f"The reference cycle {self.name} has occurred {counted(self.count, 'time')}."


def _name(cycle: Cycle) -> str:
    loop = cycle.references
    steps = [
        step.name if step.name[:1] in ".[" else f" > {step.name}" for step in loop[:MOST_NAMES]
    ]
    return printable(loop[0].source.type_name + "".join(steps) + " ..." * (len(loop) > MOST_NAMES))


def _kind(heap: Heap, alike: list[tuple[Sighting, Cycle]]) -> tuple[Cycle, Array]:
    """The largest of like cycles, and one object of each."""
    largest = max((cycle for _, cycle in alike), key=lambda c: sum(c.retained_bytes.values()))
    nodes = distinct(*(heap.graph.nodes_at(each.addresses.tolist()) for each, _ in alike))
    return largest, nodes[nodes >= 0].astype(np.int32)


class TensorCycles:
    """Takes a snapshot only for a cycle that it does not recognise.

    One that turns out to free too little, though that could not be told beforehand, is looked at
    again in every full collection, but in young ones only the 2nd, 4th, 8th... time.
    """

    def __init__(
        self, report: Callable[[CycleCensus], object], device: str | None, min_bytes: int
    ) -> None:
        self._report, self.device, self._min_bytes = report, device, max(min_bytes, 1)
        self.tallies: dict[str, Tally] = {}  # by fingerprint
        self._recognised: dict[int, Tally] = {}  # by signature
        self._doubts: Counter[tuple[int, int]] = Counter()

    def __call__(self, collection: UpcomingCollection) -> None:
        sizes = {
            at: nbytes
            for at, (device, nbytes) in enumerate(collection.bounds)
            if nbytes and (device is None or device_matches(device, self.device))
        }
        if sum(sizes.values()) < self._min_bytes:
            return
        if len(self._recognised) + len(self._doubts) > MOST_REMEMBERED:
            self._recognised.clear()
            self._doubts.clear()

        unknown, scale = [], max(sizes.values()).bit_length()
        for sighting in collection.sightings(list(sizes)):
            if tally := self._recognised.get(sighting.signature):
                self._count(tally, sighting)
                continue
            self._doubts[sighting.signature, scale] += 1
            if collection.is_full or self._doubts[sighting.signature, scale].bit_count() == 1:
                unknown.append(sighting)

        news: dict[str, list[tuple[Sighting, Cycle]]] = {}  # by fingerprint
        for sighting, cycle in self._examine(collection, unknown) if unknown else ():
            if cycle.fingerprint not in self.tallies:
                self.tallies[cycle.fingerprint] = Tally(_name(cycle))
                news[cycle.fingerprint] = []
            if cycle.fingerprint in news:
                news[cycle.fingerprint].append((sighting, cycle))
            tally = self._recognised[sighting.signature] = self.tallies[cycle.fingerprint]
            self._count(tally, sighting)
        if news:
            heap = details_of(collection.snapshot).heap
            self._report(census_of_kinds(heap, (_kind(heap, each) for each in news.values())))

    def _count(self, tally: Tally, sighting: Sighting) -> None:
        before, tally.count = tally.count, tally.count + len(sighting.addresses)
        if len(str(tally.count)) > len(str(before)):
            logger.info("%s", str(tally))

    def _examine(
        self, collection: UpcomingCollection, sightings: list[Sighting]
    ) -> Iterator[tuple[Sighting, Cycle]]:
        """The largest cycle of each sighting, if it is large enough. Older garbage is left out."""
        heap = details_of(collection.snapshot).heap
        region = heap.unrooted
        ranked = cycles(heap, self.device)[:MOST_RANKED_EXACTLY]
        tops = region.component[region.local(ids(*(details_of(c).members[0] for c in ranked)))]
        for sighting in sightings:
            places = region.local(heap.graph.nodes_at(sighting.addresses.tolist()).clip(0))
            components = set(region.component[places[places >= 0]].tolist())
            found = [c for c, top in zip(ranked, tops.tolist(), strict=True) if top in components]
            if not found and components and len(ranked) == MOST_RANKED_EXACTLY:
                members = region.nodes[region.component == min(components)]
                found = [CycleReader(heap, members).result()]
            cycle = next((c for c in found if self._freed(heap, c) >= self._min_bytes), None)
            if cycle is not None:
                yield sighting, cycle

    def _freed(self, heap: Heap, cycle: Cycle) -> int:
        """The bytes of a cycle's tensors, on the watched device, that a collection frees."""
        storages = ids(*(storage.id for storage in cycle.storages))
        counts = heap.verdicts(storages) == VERDICTS.index(Verdict.GARBAGE)
        counts &= heap.graph.has_trait(storages, Trait.TENSOR_MEMORY)
        counts &= heap.memory.on_device(heap.memory.device_numbers(storages), self.device)
        return int(heap.memory.nbytes(storages[counts]).sum())
