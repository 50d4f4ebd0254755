"""Recognises threads that pile up, as the one cause of their stacks and of all that they hold.

An abandoned prefetcher's queue is bounded, so what fills it is not the mistake.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from heapgraph._wording import format_duration, format_size, printable
from heapgraph.analysis.diagnosis.problems import distinct_lines
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.source.thread_starts import sites_that_started
from heapgraph.analysis.timeline.trends import Series, Source
from heapgraph.graph.labels import Position
from heapgraph.graph.parts import Part
from heapgraph.graph.schema import Array, FrameColumn, Trait
from heapgraph.graph.sets import appended, distinct, is_among
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import Problem
from heapgraph.results.timeline import Trend, gain

THREADS = "It has {:,} threads in {}, and had {:,} only {} earlier."
END_THREADS = "Let each thread end, or reuse one pool of them."
POSSIBLY_THEIRS = "It has also gained {} in {}, possibly theirs."
OF_THREADS = Part.OBJECTS, Part.OTHER_MAPPINGS, Part.OTHER_MALLOC
BOOTSTRAP = "Thread._bootstrap", "Thread._bootstrap_inner"
RUN = "Thread.run"  # which is the entry only if its target is written in C
MIN_NEW_THREADS, MAX_SHARE_GROWTH = 3, 1.5
MIN_PILED_THREADS = 64  # new ones, to be a leak however little they take; few pools are as large
MIN_PILED_BYTES = MIN_PILED_THREADS * 4096  # of their stacks, at a page each
MIN_LATE_SHARE = 0.1  # of the new threads, in each half of their time
MAX_STATE_FACTOR = 3  # times its stack, that a thread may have in each part of `OF_THREADS`


class LikeThreads(NamedTuple):
    """The threads of a snapshot that have the same outermost function."""

    threads: int
    frames: Array


def threads_by_entry(heap: Heap) -> dict[Position, LikeThreads]:
    """Group the threads by their outermost function, whose position is given without a line."""
    graph = heap.graph
    nodes = graph.frames[:, FrameColumn.NODE].astype(np.int32)
    is_frame = graph.has_trait(nodes, Trait.FRAME)
    # A thread's node is followed by those of its frames, the outermost last.
    frames, threads = nodes[is_frame], np.cumsum(~is_frame)[is_frame]
    _, firsts, kinds = np.unique(graph.descriptor[frames], return_index=True, return_inverse=True)
    places = [graph.position(frame)._replace(line=0) for frame in frames[firsts].tolist()]
    entries: dict[int, int] = {}
    for ignored in (BOOTSTRAP, (*BOOTSTRAP, RUN)):
        is_work = np.array([place.function not in ignored for place in places], bool)[kinds]
        entries.update(zip(threads[is_work].tolist(), kinds[is_work].tolist(), strict=True))
    grouped: dict[Position, list[int]] = {}
    for thread, kind in entries.items():
        grouped.setdefault(places[kind], []).append(thread)
    return {
        place: LikeThreads(len(alike), frames[is_among(threads, np.array(alike))])
        for place, alike in grouped.items()
    }


class PilingThreads:
    """Compares the threads of a series' newest snapshot with those of one after its warm-up."""

    def __init__(self, series: Series) -> None:
        self._series = series

    @property
    def _heap(self) -> Heap:
        return self._series.newest().heap

    @property
    def _source(self) -> Source:
        return self._series.sources[len(self._series.sources) // 3]

    @cached_property
    def _now(self) -> dict[Position, LikeThreads]:
        return threads_by_entry(self._heap)

    @cached_property
    def _earlier(self) -> dict[Position, LikeThreads]:
        return threads_by_entry(self._source.open().heap)

    def _earlier_count(self, entry: Position) -> int:
        return self._earlier[entry].threads if entry in self._earlier else 0

    def _added(self, entry: Position) -> int:
        return self._now[entry].threads - self._earlier_count(entry)

    def growing_stacks(self, parts: Sequence[Trend]) -> list[Trend]:
        """Return the trend of the stacks, with its rate, if the number of threads keeps rising.

        An idle thread has only a few pages, so their size alone would show that very late.
        """
        stacks = [t for t in parts if t.name == Part.STACKS and gain(t) >= MIN_PILED_BYTES]
        groups = self._now if stacks else {}
        many = [entry for entry, alike in groups.items() if alike.threads >= MIN_PILED_THREADS]
        if not many or self._added(entry := max(many, key=self._added)) < MIN_PILED_THREADS:
            return []
        sources = self._series.sources
        between = threads_by_entry(sources[2 * len(sources) // 3].open().heap).get(entry)
        late = self._now[entry].threads - (between.threads if between else 0)
        if not MIN_LATE_SHARE <= late / self._added(entry) <= 1 - MIN_LATE_SHARE:
            return []
        first, *_, last = stacks[0].series
        return [replace(stacks[0], bytes_per_second=gain(stacks[0]) / (last.time - first.time))]

    def _holders_entry(self, problem: Problem, trend: Trend) -> Position | None:
        """Return the function whose threads each have a like share of a holder that grows."""
        if problem.holder is None:
            return None
        held = details_of(problem.holder)
        tree, _ = self._heap.path_tree(appended(held.storage_ids, held.object_ids).astype(np.int32))
        roots = distinct(tree.nodes[tree.parents < 0])
        earlier = next((p.nbytes for p in trend.series if p.time >= self._source.created), 0)
        for entry, alike in self._now.items():
            holding = int(is_among(roots, alike.frames).sum())
            if holding < MIN_NEW_THREADS or 2 * holding < self._added(entry):
                continue
            # If each thread's share grows, that is a leak which fewer threads would have too.
            earlier_share = earlier / max(self._earlier_count(entry), 1)
            if trend.series[-1].nbytes / alike.threads <= MAX_SHARE_GROWTH * earlier_share:
                return entry
        return None

    def blamed(self, problem: Problem, trend: Trend) -> Problem:
        """Return a leak with the line and the advice of the threads, if they are its cause."""
        if details_of(problem).part == Part.STACKS:
            entry = max(self._now, key=self._added, default=None)
        else:
            entry = self._holders_entry(problem, trend)
        if entry is None or self._added(entry) < MIN_NEW_THREADS:
            return problem
        name = printable(f"{entry.function} ({entry.file})")
        now = self._now[entry].threads
        ago = format_duration(self._series.sources[-1].created - self._source.created)
        sentence = THREADS.format(now, name, self._earlier_count(entry), ago)
        code = distinct_lines(self._heap, sites_that_started(self._heap, entry))
        details = replace(details_of(problem), evidence=[sentence], code=code, cause=entry)
        return replace(problem, advice=END_THREADS, _details_=details)


def with_threads_once(problems: list[Problem]) -> list[Problem]:
    """Count towards a leak of threads the like growth of the parts in which each has state."""
    blamed = (each for each in problems if each.advice == END_THREADS)
    threads = max(blamed, key=lambda each: each.bytes_per_second or 0.0, default=None)
    if threads is None:
        return problems
    most = MAX_STATE_FACTOR * threads.nbytes
    theirs = [p for p in problems if details_of(p).part in OF_THREADS and p.nbytes < most]
    sentences = [POSSIBLY_THEIRS.format(format_size(p.nbytes), details_of(p).part) for p in theirs]
    details = details_of(threads)
    told = replace(threads, _details_=replace(details, evidence=details.evidence + sentences))
    return [told, *(each for each in problems if each is not threads and each not in theirs)]
