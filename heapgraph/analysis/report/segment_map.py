"""Lays out the segments of each device's allocator, with the holder of each block."""

import numpy as np

from heapgraph._wording import counted, printable
from heapgraph.analysis.fragmentation.blocks import blocks_on, storages_in
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.query import holder_of, holders
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.analysis.report.questions import Questions
from heapgraph.graph.schema import Array, BlockColumn, BlockFlag
from heapgraph.graph.sets import appended, combined, group_sums, groups
from heapgraph.results.fragmentation import Fragmentation
from heapgraph.results.report import HolderEntry, Segment, SegmentMap, Stretch, Use

MOST_SEGMENTS = 600
MOST_COLOURS, MOST_PINS = 8, 5
ROWS = 10  # that all segments would fill, if none were wider than one
NARROWEST = 1 / 300  # of a row, for a block to be drawn by itself
FIRST_PLACE = 10  # in the queue of questions
USES = list(Use)


def segment_map(
    attribution: Attribution, found: Fragmentation, questions: Questions, share: float
) -> SegmentMap:
    graph = attribution.heap.graph
    number = graph.facts.devices.index(found.device)
    blocks = blocks_on(graph, number)
    order, bounds = groups(blocks[:, BlockColumn.SEGMENT])
    sizes = group_sums(blocks[order, BlockColumn.NBYTES], bounds)
    ranked, most = np.argsort(-sizes, kind="stable"), max(int(MOST_SEGMENTS * share), 1)
    row_bytes = max(int(sizes.max()), int(sizes.sum()) // ROWS, 1)

    pins = [
        questions.about_part(each, at + 1) for at, each in enumerate(found.pinned_by[:MOST_PINS])
    ]
    coloured = _coloured(attribution, number, pins, questions)
    reader = _SegmentReader(attribution, number, blocks, coloured, questions, row_bytes)
    segments = [reader.segment(order[bounds[at] : bounds[at + 1]]) for at in ranked[:most]]
    rest = sizes[ranked[most:]]
    return SegmentMap(found, coloured, pins, segments, row_bytes, len(rest), int(rest.sum()))


def _coloured(
    attribution: Attribution, number: int, pins: list[HolderEntry], questions: Questions
) -> list[HolderEntry]:
    """The holders that strand the most, however small they are, and the largest."""
    heap = attribution.heap
    largest = holders(attribution, heap.graph.facts.devices[number])[:MOST_COLOURS]
    wanted = [pin.holder for pin in pins[: MOST_COLOURS // 2]] + largest
    is_here, entries = heap.memory.device_numbers(attribution.storages) == number, []
    for fingerprint in list(dict.fromkeys(each.fingerprint for each in wanted))[:MOST_COLOURS]:
        is_member = attribution.fingerprints == np.uint64(int(fingerprint, 16))
        holder = holder_of(attribution, np.flatnonzero(is_member & is_here))
        ask = questions.about_holder if is_here[is_member].all() else questions.about_part
        entries.append(ask(holder, FIRST_PLACE))
    return entries


class _SegmentReader:
    """Arrays with an entry for each block of one device, in the order of their addresses."""

    def __init__(
        self,
        attribution: Attribution,
        number: int,
        blocks: Array,
        coloured: list[HolderEntry],
        questions: Questions,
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
            self._colours[fingerprints == np.uint64(int(entry.holder.fingerprint, 16))] = colour
        is_free = blocks[:, BlockColumn.FLAGS] & BlockFlag.FREE != 0
        uses = {Use.STRANDED: is_free, Use.NO_TENSOR: self._members < 0}
        self._uses = np.select(
            list(uses.values()), list(map(USES.index, uses)), USES.index(Use.HELD)
        )

    def segment(self, rows: Array) -> Segment:
        """Its narrow blocks that are alike stand together, where the first of them is."""
        sizes = self._blocks[rows, BlockColumn.NBYTES]
        is_wide = sizes >= NARROWEST * self._row_bytes
        order, bounds = groups(
            combined(self._uses[rows], self._colours[rows], (rows + 1) * is_wide)
        )
        stretches: list[Stretch] = []
        for at in np.argsort(order[bounds[:-1]]).tolist():
            stretches += self._stretches(rows[order[bounds[at] : bounds[at + 1]]])
        is_private = bool(self._blocks[rows[0], BlockColumn.FLAGS] & BlockFlag.PRIVATE)
        return Segment(int(sizes.sum()), is_private, stretches)

    def _stretches(self, rows: Array) -> list[Stretch]:
        """Of like blocks. A free one of an expandable segment may be releasable in part."""
        use, colour = USES[self._uses[rows[0]]], int(self._colours[rows[0]])
        nbytes = int(self._blocks[rows, BlockColumn.NBYTES].sum())
        if use is Use.HELD:
            return [Stretch(nbytes, use, len(rows), colour, self._key(rows, nbytes, colour))]
        releasable = int(self._blocks[rows, BlockColumn.RELEASABLE].sum())
        parts = (nbytes - releasable, use), (releasable, Use.RELEASABLE)
        return [Stretch(size, kind, len(rows), -1, "") for size, kind in parts if size]

    def _key(self, rows: Array, nbytes: int, colour: int) -> str:
        attribution = self._attribution
        if len(rows) > 1 and colour >= 0:
            return self._coloured[colour].key
        storages = attribution.storages[np.sort(self._members[rows])]
        title = PathReader(attribution.heap, attribution.path(storages[:1])).expression()
        if len(rows) > 1:
            title = printable(f"{title}, and {counted(len(rows) - 1, 'more storage')}")
        return self._questions.about_nodes(
            storages, title, FIRST_PLACE + self._row_bytes / max(nbytes, 1)
        )
