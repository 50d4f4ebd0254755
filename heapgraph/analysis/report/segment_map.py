"""Lays out the segments of each device's allocator, with the holder of each block."""

import numpy as np

from heapgraph._wording import counted, printable
from heapgraph.analysis.fragmentation.free_blocks import blocks_on, storages_in
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.listing import holder_of, holders
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.analysis.report.questions import QuestionQueue
from heapgraph.graph.schema import Array, BlockColumn, BlockFlag
from heapgraph.graph.sets import appended, combined, group_sums, groups
from heapgraph.results.fragmentation import Fragmentation
from heapgraph.results.holder import Holder
from heapgraph.results.report import HolderEntry, Segment, SegmentMap, Stretch, Use

MAX_SEGMENTS = 600
MAX_COLOURS, MAX_PINS = 8, 5
ROWS = 10  # that all segments would fill, if none were wider than one
MIN_BLOCK_SHARE = 1 / 300  # of a row, for a block to be drawn by itself
FIRST_PLACE = 10  # in the queue of questions
USES = list(Use)


def segment_map(
    attribution: Attribution, found: Fragmentation, questions: QuestionQueue, share: float
) -> SegmentMap:
    """Lay out the largest segments of one device's allocator, with each block's use and holder."""
    graph = attribution.heap.graph
    number = graph.facts.devices.index(found.device)
    blocks = blocks_on(graph, number)
    order, bounds = groups(blocks[:, BlockColumn.SEGMENT])
    sizes = group_sums(blocks[order, BlockColumn.NBYTES], bounds)
    ranked, max_segments = np.argsort(-sizes, kind="stable"), max(int(MAX_SEGMENTS * share), 1)
    row_bytes = max(int(sizes.max()), int(sizes.sum()) // ROWS, 1)

    pinning = found.pinned_by[:MAX_PINS]
    pins = [questions.about_part(each, place) for place, each in enumerate(pinning, 1)]
    coloured = _coloured(attribution, number, pins, questions)
    reader = _SegmentReader(attribution, number, blocks, coloured, questions, row_bytes)
    segments = [reader.segment(order[bounds[at] : bounds[at + 1]]) for at in ranked[:max_segments]]
    rest = sizes[ranked[max_segments:]]
    return SegmentMap(found, coloured, pins, segments, row_bytes, len(rest), int(rest.sum()))


def _fingerprint(attribution: Attribution, holder: Holder) -> np.uint64:
    """Look up the numeric fingerprint that a holder's storages have in the attribution."""
    return np.uint64(attribution.fingerprints[attribution.storages == holder.storages[0].id][0])


def _coloured(
    attribution: Attribution, number: int, pins: list[HolderEntry], questions: QuestionQueue
) -> list[HolderEntry]:
    """Choose the holders that get a colour: those that strand the most bytes, and the largest."""
    heap = attribution.heap
    largest = holders(attribution, heap.graph.facts.devices[number])[:MAX_COLOURS]
    wanted = [pin.holder for pin in pins[: MAX_COLOURS // 2]] + largest
    is_here, entries = heap.memory.device_numbers(attribution.storages) == number, []
    for each in list({each.fingerprint: each for each in wanted}.values())[:MAX_COLOURS]:
        is_member = attribution.fingerprints == _fingerprint(attribution, each)
        holder = holder_of(attribution, np.flatnonzero(is_member & is_here))
        ask = questions.about_holder if is_here[is_member].all() else questions.about_part
        entries.append(ask(holder, FIRST_PLACE))
    return entries


class _SegmentReader:
    """Turns one device's allocator blocks into drawable segments."""

    def __init__(
        self,
        attribution: Attribution,
        number: int,
        blocks: Array,
        coloured: list[HolderEntry],
        questions: QuestionQueue,
        row_bytes: int,
    ) -> None:
        self._attribution, self._coloured, self._questions = attribution, coloured, questions
        self._blocks, self._row_bytes = blocks, row_bytes
        members, at = storages_in(attribution, number, blocks)
        self._members = np.full(len(blocks), -1)  # the largest storage in each
        self._members[at[::-1]] = members[::-1]

        self._colours = np.full(len(blocks), -1)
        fingerprints = appended(attribution.fingerprints, np.uint64(0))[self._members]
        for colour, entry in enumerate(coloured):
            self._colours[fingerprints == _fingerprint(attribution, entry.holder)] = colour
        is_free = blocks[:, BlockColumn.FLAGS] & BlockFlag.FREE != 0
        uses = {Use.STRANDED: is_free, Use.NO_TENSOR: self._members < 0}
        codes = [USES.index(use) for use in uses]
        self._uses = np.select(list(uses.values()), codes, USES.index(Use.HELD))

    def segment(self, rows: Array) -> Segment:
        """Lay out one segment's blocks. Narrow ones that are alike merge into the first."""
        sizes = self._blocks[rows, BlockColumn.NBYTES]
        is_wide = sizes >= MIN_BLOCK_SHARE * self._row_bytes
        apart = np.where(is_wide, rows + 1, 0)
        order, bounds = groups(combined(self._uses[rows], self._colours[rows], apart))
        stretches: list[Stretch] = []
        for at in np.argsort(order[bounds[:-1]]).tolist():
            stretches += self._stretches(rows[order[bounds[at] : bounds[at + 1]]])
        is_private = bool(self._blocks[rows[0], BlockColumn.FLAGS] & BlockFlag.PRIVATE)
        return Segment(int(sizes.sum()), is_private, stretches)

    def _stretches(self, rows: Array) -> list[Stretch]:
        """Turn like blocks into one bar, or two if they are free and can be released in part."""
        use, colour = USES[self._uses[rows[0]]], int(self._colours[rows[0]])
        nbytes = int(self._blocks[rows, BlockColumn.NBYTES].sum())
        if use is Use.HELD:
            return [Stretch(nbytes, use, len(rows), colour, self._key(rows, nbytes, colour))]
        releasable = int(self._blocks[rows, BlockColumn.RELEASABLE].sum())
        parts = (nbytes - releasable, use), (releasable, Use.RELEASABLE)
        return [Stretch(size, kind, len(rows), -1, "") for size, kind in parts if size]

    def _key(self, rows: Array, nbytes: int, colour: int) -> str:
        """Queue the question that a bar of used blocks links to, and return its key."""
        attribution = self._attribution
        if len(rows) > 1 and colour >= 0:
            return self._coloured[colour].key
        storages = attribution.storages[np.sort(self._members[rows])]
        title = PathReader(attribution.heap, attribution.path(storages[:1])).expression()
        if len(rows) > 1:
            title = printable(f"{title}, and {counted(len(rows) - 1, 'more storage')}")
        place = FIRST_PLACE + self._row_bytes / max(nbytes, 1)
        return self._questions.about_nodes(storages, title, place)
